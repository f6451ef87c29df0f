"""The classes of `mx.np`, and how its functions call operators and take their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigluon.base import (
    DTYPES,
    FLOATS,
    INTEGERS,
    DType,
    MXNetError,
    MXNetIndexError,
    MXNetTypeError,
    MXNetValueError,
    NeedsValues,
    as_dtype,
    boolean,
    float32,
    float64,
    int64,
)
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.runtime.location import locating
from minigluon.context import Context
from minigluon.core import dispatch, keys, views
from minigluon.core.host_data import arrays_in, host_array
from minigluon.core.internals import buffer_of, is_numpy, place_of
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.tracer import is_untyped
from minigluon.numpy import operators  # noqa: F401
from minigluon.ops.registry import OPERATORS
from minigluon.symbol.symbol import Symbol, composing

if TYPE_CHECKING:  # Editors cannot see the methods that `methods` adds.
    from minigluon.numpy.method_hints import Methods as _Base
else:
    _Base = NDArray


class ndarray(_Base):
    """An array that behaves as NumPy's do, on any device and with gradients.

    It may have no axes, and comparisons give bools. Make one with `np.array`, `np.zeros`...

    >>> from minigluon import np
    >>> x = np.arange(6).reshape(2, 3)
    >>> x[x > 2].sum()
    array(12.)
    """

    __slots__ = ()
    _numpy = True

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    @property
    def grad(self) -> Any:
        """The gradient, after `attach_grad`; otherwise None."""
        grad = super().grad
        return grad if grad is None else grad.as_np_ndarray()

    def asscalar(self) -> Any:
        if self._data.size != 1:
            raise _NotOneNumber(f"only an array of one element is a number, got {self._type}")
        return super().asscalar()

    def _mark(self, grad: NDArray | None, grad_req: str, who: str) -> None:
        super()._mark(grad if grad is None else grad.as_np_ndarray(), grad_req, who)
        if self._source is not None and self._data.dtype in INTEGERS:
            self._source.differentiable = True

    def __len__(self) -> int:
        if not self._data.ndim:
            raise TypeError("an array with no axes has no length")
        return self._data.shape[0]

    @locating
    def __getitem__(self, key: Any) -> Any:
        if _is_flag(key):
            return self[None][: int(bool(key))]
        items, indices = keys.parse(key, self)
        if indices:
            return call("np._subscript", self, *indices, key=items)
        part = self._data[keys.for_numpy(items, [], self)]
        part = part if part.flags.c_contiguous else self._ctx.device.copy_of(part)
        return self._viewed(part, "np._subscript", {"key": items}).as_np_ndarray()

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_flag(key):
            if key:
                self[...] = value
        elif isinstance(value, list | tuple) and arrays_in(value):
            self[key] = array(value, self.dtype, self._ctx)
        else:
            super().__setitem__(key, value)

    def _with_part_replaced(self, index: tuple[Any, ...], value: NDArray) -> Any:
        replaced = super()._with_part_replaced if self.ndim else None
        if replaced is None or not value.ndim:
            chosen = np.zeros(self.shape, boolean)
            self._store(chosen, index, np.ones(value.shape, boolean))
            value = value.as_in_context(self._ctx).astype(self.dtype).as_np_ndarray().reshape(())
            return call("np.where", array(chosen, ctx=self._ctx), value, self)
        return replaced(index, value)

    def reshape_view(self, *shape: Any) -> Any:
        """Do as `reshape`, but share this array's memory."""
        shape = self.reshape(*shape).shape
        return self._viewed(
            self._data.reshape(shape), "np.reshape", {"newshape": shape}
        ).as_np_ndarray()

    def _copy_on(self, ctx: Context) -> Any:
        return super()._copy_on(ctx).as_np_ndarray()

    def detach(self) -> Any:
        """Return a view that is cut off from the recorded graph."""
        if modes.trace is None:
            return ndarray(self._data, self._ctx)
        return self._as_view(call("np._detach", self))

    def item(self, *args: Any) -> Any:
        """Return the only element, or the one at an index, as a Python number."""
        return self.asnumpy().item(*args)

    def _place(self) -> str:
        return "" if self._ctx.device_type == "cpu" else str(self._ctx)

    def __repr__(self) -> str:
        host, notes = np.array(self._data), []
        body = np.array2string(host, separator=", ", prefix="array(", suffix=")")
        if not host.size and host.shape != (0,):
            notes.append(f"shape={host.shape}")
        if host.dtype.name not in ("float32", "bool"):
            notes.append(f"dtype={host.dtype}")
        return f"array({', '.join([body, *notes, *[f'ctx={self._ctx}'] * bool(self._place())])})"

    def __str__(self) -> str:
        return f"{np.array(self._data)!s} @{self._place()}".removesuffix(" @")

    def __format__(self, spec: str) -> str:
        return format(self.asnumpy(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.asnumpy(), None, self._ctx)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class _Symbol(Symbol):
    """What stands for an `mx.np.ndarray` in a graph."""

    _numpy = True

    @property
    def dtype(self) -> Any:
        return self._without_sizes().dtype

    def __getitem__(self, key: Any) -> Any:
        if len(self._heads) > 1 or isinstance(key, str):
            return as_numpy(super().__getitem__(key))
        if _is_flag(key):
            return self[None][: int(bool(key))]
        items, indices = keys.parse(key, self)
        return call("np._subscript", self, *indices, key=items)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, bool | np.bool_):
            super().__setitem__(key, value)
        elif key:
            super().__setitem__(..., value)

    def __iter__(self) -> Any:
        return iter([self]) if len(self._heads) == 1 and self._is_list() else super().__iter__()

    def detach(self) -> Any:
        return self._as_view(call("np._detach", self))


class _NotOneNumber(MXNetTypeError, ValueError):
    """NumPy raises `TypeError` for `float(x)`, and MXNet `ValueError` for `asscalar`."""


def _is_flag(key: Any) -> bool:
    """Tell whether an index is one bool, which adds an axis of size 1 or 0."""
    if isinstance(key, NDArray):
        return not buffer_of(key).ndim and buffer_of(key).dtype == boolean
    return isinstance(key, bool | np.bool_)


def twin(x: Any, numpy: bool) -> Any:
    """Return an array or symbol of the given kind that shares everything with `x`."""
    if is_numpy(x) == numpy:
        return x
    if isinstance(x, NDArray):
        if modes.trace is None or not modes.trace.typed:
            return views.joined(
                (ndarray if numpy else NDArray)(buffer_of(x), x.ctx, place_of(x)), x
            )
        x = modes.trace.symbol_for(x)
    other = object.__new__(_Symbol if numpy else Symbol)
    other.__dict__ = x.__dict__  # So that each sees what is assigned to the other.
    return other


def as_numpy(result: Any) -> Any:
    """Return what an operator has just made as arrays or symbols of `mx.np`.

    Operators give classic ones. Nobody else holds those yet, so an array needs no `twin`, which
    would pass writes on to it: a new object simply takes over its memory and place on the tape.
    """
    if type(result) is NDArray:
        return ndarray(result._data, result._ctx, result._source, result._is_mask)
    if type(result) is Symbol:
        return twin(result, numpy=True)
    if isinstance(result, list):
        return list(map(as_numpy, result))
    return result


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator. Symbols from `sym.var` give a graph."""
    if args and type(args[0]) is not ndarray and modes.trace is None and is_untyped(args[0]):
        return composing(call)(name, *args, **kwargs)
    out = kwargs.get("out")
    result = dispatch.call(OPERATORS[name], args, kwargs)
    return result if result is out else as_numpy(result)


def into(out: Any, result: Any) -> Any:
    """Return `result` or, if there is an `out`, that array with the result written to it."""
    if out is None:
        return result
    if not isinstance(out, Array):
        raise MXNetError(f"out must be an mx.np array, got {type(out).__name__}")
    if is_untyped(out):
        return call("np.identity", result, out=out)
    if not np.can_cast(result.dtype, out.dtype, "same_kind") and np.dtype(out.dtype).kind in "biu":
        raise MXNetTypeError(
            f"a result of {result.dtype} does not fit an out of {np.dtype(out.dtype)}"
        )
    return call("np.Cast", result, dtype=out.dtype, out=out)


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """Return a copy of an array, a number or nested lists, which may hold arrays.

    Python's numbers become float32 by default, and so do lists, unless they hold a float64 array
    of ours. NumPy's arrays and scalars keep their dtype.
    """
    if isinstance(object, Array):
        x = object.as_np_ndarray()
        x = x.copy() if dtype is None else x.astype(dtype)
        return x if ctx is None else x.as_in_context(ctx)
    if held := arrays_in(object):
        if dtype is None and any(not is_untyped(x) and x.dtype == float64 for x in held):
            dtype = float64
        ctx = ctx or held[0].ctx
        return call("np.stack", *(array(item, as_dtype(dtype), ctx) for item in object))
    if dtype is None and isinstance(object, np.ndarray | np.generic) and object.dtype.kind != "O":
        dtype = object.dtype if object.dtype.name in DTYPES else _nearest_dtype(object)
    ctx = dispatch.common_context("array", {}, ctx)
    data = host_array(object, as_dtype(dtype), "array: object")
    result = ndarray(ctx.device.copy_of(data), ctx)
    if modes.trace is not None:
        modes.trace.made_here(result)
    return result


def _nearest_dtype(data: np.ndarray | np.generic) -> Any:
    """Return the dtype for NumPy data whose own is not among ours."""
    if data.dtype.kind == "u" and (largest := int(data.max(initial=0))) >= 2**63:
        raise MXNetValueError(
            f"array: there is no uint64, and int64 cannot hold {largest}. Pass dtype='int64' to "
            "let such values wrap around, or dtype='float64' to round them."
        )
    return {"i": np.int32, "u": np.int64, "f": np.float64}.get(data.dtype.kind)


def dtype_of_numbers(numbers: Any) -> DType:
    """Return float32 for Python's numbers, or int64 for integers that float32 would change."""
    data = np.asarray(numbers)
    if data.dtype.kind == "i" and (convert(convert(data, float32), int64) != data).any():
        return int64
    return float32


def asarray(a: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """Do as `array`, but with no copy of an array that is already as asked for."""
    if not isinstance(a, Array):
        return array(a, dtype, ctx)
    a = a.as_np_ndarray() if isinstance(a, NDArray | Symbol) else a
    a = a if dtype is None else a.astype(dtype, copy=False)
    return a if ctx is None else a.as_in_context(ctx)


def as_real(a: Any) -> Any:
    """Do as `asarray`, with float32 in the place of integers and bools."""
    a = asarray(a)
    return a if is_untyped(a) or a.dtype in FLOATS else a.astype(float32)


def together(*operands: Any) -> list[Any]:
    """Return the operands as arrays. Those that were none go to the context of the others."""
    arrays = [x for x in operands if isinstance(x, NDArray | Symbol)]
    ctx = arrays[0].ctx if arrays else None
    return [
        asarray(x) if isinstance(x, Array) else array(x, _dtype_among(x, arrays), ctx)
        for x in operands
    ]


def _dtype_among(given: Any, arrays: list[Any]) -> DType | None:
    """Return the dtype for a number or a list that is not to round `arrays`, nor be rounded."""
    if isinstance(given, np.ndarray | np.generic) or arrays_in(given):
        return None
    dtypes = [np.dtype(x.dtype) for x in arrays if not is_untyped(x)]
    if float64 in dtypes:
        return float64
    if not dtypes or not FLOATS.isdisjoint(dtypes):
        return None
    try:
        own = np.asarray(given).dtype
    except ValueError:  # A ragged list, for which `array` has the words.
        return None
    return {"b": boolean, "i": int64}.get(own.kind)


def host(x: Any) -> Any:
    """Return nested lists and tuples with NumPy's arrays in the place of ours."""
    if type(x) in (list, tuple):
        return type(x)(map(host, x))
    if isinstance(x, Symbol):
        raise NeedsValues(f"the values of {x!r} decide a shape, and a graph does not have them")
    return x.asnumpy() if isinstance(x, Array) else x


def length_of(a: Any, axis: int) -> int:
    if not -a.ndim <= axis < a.ndim:
        raise MXNetIndexError(f"axis {axis} is out of range for shape {a.shape}")
    return a.shape[axis]


def rearranged(a: Any, function: Callable[[Any], Any], axis: int | None = None) -> Any:
    """Move the elements of `a` as NumPy's `function` moves their numbers, so that gradients flow.

    With an `axis`, the function sees only the numbers along it.
    """
    if axis is None:
        numbers, a, axis = np.arange(math.prod(a.shape)).reshape(a.shape), a.reshape(-1), 0
    else:
        numbers = np.arange(length_of(a, axis))
    return call("np.take", a, array(function(numbers), np.int64, a.ctx), axis, "clip")


def sizes(shape: Any) -> tuple[int, ...]:
    """Return a number, or a sequence or array of numbers, as a tuple."""
    if isinstance(shape, NDArray):
        shape = shape.asnumpy()
    many = isinstance(shape, Sequence) or (isinstance(shape, np.ndarray) and shape.ndim)
    return tuple(map(_size, shape)) if many else (_size(shape),)


def _size(size: Any) -> Any:
    return size.asnumpy().item() if isinstance(size, NDArray) else size


def refuse_unless(who: str, name: str, given: Any, *allowed: Any) -> None:
    """Refuse a value of one of NumPy's options that has no meaning here."""
    if not any(given is each or (type(given) is type(each) and given == each) for each in allowed):
        choices = " or ".join(map(repr, allowed))
        raise Unsupported(f"{who}: {name} must be {choices}, got {given!r:.100}")


class Unsupported(MXNetError, NotImplementedError):
    pass
