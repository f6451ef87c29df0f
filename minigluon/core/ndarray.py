"""The array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigluon import context
from minigluon.base import (
    FLOATS,
    GRAD_REQS,
    INTEGERS,
    STYPES,
    MXNetError,
    MXNetIndexError,
    MXNetValueError,
    Shape,
    int64,
)
from minigluon.compiler.backend import reference, storage
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime.location import locating
from minigluon.context import Context
from minigluon.core import backward, creation, dispatch, keys, recording, views
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tape import Leaf, Source, before_write, source_of
from minigluon.ops.registry import OPERATORS
from minigluon.ops.shapes import resolve_shape
from minigluon.ops.subscript import Span

# Programs import these from MXNet's module of this name.
py_slice = slice
_STORAGE_TYPE_STR_TO_ID = {name: code for code, name in enumerate(("undefined", *STYPES), -1)}


class NDArray(Array):
    """An array with at least one axis, on one device. Make one with `nd.array`, `nd.zeros`...

    `reshape`, `detach` and indexing that selects contiguous memory give views. All else copies.

    >>> from minigluon import nd
    >>> x = nd.arange(6).reshape(2, 3)
    >>> x[1] *= 10
    >>> x.sum(axis=0).asnumpy().tolist()
    [30.0, 41.0, 52.0]
    """

    __slots__ = ("__weakref__", "_ctx", "_data", "_family", "_is_mask", "_source")

    def __init__(
        self, data: np.ndarray, ctx: Context, source: Source | None = None, is_mask: bool = False
    ) -> None:
        self._data, self._ctx, self._source = data, ctx, source
        self._family: views.Family | None = None
        self._is_mask = is_mask  # Whether it comes from a comparison: see `ops.masks`.

    @property
    def _type(self) -> Type:
        return Type(self._data.shape, self._data.dtype)

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def writable(self) -> bool:
        """False if the array shares memory that is read-only."""
        return bool(self._data.flags.writeable)

    # Reading values

    def asnumpy(self) -> np.ndarray:
        """Return a copy as a NumPy array."""
        if modes.trace is not None:
            modes.trace.check_readable(self)
        try:
            return np.array(self._data, order="C")
        except MemoryError as error:
            raise reference.out_of_memory(error) from None

    def asscalar(self) -> Any:
        """Return the only element, as a NumPy scalar."""
        if self._data.size != 1:
            raise MXNetValueError(f"asscalar: needs exactly one element, got {self._type}")
        return self.asnumpy().reshape(-1)[0]

    def wait_to_read(self) -> None:
        """Wait until the contents are computed. On the CPU they always are."""
        storage.wait(self._ctx)

    def to_numpy(self) -> np.ndarray:
        """Do as `asnumpy`, under the name that matplotlib looks for."""
        return self.asnumpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an NDArray converts by copy; np.from_dlpack(x) shares its memory")
        return np.asarray(self.asnumpy(), dtype)

    def __bool__(self) -> bool:
        if self._data.size > 1:
            raise MXNetValueError(
                f"the truth of {self._type} is ambiguous. Reduce it to one element."
            )
        return bool(self._data.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __index__(self) -> int:
        if self._data.size != 1 or self._data.dtype not in INTEGERS:
            raise TypeError(f"only one integer can be an index, got {self._type}")
        return int(self)

    def __repr__(self) -> str:
        return f"\n{self._data}\n<NDArray {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return creation.array, (self.asnumpy(), self._ctx, self._data.dtype.name)

    def __dlpack__(self, **options: Any) -> Any:
        before_write(self._data)  # The other library may write at any time from now on.
        return storage.to_dlpack(self._data, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        """Describes the memory of an array on a GPU, for CuPy, Numba and the like to share."""
        interface = self._data.__cuda_array_interface__  # type: ignore[attr-defined]
        before_write(self._data)
        storage.note_shared(self._data)
        return interface

    def to_dlpack_for_read(self) -> Any:
        """Return a DLPack capsule that shares this array's memory."""
        return self.__dlpack__()

    def to_dlpack_for_write(self) -> Any:
        """Return a DLPack capsule that shares this array's memory, for its holder to write."""
        recording.prepare_write(self, "to_dlpack_for_write")
        return self.__dlpack__()

    # Views and copies

    def _is_watched(self) -> bool:
        """Tell whether what happens to this array has to be traced or recorded."""
        return modes.trace is not None or (modes.recording and source_of(self) is not None)

    def _viewed(self, view: np.ndarray, operator: str, options: dict[str, Any]) -> Any:
        if modes.trace is not None:
            return self._as_view(dispatch.call(OPERATORS[operator], (self,), options))
        if not self._is_watched():
            return views.joined(NDArray(view, self._ctx), self)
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
        part = part if part.flags.c_contiguous else storage.copy(part, self._ctx)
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
        if isinstance(value, NDArray) and (value._is_watched() or self._is_watched()):
            self._assign(self._with_part_replaced(index, value), "assignment")
            return
        contents = creation.host_array(value, self._data.dtype, "assignment: value")
        if self._is_watched():
            value = creation.array(contents, self._ctx, contents.dtype)
            self._assign(self._with_part_replaced(index, value), "assignment")
            return
        recording.prepare_write(self, "assignment")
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

    def _store(self, data: np.ndarray, index: tuple[Any, ...], contents: np.ndarray) -> None:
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
        taken = dispatch.invoke("take", flat, creation.array(chosen, self._ctx, int64))
        return dispatch.invoke(
            "where", creation.array(chosen >= 0, self._ctx, self.dtype), taken, self
        )

    def _assign(self, result: NDArray, who: str) -> None:
        """Take over the contents of `result`, and its place on the tape."""
        recording.prepare_write(self, who)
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
        if modes.trace is not None:
            modes.trace.refuse("it calls attach_grad")
        grad, stype = None, stype or self.stype
        if stype != "default":
            grad = dispatch.invoke(
                "zeros", shape=self.shape, ctx=self._ctx, dtype=self.dtype, stype=stype
            )
        elif grad_req != "null":
            grad = NDArray(storage.empty(self.shape, self._data.dtype, self._ctx), self._ctx)
            grad._data.fill(0)
        self._mark(grad, grad_req, "attach_grad")

    def _mark(self, grad: NDArray | None, grad_req: str, who: str) -> None:
        if grad_req not in GRAD_REQS:
            raise MXNetError(f"{who}: grad_req must be 'write', 'add' or 'null', got {grad_req!r}")
        self._source = None
        if grad is not None and grad_req != "null":
            self._source = Leaf(grad, grad_req == "add", self._data.dtype in FLOATS)

    @property
    def grad(self) -> Any:
        """The gradient, after `attach_grad`; otherwise None."""
        if modes.trace is not None:  # No guard would notice a later `attach_grad`.
            modes.trace.refuse("it reads the grad of an array")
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

    def _is_unused(self) -> bool:
        """Tell whether it went into a hybridized call, but into no result that `backward` met."""
        return isinstance(self._source, Leaf) and self._source.unused

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Compute the gradients of this array, weighted by `out_grad` (by default, ones)."""
        if out_grad is not None and not isinstance(out_grad, NDArray):
            raise MXNetError(
                f"backward: out_grad must be an NDArray, got {type(out_grad).__name__}"
            )
        backward.walk([self], [out_grad], retain_graph, train_mode)
