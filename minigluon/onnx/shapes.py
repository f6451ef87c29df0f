"""Forms for the operators that reshape, slice, join and fill."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.base import float64
from minigluon.core import dispatch
from minigluon.onnx.builder import END, Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, Tensors, form
from minigluon.ops.shapes import moved_order


@form("Reshape")
def _reshape(g: Builder, c: Call) -> Tensors:
    codes = list(c.shape)
    if c.target_shape and not codes:
        codes = [n or -1 for n in c.target_shape]
        codes[0] = 0 if c.keep_highest else codes[0]
    if all(code > 0 or code == -1 for code in codes):
        return g.Reshape(c.data, codes or [1])
    way = -1 if c.reverse else 1
    sizes, pending = g.sizes(c.data)[::-way], codes[::-way]  # Stacks, with the next one last.
    shape: list[Any] = []
    while pending:
        code = pending.pop()
        if code > 0 or code == -1:
            shape.append(code)
            del sizes[-1:]
        elif code in (0, -3):
            shape.append(g.product([sizes.pop() for _ in range(2 if code else 1)]))
        elif code == -2:
            shape += [sizes.pop() for _ in range(len(sizes))]
        else:
            whole, a, b = sizes.pop(), pending.pop(), pending.pop()
            shape += [g.Div(whole, b) if a < 0 else a, g.Div(whole, a) if b < 0 else b]
    if -1 in shape and not all(isinstance(size, int) for size in shape):
        at = shape.index(-1)
        shape[at] = _inferred(g, g.Shape(c.data), g.vector(shape[:at] + shape[at + 1 :]))
    return g.reshape(c.data, shape[::way] or [1])


def _inferred(g: Builder, whole: Tensor, known: Tensor) -> Tensor:
    """Return the size of a -1. Beside a 0 ONNX has none, and here the other sizes decide."""
    beside_zero = g.Equal(g.ReduceMin(known), 0)
    total = g.ReduceProd(g.Where(beside_zero, g.Max(whole, 1), whole))
    return g.Div(total, g.ReduceProd(g.Max(known, 1)))


@form("reshape_like")
def _reshape_like(g: Builder, c: Call) -> Tensors:
    shape = g.sizes(c.lhs)
    shape[c.lhs_begin : c.lhs_end] = g.sizes(c.rhs)[c.rhs_begin : c.rhs_end]
    return g.reshape(c.lhs, shape)


@form("squeeze")
def _squeeze(g: Builder, c: Call) -> Tensors:
    # The rank must not vary, so "all axes of size 1" are those of the trace.
    axes = [i for i, n in enumerate(c.data.traced) if n == 1] if c.axis is None else c.axis
    return g.Squeeze(c.data, axes) if axes else c.data


@form("SwapAxis")
def _swap_axes(g: Builder, c: Call) -> Tensors:
    order = list(range(c.data.ndim))
    order[c.dim1], order[c.dim2] = order[c.dim2], order[c.dim1]
    return g.Transpose(c.data, perm=order)


@form("moveaxis")
def _move_axes(g: Builder, c: Call) -> Tensors:
    return g.Transpose(c.tensor, perm=moved_order(c.tensor.ndim, c.source, c.destination))


def _expanded(g: Builder, x: Tensor, axes: Sequence[int], sizes: Sequence[int | Tensor]) -> Tensor:
    wanted = dict(zip([axis % x.ndim for axis in axes], sizes))
    return g.Expand(x, [wanted.get(axis, 1) for axis in range(x.ndim)])


@form("broadcast_like")
def _broadcast_like(g: Builder, c: Call) -> Tensors:
    if c.lhs_axes is None:
        return g.Expand(c.lhs, g.Shape(c.rhs))
    return _expanded(g, c.lhs, c.lhs_axes, [g.size(c.rhs, axis) for axis in c.rhs_axes])


@form("slice")
def _slice(g: Builder, c: Call) -> Tensors:
    x = c.data
    for axis, part in enumerate(zip(c.begin, c.end, c.step or [None] * len(c.begin))):
        x = x if part == (None, None, None) else g.cut(x, axis, *part)
    return x


@form("slice_like")
def _slice_like(g: Builder, c: Call) -> Tensors:
    axes = [axis % c.data.ndim for axis in c.axes or range(c.data.ndim)]
    return g.Slice(c.data, [0] * len(axes), [g.size(c.shape_like, axis) for axis in axes], axes)


@form("Crop")
def _crop(g: Builder, c: Call) -> Tensors:
    x, *like = c.arrays.values()
    size = g.Shape(like[0], start=2) if like else g.vector(c.h_w)
    start = g.Div(g.Sub(g.Shape(x, start=2), size), 2) if c.center_crop else g.vector(c.offset)
    for at, axis in enumerate((2, 3)):  # A part that does not fit fails here. A slice would shrink.
        places = g.Add(g.count_to(g.cut(size, 0, at, at + 1)), g.cut(start, 0, at, at + 1))
        x = g.Gather(x, g.Where(g.Less(places, 0), END, places), axis=axis)
    return x


@form("reverse")
def _reverse(g: Builder, c: Call) -> Tensors:
    x = c.data
    for axis in c.axis:
        x = g.cut(x, axis, None, None, -1)
    return x


@form("SliceChannel split_v2")
def _split(g: Builder, c: Call) -> Tensors:
    (x,), cuts = c.arrays.values(), c.settings.get("indices_or_sections", len(c.results))
    if isinstance(cuts, int):
        parts = g.several("Split", cuts, x, axis=c.axis, num_outputs=cuts)
    else:
        parts = [g.cut(x, c.axis, *bounds) for bounds in zip([0, *cuts], [*cuts, None])]
    return [g.Squeeze(part, [c.axis]) if c.squeeze_axis else part for part in parts]


@form("tile")
def _tile(g: Builder, c: Call) -> Tensors:
    added = len(c.reps) - c.data.ndim
    x = g.Unsqueeze(c.data, range(added)) if added > 0 else c.data
    return g.Tile(x, [1] * -added + list(c.reps))


@form("repeat")
def _repeat(g: Builder, c: Call) -> Tensors:
    x, axis = (g.Reshape(c.data, [-1]), 0) if c.axis is None else (c.data, c.axis)
    places = g.count_to(g.Mul(g.size(x, axis), c.repeats))
    return g.Gather(x, g.Div(places, max(c.repeats, 1)), axis=axis)


@form("Pad")
def _pad(g: Builder, c: Call) -> Tensors:
    return g.Pad(c.data, [*c.pad_width[::2], *c.pad_width[1::2]], c.constant_value, mode=c.mode)


@form("zeros ones full")
def _filler(g: Builder, c: Call) -> Tensors:
    number = c.settings.get("val", c.op.name.endswith("ones"))
    # A size of 0 that a later operator settled, such as a state's batch, broadcasts instead.
    shape = [n or min(settled, 1) for n, settled in zip(c.shape, c.results[0].shape)]
    return g.filled(shape or [1], number, c.dtype)


@form("contrib.arange_like")
def _arange_like(g: Builder, c: Call) -> Tensors:
    shape = g.sizes(c.data) if c.axis is None else [g.size(c.data, c.axis)]
    steps = g.cast(g.Div(g.count_to(g.product(shape)), c.repeat), float64)
    return g.reshape(g.Add(g.Mul(steps, c.step), c.start), shape)


@form("arange linspace eye")
def _computed_now(g: Builder, c: Call) -> Tensors:
    return g.constant(dispatch.call(c.op, (), dict(c.settings)).asnumpy())


form("Concat _rnn_param_concat")(lambda g, c: g.Concat(*c.arrays.values(), axis=c.dim))
FORMS |= {
    "Flatten": lambda g, c: g.Flatten(c.data, axis=1),
    "expand_dims": lambda g, c: g.Unsqueeze(c.data, [c.axis]),
    "transpose": lambda g, c: g.Transpose(
        c.data, perm=[axis % c.data.ndim for axis in c.axes or range(c.data.ndim)[::-1]]
    ),
    "broadcast_to": lambda g, c: g.Expand(c.data, [n or 1 for n in c.shape]),
    "broadcast_axis": lambda g, c: _expanded(g, c.data, c.axis, c.size),
    "depth_to_space": lambda g, c: g.DepthToSpace(c.data, blocksize=c.block_size),
    "space_to_depth": lambda g, c: g.SpaceToDepth(c.data, blocksize=c.block_size),
    "shape_array": lambda g, c: g.Shape(c.data),
    "size_array": lambda g, c: g.product(g.sizes(c.data)),
    "slice_axis": lambda g, c: g.cut(c.data, c.axis, c.begin, c.end),
    "stack": lambda g, c: g.Concat(
        *(g.Unsqueeze(x, [c.axis]) for x in c.arrays.values()), axis=c.axis
    ),
    "zeros_like": lambda g, c: g.filled(g.Shape(c.data), 0, c.data.dtype),
    "ones_like": lambda g, c: g.filled(g.Shape(c.data), 1, c.data.dtype),
}
