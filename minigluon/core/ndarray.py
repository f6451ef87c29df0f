"""The array: indexing, writing and gradients. Its state and operators come from its bases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigluon import context
from minigluon.base import (
    FLOATS,
    GRAD_REQS,
    STYPES,
    DType,
    MXNetError,
    MXNetIndexError,
    MXNetValueError,
    as_dtype,
    int64,
)
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.runtime.location import locating
from minigluon.context import Context
from minigluon.core import backward, dispatch, keys, kinds, recording, views
from minigluon.core.dialects import switches
from minigluon.core.host_data import arrays_in, host_array, is_scipy_sparse
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.stored import StoredArray
from minigluon.core.tape import Leaf, Source, prepare_write
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.ops.shapes import resolve_shape
from minigluon.ops.subscript import Span

# Programs import these from MXNet's module of this name.
py_slice = slice
_STORAGE_TYPE_STR_TO_ID = {name: code for code, name in enumerate(("undefined", *STYPES), -1)}

if TYPE_CHECKING:  # Editors cannot see the methods that come from the operator table.
    from minigluon.core.method_hints import Methods as _Base
else:
    _Base = StoredArray


class NDArray(_Base):
    """An array with at least one axis, on one device. Make one with `nd.array`, `nd.zeros`...

    `reshape`, `detach` and indexing that selects contiguous memory give views. All else copies.

    >>> from minigluon import nd
    >>> x = nd.arange(6).reshape(2, 3)
    >>> x[1] *= 10
    >>> x.sum(axis=0).asnumpy().tolist()
    [30.0, 41.0, 52.0]
    """

    __slots__ = ()

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return dispatch.call(op, args, kwargs)

    def _call_on_two(self, op: Operator, a: Any, b: Any) -> Any:
        return dispatch.call_on_two(op, a, b)

    def _constant(self, data: Buffer) -> NDArray:
        return array(data, self._ctx, data.dtype)

    def _beside(self, data: Buffer) -> NDArray:
        return NDArray(data, self._ctx)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.asnumpy(), self._ctx, self._data.dtype.name)

    def to_dlpack_for_read(self) -> Any:
        """Return a DLPack capsule that shares this array's memory."""
        return self.__dlpack__()

    def to_dlpack_for_write(self) -> Any:
        """Return a DLPack capsule that shares this array's memory, for its holder to write."""
        prepare_write(self, "to_dlpack_for_write")
        return self.__dlpack__()

    # Views and copies

    def _viewed(self, view: Buffer, operator: str, options: dict[str, Any]) -> Any:
        if modes.trace is not None:
            return self._as_view(dispatch.call(OPERATORS[operator], (self,), options))
        if not self._is_watched():
            return views.joined(type(self)(view, self._ctx), self)
        result = dispatch.call(OPERATORS[operator], (self,), options, view)
        if self._source is not None and self._source.written:
            result._source.written = True  # What may be written again, may be through a view too.
        return views.joined(result, self)

    @locating
    def __getitem__(self, key: Any) -> Any:
        items, indices = keys.parse(key, self)
        if indices:
            return dispatch.invoke("_subscript", self, *indices, key=items)
        part = self._data[keys.for_numpy(items, [], self)]
        part = part if part.flags.c_contiguous else self._ctx.device.copy_of(part)
        return self._viewed(part if part.ndim else part.reshape(1), "_subscript", {"key": items})

    def _reshape(self, options: dict[str, Any]) -> Any:
        if "out" in options or not self._data.flags.c_contiguous:
            return super()._reshape(options)
        options.pop("name", None)
        _, attributes = OPERATORS["reshape"].bind((self,), options)
        try:
            shape = resolve_shape(self.shape, attributes["shape"], attributes.get("reverse", False))
            view = self._data.reshape(shape or 1)
        except (MXNetError, ValueError, KeyError):
            return super()._reshape(options)  # The operator words the error.
        return self._viewed(view, "reshape", options)

    def detach(self) -> Any:
        """Return a view that is cut off from the recorded graph."""
        if modes.trace is not None:
            return super().detach()
        return NDArray(self._data, self._ctx, None, self._is_mask)

    def _copy_on(self, ctx: Context) -> Any:
        if ctx is self._ctx or modes.trace is not None:
            return super()._copy_on(ctx)
        return recording.transfer(self, context.resolve(ctx))

    def as_in_context(self, context: Context) -> Any:
        """Return this array if it is on `context`, or else a copy there."""
        if not isinstance(context, Context):
            raise MXNetError(f"as_in_context: needs a Context such as mx.cpu(), got {context!r}")
        return self if context is self._ctx else self.copyto(context)

    as_in_ctx = as_in_context

    # Writing

    @locating
    def __setitem__(self, key: Any, value: Any) -> None:
        """Write `value`, converted to this array's dtype and broadcast, to the part `key`."""
        if modes.trace is not None:
            modes.trace.assign(self, key, value)
            return
        if not self._data.ndim and isinstance(key, slice) and key == slice(None):
            key = ...
        items, indices = keys.parse(key, self)
        index = keys.for_numpy(items, indices, self)
        if self._is_watched() or (isinstance(value, NDArray) and value._is_watched()):
            if not isinstance(value, NDArray):
                value = self._constant(host_array(value, self._data.dtype, "assignment: value"))
            self._assign(self._with_part_replaced(index, value), "assignment")
            return
        contents = host_array(value, self._data.dtype, "assignment: value")
        prepare_write(self, "assignment")
        self._store(self._data, index, contents)
        if items in ((...,), (Span(),)):
            self._is_mask = isinstance(value, NDArray) and value._is_mask

    def slice_assign(self, rhs: NDArray, begin: Any, end: Any, step: Any = ()) -> NDArray:
        """Write `rhs` to the part that `slice(begin, end, step)` reads, and return this array."""
        part = dispatch.invoke("slice", self.detach(), begin=begin, end=end, step=step).shape
        if getattr(rhs, "shape", None) != part:
            raise MXNetError(f"slice_assign: rhs must be an array of shape {part}, got {rhs!r:.99}")
        return self.slice_assign_scalar(rhs, begin, end, step)

    def slice_assign_scalar(self, value: Any, begin: Any, end: Any, step: Any = ()) -> NDArray:
        """Do as `slice_assign`, with one number for the whole part."""
        if len(begin) != len(end) or len(step or begin) != len(begin):
            raise MXNetError(f"slice_assign: {begin=}, {end=} and {step=} must have one length")
        self[tuple(map(slice, begin, end, step or [None] * len(begin)))] = value
        return self

    def _store(self, data: Buffer, index: tuple[Any, ...], contents: Buffer) -> None:
        try:
            data[index] = contents.copy() if storage.overlap(data, contents) else contents
        except IndexError as error:
            raise MXNetIndexError(f"assignment to {self._type}: {error}") from None
        except ValueError:
            part = np.broadcast_to(False, data.shape)[index]
            raise MXNetValueError(
                f"assignment: a value of shape {contents.shape} does not broadcast to the chosen "
                f"part of {self._type}, which has shape {part.shape}"
            ) from None

    def _with_part_replaced(self, index: tuple[Any, ...], value: NDArray) -> Any:
        """Compute the result of an assignment with operators, so that it can be recorded."""
        chosen = np.full(self.shape, -1, int64)
        self._store(chosen, index, np.arange(math.prod(value.shape)).reshape(value.shape))
        if not value.size:
            return self.copy()
        flat = value.as_in_context(self._ctx).astype(self._data.dtype).reshape(-1)
        taken = dispatch.invoke("take", flat, self._constant(chosen))
        return dispatch.invoke("where", array(chosen >= 0, self._ctx, self.dtype), taken, self)

    def _assign(self, result: NDArray, who: str) -> None:
        """Take over the contents of `result`, and its place on the tape."""
        prepare_write(self, who)
        if self._family is not None and result._is_watched():
            views.refuse_if_in_a_leaf(self, who)
        self._data[...] = result._data
        self._is_mask = result._is_mask
        self._adopt_source(result._source)

    def _adopt_source(self, source: Source | None) -> None:
        if modes.recording:
            self._source = source
            if source is not None:
                source.written = True
            if self._family is not None:
                views.pass_on_write(self)

    # Gradients

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make `backward` "write" this array's gradient to `.grad`, "add" it, or ("null") skip it.

        The array is cut off from whatever it was computed from. The gradient has the storage type
        `stype`, by default the array's own.
        """
        if modes.trace is not None and modes.trace.tape is not None:
            modes.trace.tape.attach_grad(self, grad_req, stype)
            return
        grad, stype = None, stype or self.stype
        if stype != "default":
            grad = dispatch.invoke(
                "zeros", shape=self.shape, ctx=self._ctx, dtype=self.dtype, stype=stype
            )
        elif grad_req != "null":
            grad = self._beside(self._ctx.device.zeros(self.shape, self._data.dtype))
        self._mark(grad, grad_req, "attach_grad")

    def _mark(self, grad: NDArray | None, grad_req: str, who: str) -> None:
        if grad_req not in GRAD_REQS:
            raise MXNetError(f"{who}: grad_req must be 'write', 'add' or 'null', got {grad_req!r}")
        self._source = None
        if grad is not None and grad_req != "null":
            self._source = Leaf(grad, grad_req == "add", self._type.dtype in FLOATS)

    @property
    def grad(self) -> Any:
        """The gradient, after `attach_grad`; otherwise None."""
        if modes.trace is not None and modes.trace.tape is not None:
            return modes.trace.tape.grad_of(self)
        source = self._source
        return source.grad if isinstance(source, Leaf) else None

    @property
    def _fresh_grad(self) -> bool:
        """Whether `backward` has reached this array since a trainer last cleared the flag."""
        source = self._source
        return isinstance(source, Leaf) and source.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if isinstance(self._source, Leaf):
            self._source.fresh = fresh

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Compute the gradients of this array, weighted by `out_grad` (by default, ones)."""
        if modes.trace is not None and modes.trace.tape is not None:
            modes.trace.tape.backward([self], [out_grad], retain_graph)
            return
        if out_grad is not None and not isinstance(out_grad, NDArray):
            raise MXNetError(
                f"backward: out_grad must be an NDArray, got {type(out_grad).__name__}"
            )
        backward.walk([self], [out_grad], retain_graph, train_mode)


def _dtype_for(who: str, dtype: Any) -> DType:
    try:
        return as_dtype(dtype)
    except MXNetError as error:
        raise MXNetError(f"{who}: {error}") from None


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Return a copy of a list, a NumPy array or an NDArray.

    The dtype defaults to float32, even for NumPy input; only an NDArray keeps its own. It
    passes its gradient on, from a list too. A sparse array, ours or SciPy's, stays sparse and
    keeps its dtype.

    >>> array([[1, 2]]).dtype
    <class 'numpy.float32'>
    """
    if getattr(source_array, "stype", "default") != "default" or is_scipy_sparse(source_array):
        return kinds.sparse_module("building").array(source_array, ctx, dtype)
    if isinstance(source_array, Array):
        dtype = source_array._type.dtype if dtype is None else dtype
        if modes.trace is not None:
            return source_array.astype(dtype)
    elif (modes.recording or modes.trace is not None) and arrays_in(source_array):
        dtype = _dtype_for("array", dtype)
        return dispatch.invoke("stack", *(array(item, ctx, dtype) for item in source_array))
    ctx = dispatch.common_context("array", {}, ctx)
    if isinstance(source_array, NDArray) and (source_array._is_watched() or source_array._is_mask):
        return source_array.astype(_dtype_for("array", dtype)).as_in_context(ctx)
    data = host_array(source_array, _dtype_for("array", dtype), "array: source_array")
    data = data if data.ndim or switches.shape else data.reshape(1)
    result = NDArray(ctx.device.copy_of(data), ctx)
    if modes.trace is not None:
        modes.trace.made_here(result)
    return result
