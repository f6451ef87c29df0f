"""Operators that reshape, reorder or broadcast axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigluon.base import MXNetError, MXNetValueError, Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axes_of, axis_of
from minigluon.ops.registry import operator
from minigluon.ops.roles import ShapeOnly


def resolve_shape(old_shape: Shape, codes: Sequence[int], reverse: bool = False) -> Shape:
    """Return the shape that the `codes` of `reshape` make of `old_shape`.

    >>> resolve_shape((2, 3, 4), (0, -1))
    (2, 12)
    >>> resolve_shape((2, 3, 4), (-3, -4, 2, -1))
    (6, 2, 2)
    """

    def refusal(reason: str) -> MXNetError:
        return MXNetValueError(f"cannot reshape {old_shape} to shape {tuple(codes)}: {reason}")

    def take(count: int) -> int:
        if len(sizes) < count:
            raise refusal("a code refers to an axis past the last")
        return math.prod(sizes.pop() for _ in range(count))

    def infer(shape: list[int], whole: Sequence[int]) -> list[int]:
        if shape.count(-1) > 1:
            raise refusal("only one size may be -1")
        known = [n for n in shape if n != -1]
        # Beside a size of 0 any size would fit, so the sizes that are not 0 decide.
        total = math.prod(filter(None, whole) if 0 in known else whole)
        shape = [total // math.prod(filter(None, known)) if n == -1 else n for n in shape]
        if math.prod(shape) != math.prod(whole):
            raise refusal(f"the sizes must multiply to {math.prod(whole)}")
        return shape

    # Both are stacks, with the next one last.
    sizes, pending = (list(items if reverse else items[::-1]) for items in (old_shape, codes))
    shape: list[int] = []
    while pending:
        code = pending.pop()
        if code > 0 or code == -1:
            shape.append(code)
            del sizes[-1:]
        elif code in (0, -3):
            shape.append(take(2 if code else 1))
        elif code == -2:
            shape += [take(1) for _ in range(len(sizes))]
        elif code == -4:
            parts = [pending.pop() for _ in pending[:2]]
            if len(parts) < 2 or min(parts) < -1:
                raise refusal("-4 needs two sizes after it, of which one may be -1")
            shape += infer(parts, [take(1)])
        else:
            raise refusal(f"{code} is neither a size nor a code from -4 to 0")
    return tuple(infer(shape[::-1] if reverse else shape, old_shape))


@operator("Reshape", "reshape", mask="moves")
def reshape(
    data: Value,
    shape: tuple[int, ...] = (),
    reverse: bool = False,
    target_shape: tuple[int, ...] = (),
    keep_highest: bool = False,
) -> Value:
    """Give the elements a new `shape`, in which some numbers are codes.

    0 keeps an axis, -1 infers a size, -2 keeps all the remaining axes, -3 merges two, and -4 splits
    one into the next two numbers. `reverse` matches codes and axes from the right.
    Old files give `target_shape` instead, where 0 infers a size and `keep_highest` keeps axis 0.
    """
    if target_shape and not shape:
        codes = [n or -1 for n in target_shape]
        shape = (0, *codes[1:]) if keep_highest else tuple(codes)
    return ir.reshape(data, resolve_shape(data.shape, shape, reverse))


@operator("reshape_like", method=True, mask="moves", numpy=True)
def reshape_like(
    lhs: Value,
    rhs: ShapeOnly,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    """Give the axes `lhs_begin:lhs_end` of `lhs` the sizes of `rhs_begin:rhs_end` of `rhs`."""
    for x, name, bounds in (lhs, "lhs", (lhs_begin, lhs_end)), (rhs, "rhs", (rhs_begin, rhs_end)):
        empty = x.ndim and not x.shape[slice(*bounds)]
        if empty or any(abs(bound or 0) > x.ndim for bound in bounds):
            raise MXNetError(f"{name}_begin and {name}_end must span axes of {x}, got {bounds}")
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return ir.reshape(lhs, shape)


@operator("Flatten", "flatten", method="flatten", mask="moves")
def flatten(data: Value) -> Value:
    """Merge all axes after the first into one."""
    rows, *rest = checks.with_an_axis(data).shape
    return ir.reshape(data, (rows, math.prod(rest)))


@operator("expand_dims", method=True, mask="moves")
def expand_dims(data: Value, axis: int) -> Value:
    """Insert an axis of size 1, which becomes axis `axis` of the result."""
    axis = axis_of(data, axis, extra=1)
    return ir.reshape(data, (*data.shape[:axis], 1, *data.shape[axis:]))


@operator("squeeze", method=True, mask="moves", numpy=True)
def squeeze(data: Value, axis: tuple[int, ...] | None = None) -> Value:
    """Remove the axes `axis`, which have size 1, or all axes of that size."""
    ones = [i for i, n in enumerate(data.shape) if n == 1]
    axes = ones if axis is None else axes_of(data, axis)
    if not set(axes) <= set(ones):
        raise MXNetError(f"axis must name axes of size 1, got {axis} for {data}")
    return ir.reshape(data, [n for i, n in enumerate(data.shape) if i not in axes])


@operator("transpose", method=True, mask="moves", numpy=True)
def transpose(data: Value, axes: tuple[int, ...] = ()) -> Value:
    """Make axis `axes[i]` the axis `i`. By default, reverse the axes."""
    return ir.transpose(data, axes_of(data, axes, "axes") or range(data.ndim)[::-1])


@operator("SwapAxis", "swapaxes", method="swapaxes", mask="moves", numpy=True, stem="swapaxes")
def swapaxes(data: Value, dim1: int = 0, dim2: int = 0) -> Value:
    """Exchange two axes."""
    return ir.swap_axes(data, axis_of(data, dim1, "dim1"), axis_of(data, dim2, "dim2"))


@operator("moveaxis", mask="moves", numpy=True)
def moveaxis(tensor: Value, source: tuple[int, ...], destination: tuple[int, ...]) -> Value:
    """Move the axes `source` to the places `destination`. The others keep their order."""
    if len(source) != len(destination):
        raise MXNetValueError("source and destination must name equally many axes")
    sources = axes_of(tensor, source, "source")
    places = axes_of(tensor, destination, "destination")
    return ir.transpose(tensor, moved_order(tensor.ndim, sources, places))


def moved_order(ndim: int, sources: Sequence[int], places: Sequence[int]) -> list[int]:
    """Return the axes of the transpose that `moveaxis` is."""
    moves = sorted((place % ndim, axis % ndim) for place, axis in zip(places, sources))
    order = sorted(set(range(ndim)) - {axis for _, axis in moves})
    for place, axis in moves:
        order.insert(place, axis)
    return order


@operator("broadcast_to", method=True, mask="moves")
def broadcast_to(data: Value, shape: tuple[int, ...]) -> Value:
    """Repeat axes of size 1, and add leading axes, to reach `shape`. A 0 keeps an axis's size."""
    if len(shape) < data.ndim:
        raise MXNetValueError(f"shape must have at least the axes of {data}, got {shape}")
    old = (0,) * (len(shape) - data.ndim) + data.shape
    try:
        return ir.broadcast_to(data, tuple(new or size for new, size in zip(shape, old)))
    except MXNetError as error:
        raise MXNetValueError(error) from None


@operator("broadcast_axis", "broadcast_axes", method="broadcast_axes", mask="moves")
def broadcast_axis(data: Value, axis: tuple[int, ...] = (), size: tuple[int, ...] = ()) -> Value:
    """Repeat the axes `axis`, which have size 1, to the sizes `size`."""
    if len(axis) != len(size):
        raise MXNetError(f"size must give one size for each of the axes {axis}, got {size}")
    sizes = dict(zip(axes_of(data, axis), size))
    return ir.broadcast_to(data, tuple(sizes.get(i, n) for i, n in enumerate(data.shape)))


@operator("broadcast_like", method=True, mask="moves", other_names={"other": "rhs"})
def broadcast_like(
    lhs: Value,
    rhs: ShapeOnly,
    lhs_axes: tuple[int, ...] | None = None,
    rhs_axes: tuple[int, ...] | None = None,
) -> Value:
    """Broadcast `lhs` to the shape of `rhs`, or only its `lhs_axes` to the sizes of `rhs_axes`."""
    if lhs_axes is None and rhs_axes is None:
        return ir.broadcast_to(lhs, rhs.shape)
    if not lhs_axes or not rhs_axes or len(lhs_axes) != len(rhs_axes):
        raise MXNetError("lhs_axes and rhs_axes must name equally many axes, and at least one")
    sizes = tuple(rhs.shape[axis_of(rhs, axis, "rhs_axes")] for axis in rhs_axes)
    return broadcast_axis(lhs, axes_of(lhs, lhs_axes, "lhs_axes"), sizes)


@operator("depth_to_space", method=True)
def depth_to_space(data: Value, block_size: int) -> Value:
    """Turn (n, b * b * c, h, w) into (n, c, h * b, w * b), for a `block_size` of b."""
    (n, depth, h, w), b = checks.with_axes(data, 4).shape, at_least(1, "block_size", block_size)
    if depth % (b * b):
        raise MXNetError(f"the square of block_size must divide axis 1 of {data}, got {b}")
    blocks = ir.reshape(data, (n, b, b, depth // (b * b), h, w))
    return ir.reshape(ir.transpose(blocks, (0, 3, 4, 1, 5, 2)), (n, depth // (b * b), h * b, w * b))


@operator("space_to_depth", method=True)
def space_to_depth(data: Value, block_size: int) -> Value:
    """Turn (n, c, h * b, w * b) into (n, b * b * c, h, w): the inverse of `depth_to_space`."""
    (n, c, h, w), b = checks.with_axes(data, 4).shape, at_least(1, "block_size", block_size)
    if h % b or w % b:
        raise MXNetError(f"block_size must divide the last two axes of {data}, got {b}")
    blocks = ir.reshape(data, (n, c, h // b, b, w // b, b))
    return ir.reshape(ir.transpose(blocks, (0, 3, 5, 1, 2, 4)), (n, b * b * c, h // b, w // b))


@operator("shape_array", method=True)
def shape_array(data: Value) -> Value:
    """Return the shape of `data`, as int64."""
    sizes = [ir.constant(n, int64, (1,)) for n in data.shape]
    return ir.concatenate(sizes, 0) if sizes else ir.constant(0, int64, (0,))


@operator("size_array", method=True)
def size_array(data: Value) -> Value:
    """Return the number of elements of `data`, as one int64."""
    return ir.constant(data.size, int64, (1,))
