"""The operators and methods that arrays and traced symbols have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigluon.base import MXNetError, Shape, as_dtype
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime.location import locating
from minigluon.context import Context
from minigluon.core import kinds
from minigluon.core.modes import modes
from minigluon.ops.floor_division import floor_quotient
from minigluon.ops.registry import OPERATORS, Operator


def _binary(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    op = OPERATORS[name]
    if reflected:
        return lambda self, other: self._call_on_two(op, other, self)
    return lambda self, other: self._call_on_two(op, self, other)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    op = OPERATORS[name]
    return lambda self, other: self._call(op, (self, other), {"out": self})


def _equality(name: str) -> Callable[[Any, Any], Any]:
    """`x == None` and `x in ["a"]` must not raise."""
    compare = _binary(name)
    comparable = (int, float, np.generic, np.ndarray, list)
    return lambda self, other: (
        compare(self, other) if isinstance(other, (Array, *comparable)) else NotImplemented
    )


def _apply(name: str, first: Array, /, *args: Any, **kwargs: Any) -> Any:
    return first._call(OPERATORS[name], (first, *args), kwargs)


class Array:
    """The base of `NDArray` and `Symbol`. Operators that are methods are added to it by name.

    It lies below `dispatch`, which has to know it. So a subclass supplies `_call` and `_constant`.
    """

    __slots__ = ()
    __array_priority__ = 1000.0  # A NumPy scalar on the left defers to us.

    _ctx: Context
    _numpy = False  # Whether it is of `mx.np`.
    _is_deferred = False  # Whether it is a `stand_ins.Deferred`.

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Apply an operator to `args`, among which is this array."""
        raise NotImplementedError

    def _call_on_two(self, op: Operator, a: Any, b: Any) -> Any:
        return self._call(op, (a, b), {})

    def _constant(self, data: np.ndarray) -> Any:
        """Return NumPy data as an array of the same dtype, to be used together with this one."""
        raise NotImplementedError

    @property
    def _type(self) -> Type:
        raise NotImplementedError

    def _peek(self) -> Type:
        """Return the type without tying the active trace to it."""
        return self._type

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> type:
        """The element type, as a class such as `np.float32`."""
        return self._type.dtype.type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def context(self) -> Context:
        return self._ctx

    ctx = context

    stype = "default"  # How it is stored. See `nd.sparse` for the other ways.

    @property
    def T(self) -> Any:
        """A copy with the axes reversed."""
        return _apply("transpose", self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def reshape(self, *shape: Any, reverse: bool = False, **options: Any) -> Any:
        """Return the same elements in a new shape, given as a tuple or as separate sizes.

        0 keeps an axis, -1 infers one, -2 keeps all the rest, -3 merges two, and -4 splits one
        into the next two numbers. `reverse` matches from the right.
        """
        if shape and "shape" in options:
            raise MXNetError("reshape: shape was given twice")
        if shape:
            options["shape"] = shape[0] if len(shape) == 1 else shape
        return self._reshape({**options, "reverse": reverse})

    def _reshape(self, options: dict[str, Any]) -> Any:
        reshaped = _apply("reshape", self, **options)
        return reshaped if "out" in options else self._as_view(reshaped)

    def _as_view(self, result: Any) -> Any:
        """Tell any trace that, imperatively, `result` would share this array's memory."""
        if modes.trace is not None:
            modes.trace.note_view(result, self)
        return result

    def expand_dims(self, axis: Any = None, inplace: bool = False, **options: Any) -> Any:
        """Insert an axis of size 1. The result is a copy or, with `inplace`, a view."""
        return self._copy_or_view(_apply("expand_dims", self, axis, **options), inplace)

    def flatten(self, inplace: bool = False, **options: Any) -> Any:
        """Merge all axes after the first. The result is a copy or, with `inplace`, a view."""
        return self._copy_or_view(_apply("flatten", self, **options), inplace)

    def squeeze(self, axis: Any = None, inplace: bool = False, **options: Any) -> Any:
        """Remove axes of size 1. The result is a copy or, with `inplace`, a view."""
        return self._copy_or_view(_apply("squeeze", self, axis, **options), inplace)

    def _copy_or_view(self, copy: Any, inplace: bool) -> Any:
        if inplace and modes.trace is None and self.size:  # Symbols have no memory.
            return self.reshape(copy.shape)
        return self._as_view(copy) if inplace else copy

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """Return a copy in `dtype`. With `copy=False`, the array itself if it has that dtype."""
        if not copy and self._type.dtype == as_dtype(dtype):
            return self
        return _apply("cast", self, dtype=dtype)

    def tostype(self, stype: str) -> Any:
        """Return a copy in the storage type "default", "row_sparse" or "csr"."""
        return _apply("cast_storage", self, stype=stype)

    def copy(self) -> Any:
        return _apply("identity", self)

    @locating
    def copyto(self, other: Any) -> Any:
        """Copy into the array `other`, converting the dtype, or to a new one on that context."""
        if isinstance(other, Context):
            return self._copy_on(other)
        if not isinstance(other, Array):
            raise MXNetError(f"copyto: other must be an NDArray or a Context, got {other!r:.100}")
        if other.shape != self.shape:
            raise MXNetError(f"copyto: shapes must match, got {self._type} and other={other._type}")
        other[...] = self
        return other

    def _copy_on(self, ctx: Context) -> Any:
        if ctx is not self._ctx:
            raise MXNetError(f"copyto: a hybridized block runs on one device, got {ctx}")
        return self.copy()

    def detach(self) -> Any:
        """Return the same data, cut off from the recorded graph."""
        return self._as_view(_apply("_detach", self))

    def as_np_ndarray(self) -> Any:
        """Return this array as one of `mx.np`, with the same memory and place on the tape."""
        return self if self._numpy else kinds.numpy_module("arrays").twin(self, True)

    def as_nd_ndarray(self) -> Any:
        """Return this array as a classic one, with the same memory and place on the tape."""
        return kinds.numpy_module("arrays").twin(self, False) if self._numpy else self

    def __neg__(self) -> Any:
        return _apply("negative", self)

    def __pos__(self) -> Any:
        return self.copy()

    def __abs__(self) -> Any:
        return _apply("abs", self)

    def __invert__(self) -> Any:
        return self._call(OPERATORS["_not"], (self,), {})

    def __matmul__(self, other: Any) -> Any:
        """`dot` with a vector or a matrix, and `batch_dot` with a stack of matrices."""
        stacked = isinstance(other, Array) and other.ndim > 2
        return _apply("batch_dot" if stacked else "dot", self, other)

    def __floordiv__(self, other: Any) -> Any:
        return floor_quotient(self, other, self % other, _apply)

    def __rfloordiv__(self, other: Any) -> Any:
        return floor_quotient(other, self, self.__rmod__(other), _apply)

    def __ifloordiv__(self, other: Any) -> Any:
        return _apply("identity", self // other, out=self)

    __add__, __radd__, __iadd__ = _binary("add"), _binary("add", True), _in_place("add")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __mod__, __rmod__ = _binary("modulo"), _binary("modulo", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __isub__, __imul__ = _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__, __ipow__ = _in_place("divide"), _in_place("modulo"), _in_place("power")
    __and__, __rand__, __iand__ = _binary("_and"), _binary("_and", True), _in_place("_and")
    __or__, __ror__, __ior__ = _binary("_or"), _binary("_or", True), _in_place("_or")
    __xor__, __rxor__, __ixor__ = _binary("_xor"), _binary("_xor", True), _in_place("_xor")
    __lt__, __le__ = _binary("lesser"), _binary("lesser_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
