"""The values of the primitive graph, and elementwise arithmetic on them."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import MAX_AXES, MAX_ELEMENTS, DType, MXNetError, Shape, boolean
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.compiler.sizes import decided, equal, fixed, formula


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


IMPERATIVE = -1  # The `call` of an origin that has a place in the user's code, but none in a graph.


class Origin(NamedTuple):
    """The operator call that a value belongs to. `call` tells equal calls on one line apart."""

    operator: str
    block: str = ""
    file: str = ""
    line: int = 0
    call: int = 0

    def __str__(self) -> str:
        block = f" in {self.block}" if self.block else ""
        return self.operator + block + (f" at {self.file}:{self.line}" if self.file else "")


class _Current(threading.local):
    origin: Origin | None = None


_current = _Current()
# Callers choose the shapes of these, and one such as (-2, -3) would pass for its size.
_SHAPED_FREELY = ("input", "reshape", "broadcast", "random", "place", "fold")
_serials = itertools.count()


def current_origin() -> Origin | None:
    """Return the operator call that is being expanded, if any."""
    return _current.origin


class originating:  # A class, since passes enter one for each node, and a generator is slow.
    """Attributes the values that are made inside the `with` to `origin`."""

    __slots__ = ("_before", "_origin")

    def __init__(self, origin: Origin | None) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._before, _current.origin = _current.origin, self._origin

    def __exit__(self, *error: object) -> None:
        _current.origin = self._before


class Value:
    """The result of one primitive `op` on `inputs`. It never changes, and equals only itself.

    Python's arithmetic and ordering operators build new values, with NumPy's broadcasting.
    A number takes the dtype of the value beside it; two values must already have one dtype.

    `attrs` is the primitive's own class of named attributes, such as `Reduce`, or else ().
    `kind` is that of its record in `PRIMITIVES`.
    """

    __slots__ = ("attrs", "dtype", "inputs", "kind", "op", "origin", "serial", "shape", "size")
    __array_ufunc__ = None  # A NumPy scalar on the left defers to us.

    def __init__(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        dtype: DType,
        attrs: Any = (),
        origin: Origin | None = None,
    ) -> None:
        self.op, self.inputs, self.attrs = op, tuple(inputs), attrs
        self.kind = PRIMITIVES[op].kind
        self.shape: Shape = tuple(shape)
        self.dtype, self.size = dtype, math.prod(shape)
        self.origin = origin or _current.origin
        self.serial = next(_serials)  # A value is younger than its inputs, so this sorts a graph.
        plain = 0 < self.size <= MAX_ELEMENTS and len(shape) <= MAX_AXES
        if not plain or (op in _SHAPED_FREELY and _has_negative(self.shape)):
            check_shape(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def cost(self) -> int:
        """The work for one element, in additions, if the node runs inside a kernel."""
        return PRIMITIVES[self.op].cost

    def on(self, inputs: Sequence[Value], shape: Shape | None = None) -> Value:
        """Return the same primitive applied to other inputs."""
        shape = self.shape if shape is None else shape
        return Value(self.op, inputs, shape, self.dtype, self.attrs, self.origin)

    def __repr__(self) -> str:
        return str(self.type)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no contents to branch on; use where()")

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __add__(self, other: Operand) -> Value:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return elementwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return elementwise("or", self, other)

    def __invert__(self) -> Value:
        """Return where this value is zero, or false."""
        return elementwise("eq", self, 0, dtype=boolean)

    def __lt__(self, other: Operand) -> Value:
        return elementwise("lt", self, other, dtype=boolean)

    def __le__(self, other: Operand) -> Value:
        return elementwise("le", self, other, dtype=boolean)

    def __gt__(self, other: Operand) -> Value:
        return elementwise("lt", other, self, dtype=boolean)

    def __ge__(self, other: Operand) -> Value:
        return elementwise("le", other, self, dtype=boolean)


class Result(NamedTuple):
    position: int


class Results(Value):
    """A node with several results, of these `types`: a loop, a host call or a joint gradient.

    It is no array, and has no `shape`, `dtype` or `size`. Only nodes of the kind "result" read it.
    """

    __slots__ = ("types",)

    def __init__(self, op: str, inputs: Sequence[Value], types: Sequence[Type], attrs: Any) -> None:
        self.op, self.inputs, self.attrs = op, tuple(inputs), attrs
        self.kind, self.types = PRIMITIVES[op].kind, tuple(types)
        self.origin, self.serial = _current.origin, next(_serials)

    def on(self, inputs: Sequence[Value], shape: Shape | None = None) -> Value:
        with originating(self.origin or _current.origin):
            return Results(self.op, inputs, self.types, self.attrs)

    def result(self, position: int) -> Value:
        return Value("result", (self,), *self.types[position], Result(position))

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.types))})"


class Constant(NamedTuple):
    bits: bytes  # As bytes, NaN equals NaN and -0.0 is not 0.0. They may be a formula.


Operand = Value | float


def _has_negative(shape: Shape) -> bool:
    return any([size < 0 for size in shape])  # noqa: C419 (quicker; `min` would leave guards)


def check_shape(shape: Shape) -> None:
    """Refuse a shape that no array can have."""
    if len(shape) > MAX_AXES:
        raise MXNetError(f"an array has at most {MAX_AXES} axes, got {len(shape)}")
    if _has_negative(shape):
        raise MXNetError(f"sizes must not be negative, got shape {shape}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise MXNetError(f"shape {shape} is past the limit of 2**48 elements")


def placeholder(shape: Shape, dtype: DType) -> Value:
    """Return a new input of a graph."""
    return Value("input", (), shape, dtype)


def constant(number: float | np.ndarray, dtype: DType, shape: Shape = ()) -> Value:
    """Return `number`, cast to `dtype`, at every position of `shape`."""
    return constant_of(formula(_bits, number, dtype), dtype, shape)


def _bits(number: Any, dtype: DType) -> bytes:
    return convert(number, dtype).tobytes()


def constant_of(bits: bytes, dtype: DType, shape: Shape = ()) -> Value:
    return broadcast_to(Value("constant", (), (), dtype, Constant(bits)), shape)


def number_of(value: Value) -> np.ndarray:
    """Return what a constant holds, as an array with no axes. This fixes a free number."""
    return np.frombuffer(fixed(value.attrs.bits), value.dtype).reshape(())


def holds_number(value: Value, number: int) -> bool:
    """Tell whether a constant equals `number`. A free one stays free."""
    return decided(_is_number, value.attrs.bits, value.dtype, number)


def _is_number(bits: bytes, dtype: DType, number: int) -> bool:
    return bool(np.frombuffer(bits, dtype)[0].item() == number)


def uniform_constant(value: Value) -> Value | None:
    """Return the constant that `value` is, or broadcasts."""
    source = value.inputs[0] if value.op == "broadcast" else value
    return source if source.op == "constant" else None


def uniform_number(value: Value) -> np.ndarray | None:
    """Return the number that `value` holds everywhere, if it is a constant or its broadcast."""
    source = uniform_constant(value)
    return None if source is None else number_of(source)


def broadcast_to(x: Value, shape: Shape) -> Value:
    """Repeat `x` along new leading axes and along its axes of size 1."""
    if equal(x.shape, tuple(shape)):
        return x
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        raise MXNetError(f"cannot broadcast {x} to shape {tuple(shape)}")
    return Value("broadcast", (x,), shape, x.dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that all of `shapes` broadcast to."""
    with_axes = [shape for shape in shapes if shape]
    if with_axes and with_axes.count(with_axes[0]) == len(with_axes):
        return tuple(with_axes[0])
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        wide = [size for size in sizes if size != 1]
        if wide and wide.count(wide[0]) < len(wide):
            raise MXNetError(
                f"shapes {' and '.join(map(str, shapes))} do not broadcast: "
                "counted from the right, sizes must be equal or 1"
            )
        result.append(wide[0] if wide else 1)
    return tuple(result[::-1])


def common_dtype(*operands: Operand) -> DType:
    """Return the one dtype of the values among `operands`."""
    first, *others = (operand for operand in operands if isinstance(operand, Value))
    for other in others:
        if other.dtype != first.dtype:
            raise MXNetError(
                f"dtypes must match, got {first} and {other}. "
                f"Use .astype('{first.dtype.name}') on the second."
            )
    return first.dtype


def as_value(operand: Operand, dtype: DType) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, dtype)


def elementwise(op: str, *operands: Operand, dtype: DType | None = None) -> Value:
    """Apply a pointwise primitive to operands of one dtype, broadcast together."""
    common = common_dtype(*operands)
    values = [as_value(operand, common) for operand in operands]
    shape = broadcast_shapes(*(value.shape for value in values))
    inputs = [broadcast_to(value, shape) for value in values]
    return Value(op, inputs, shape, common if dtype is None else dtype)


def cast(x: Value, dtype: DType) -> Value:
    """Convert to `dtype`, by the rules of `numerics.convert`."""
    return x if x.dtype == dtype else Value("cast", (x,), x.shape, dtype)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Take `chosen` where `condition` is not zero. At least one of the two is a value."""
    dtype = common_dtype(chosen, otherwise)
    values = [cast(condition, boolean), as_value(chosen, dtype), as_value(otherwise, dtype)]
    shape = broadcast_shapes(*(value.shape for value in values))
    return Value("where", [broadcast_to(value, shape) for value in values], shape, dtype)
