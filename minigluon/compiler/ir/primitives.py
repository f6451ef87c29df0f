"""The primitives that are not pointwise. Each builder states its primitive's type rule.

Axes are never negative here, and no primitive promotes a dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from minigluon.base import DType, MXNetError, MXNetIndexError, Shape, boolean, float32, int32, int64
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.ir.value import Type, Value, broadcast_to, cast, common_dtype, constant

# A view is index arithmetic on its input.
VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice", "window"})
# Each element of the result follows from the same element of each input.
ELEMENTWISE = frozenset({*POINTWISE, "cast", "require"})
# Each element follows from its position alone.
GENERATORS = frozenset({"constant", "iota", "random"})
# Each has a decomposition into the others, for a back end with no routine. See convolution.py.
CONVOLUTIONS = frozenset({"convolution", "convolution_data", "convolution_weight"})
# A back end runs each of these as a step of its own.
LIBRARY = frozenset({"matmul", "scatter_add", "fold", "cumsum", "argsort", *CONVOLUTIONS})
# These return their first input, and only steer differentiation.
MARKERS = frozenset({"stop_gradient", "zero_gradient", "custom_gradient", "loss"})

Region = tuple[tuple[int, int], ...]  # A (start, step) for each axis.


def beneath_views(value: Value) -> Value:
    while value.op in VIEWS:
        value = value.inputs[0]
    return value


def iota(length: int, dtype: DType = int64) -> Value:
    """Return 0, 1, ..., `length` - 1."""
    narrow = length < 2**31  # Narrow integers fill twice as many vector lanes.
    return cast(Value("iota", (), (length,), int32 if narrow else int64), dtype)


def random_bits(key: Value, draw: int, shape: Shape) -> Value:
    """Return uniform int32 bits: a pure function of `key` (seed, offset), `draw` and position."""
    return Value("random", (key,), shape, int32, (draw,))


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Give the elements of `x`, in row-major order, a new shape."""
    if math.prod(shape) != x.size:
        raise MXNetError(f"cannot reshape {x} ({x.size} elements) to shape {tuple(shape)}")
    return x if x.shape == tuple(shape) else Value("reshape", (x,), shape, x.dtype)


def transpose(x: Value, order: Sequence[int]) -> Value:
    """Make axis `order[i]` of `x` the axis `i`."""
    if sorted(order) != list(range(x.ndim)):
        raise MXNetError(f"axes {tuple(order)} must name each axis of {x} once")
    if list(order) == sorted(order):
        return x
    return Value("transpose", (x,), [x.shape[axis] for axis in order], x.dtype, tuple(order))


def strided_slice(x: Value, region: Region, shape: Shape) -> Value:
    """Take `shape[i]` elements along each axis, from `region[i]`'s start, at its step."""
    _check_region(region, shape, x.shape)
    if shape == x.shape and all(part == (0, 1) for part in region):
        return x
    return Value("slice", (x,), shape, x.dtype, region)


def slices(x: Value, parts: Sequence[slice]) -> Value:
    """Apply Python slices to the leading axes."""
    ranges = [range(n)[part] for n, part in zip(x.shape, [*parts, *[slice(None)] * x.ndim])]
    region = tuple((r.start if r else 0, r.step if len(r) > 1 else 1) for r in ranges)
    return strided_slice(x, region, tuple(map(len, ranges)))


def place(
    pieces: Sequence[Value], regions: Sequence[Region], shape: Shape, fill: float = 0
) -> Value:
    """Write each piece to its region of an array that holds `fill` elsewhere.

    The regions must not overlap. This is padding, joining, and the gradient of a slice.
    """
    for piece, region in zip(pieces, regions, strict=True):
        _check_region(region, piece.shape, shape)
    dtype = common_dtype(*pieces)
    return Value("place", (constant(fill, dtype), *pieces), shape, dtype, tuple(regions))


def _check_region(region: Region, part: Shape, whole: Shape) -> None:
    for (start, step), n, limit in zip(region, part, whole, strict=True):
        if n and not (0 <= start < limit and 0 <= start + (n - 1) * step < limit):
            raise MXNetError(f"a part of shape {part} at {region} does not fit shape {whole}")


def window(x: Value, kernel: Shape, stride: Shape, dilation: Shape) -> Value:
    """Slide a window over the last axes: (*lead, *space) becomes (*lead, *positions, *kernel)."""
    lead = x.ndim - len(kernel)
    if lead < 0 or min((*kernel, *stride, *dilation)) < 1:
        raise MXNetError(
            f"kernel {kernel}, stride {stride} and dilation {dilation} do not suit {x}"
        )
    positions = [
        (n - (k - 1) * d - 1) // s + 1
        for n, k, s, d in zip(x.shape[lead:], kernel, stride, dilation, strict=True)
    ]
    if min(positions) < 1:
        raise MXNetError(f"kernel {kernel} with dilation {dilation} is larger than {x}")
    return Value(
        "window", (x,), (*x.shape[:lead], *positions, *kernel), x.dtype, (stride, dilation)
    )


def fold(windows: Value, space: Shape, stride: Shape, dilation: Shape) -> Value:
    """Add windows back into (*lead, *space): the transpose of `window`."""
    lead = windows.ndim - 2 * len(space)
    shape = (*windows.shape[:lead], *space)
    result = Value("fold", (windows,), shape, windows.dtype, (stride, dilation))
    if window(result, windows.shape[-len(space) :], stride, dilation).shape != windows.shape:
        raise MXNetError(f"windows {windows} do not tile a space of shape {space}")
    return result


def reduce(how: str, x: Value, axes: Sequence[int]) -> Value:
    """Take the "sum", "prod", "max" or "min" over `axes`, which stay with size 1.

    16-bit floats accumulate in float32, integers wrap, and NaN spreads.
    """
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if any(x.shape[axis] == 0 for axis in axes):
        if how in ("max", "min") and all(shape):
            raise MXNetError(f"an empty axis has no {how}, got {x} and axes {tuple(axes)}")
        return constant(how == "prod", x.dtype, tuple(shape))
    long_axes = tuple(sorted(axis for axis in set(axes) if x.shape[axis] > 1))
    return Value("reduce", (x,), shape, x.dtype, (how, long_axes)) if long_axes else x


def gather(data: Value, index: Value, axis: int) -> Value:
    """Look `index` up along `axis` of `data`; on other axes the two broadcast together.

    The index is int32 or int64 with as many axes as the data, and is clipped into range.
    """
    assert index.dtype in (int32, int64) and index.ndim == data.ndim
    shape = tuple(
        m if i == axis or n == 1 else n for i, (n, m) in enumerate(zip(data.shape, index.shape))
    )
    if data.shape[axis] == 0 and all(shape):
        raise MXNetError(f"cannot look anything up along the empty axis of {data}")
    data = broadcast_to(data, (*shape[:axis], data.shape[axis], *shape[axis + 1 :]))
    return Value("gather", (data, broadcast_to(index, shape)), shape, data.dtype, (axis,))


def scatter_add(updates: Value, index: Value, axis: int, length: int) -> Value:
    """Sum `updates` into `length` zeros along `axis`, at `index`: the transpose of `gather`."""
    assert index.dtype in (int32, int64)
    if length == 0 and updates.size:
        raise MXNetError(f"cannot scatter {updates} into an empty axis")
    shape = (*updates.shape[:axis], length, *updates.shape[axis + 1 :])
    inputs = (updates, broadcast_to(index, updates.shape))
    return Value("scatter_add", inputs, shape, updates.dtype, (axis,))


def matmul(a: Value, b: Value) -> Value:
    """Multiply (batch, m, k) by (batch, k, n). Operands may be any view, at no cost."""
    if (a.ndim, b.ndim) != (3, 3) or a.shape[0] != b.shape[0] or a.shape[2] != b.shape[1]:
        raise MXNetError(f"cannot multiply {a} by {b}")
    return Value("matmul", (a, b), (*a.shape[:2], b.shape[2]), common_dtype(a, b))


def cumsum(x: Value, axis: int) -> Value:
    """Return the running sums along `axis`."""
    return Value("cumsum", (x,), x.shape, x.dtype, (axis,))


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    """Return the int64 order that sorts `axis`. Ties keep their order; NaN counts as largest."""
    return Value("argsort", (x,), x.shape, int64, (axis, descending))


def require(
    x: Value, condition: Value, complaint: str, error: type[MXNetError] = MXNetIndexError
) -> Value:
    """Return `x`, and make the run raise `complaint` unless `condition` holds everywhere."""
    condition = broadcast_to(cast(condition, boolean), x.shape)
    return Value("require", (x, condition), x.shape, x.dtype, (complaint, error))


def complaint_of(node: Value) -> MXNetError:
    """Return the error to raise when a `require` fails."""
    complaint, error = node.attrs
    return error(f"{node.origin}: {complaint}")


def kept_copy(x: Value) -> Value:
    """Return a copy that simplifying leaves in place. It gives a view memory of its own."""
    return Value("copy", (x,), x.shape, x.dtype, ("kept",))


def stop_gradient(x: Value) -> Value:
    """Return `x` as something that differentiation takes for a constant."""
    return Value("stop_gradient", (x,), x.shape, x.dtype)


def zero_gradient(x: Value) -> Value:
    """Do as `stop_gradient`, but let a backward pass still reach a `loss` behind `x`."""
    return Value("zero_gradient", (x,), x.shape, x.dtype)


def loss(x: Value) -> Value:
    """Return `x`, which gets a gradient of zeros if a backward pass reaches it without one.

    It marks the result of a `custom_gradient` whose rule sends something back even for zeros.
    """
    return Value("loss", (x,), x.shape, x.dtype)


def custom_gradient(
    result: Value,
    inputs: Sequence[Value],
    rule: Callable[..., Sequence[Value | None]],
    along: int | None = None,
) -> Value:
    """Return `result`, with `rule(grad, result, *inputs)` giving one gradient for each input.

    The rule must reach values through its arguments only, since passes rebuild the graph. What
    it computes again is merged with the forward pass, and saved if that is cheaper. `along` says
    that the rule treats each line along that axis by itself, so a pass may give it just some.
    """
    return Value("custom_gradient", (result, *inputs), result.shape, result.dtype, (rule, along))


def joint_gradient(
    results: Sequence[Value], inputs: Sequence[Value], rule: Callable[..., Sequence[Value | None]]
) -> list[Value]:
    """Like `custom_gradient` for several results, with one call of `rule(grads, results, *inputs)`.

    The gradient of a result that has none is zero.
    """
    node = Value("joint_gradient", (*results, *inputs), (), float32, (rule, len(results)))
    return [result_of(node, i, result.type) for i, result in enumerate(results)]


def result_of(node: Value, position: int, kind: Type) -> Value:
    """Return one of the several results of `node`."""
    return Value("item", (node,), *kind, ("result", position))
