"""Convolution as three named primitives, and their decompositions into products of windows.

The three are one another's gradients:

    y  = convolution(x, w)              x is (batch, channels, *space)
    dx = convolution_data(dy, w)        w is (filters, channels / groups, *kernel)
    dw = convolution_weight(x, dy)      y is (batch, filters, *positions)

The decomposition is im2col, by views: each window becomes a column of one matrix product.

>>> from minigluon.compiler.ir.named import Graph, decompose
>>> how = Sliding(groups=1, stride=(2,), dilate=(1,), pad=(0,))
>>> graph = Graph.of(lambda x, w: convolution(x, w, how), (2, 3, 9), (5, 3, 3))
>>> print(graph)
graph(x0: float32[2, 3, 9], x1: float32[5, 3, 3]):
    v0: float32[2, 5, 4] = convolution(x0, x1, groups=1, stride=(2,), dilate=(1,), pad=(0,))
    return v0
>>> print(decompose(graph))
graph(x0: float32[2, 3, 9], x1: float32[5, 3, 3]):
    v0: float32[2, 3, 4, 3] = window(x0, stride=(2,), dilation=(1,))
    v1: float32[3, 3, 2, 4] = transpose(v0, order=(1, 3, 0, 2))
    v2: float32[1, 9, 8] = reshape(v1)
    v3: float32[1, 5, 9] = reshape(x1)
    v4: float32[1, 5, 8] = matmul(v3, v2)
    v5: float32[5, 2, 4] = reshape(v4)
    v6: float32[2, 5, 4] = transpose(v5, order=(1, 0, 2))
    return v6
"""

from __future__ import annotations

import math
from typing import NamedTuple

from minigluon.base import Shape
from minigluon.compiler.ir.composites import concatenate, flip, pad, swap_axes, widen
from minigluon.compiler.ir.loop import scan
from minigluon.compiler.ir.markers import custom_gradient
from minigluon.compiler.ir.primitives import matmul
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Value, cast, common_dtype, constant
from minigluon.compiler.ir.views import fold, reshape, slices, transpose, window

CONVOLUTIONS = frozenset({"convolution", "convolution_data", "convolution_weight"})
_MOST_WINDOW_BYTES = 256 << 20  # That `decomposed_in_chunks` copies at once, beyond one sample.


class Sliding(NamedTuple):
    """How the kernel moves. It is a node's `attrs`."""

    groups: int
    stride: Shape
    dilate: Shape
    pad: Shape


def convolution(x: Value, w: Value, how: Sliding) -> Value:
    """Correlate `x`, padded with zeros, with each filter of `w`."""
    positions = _windows(x, w.shape[2:], how).shape[2 : x.ndim]
    shape = (x.shape[0], w.shape[0], *positions)
    return Value("convolution", (x, w), shape, common_dtype(x, w), how)


def convolution_data(y: Value, w: Value, space: Shape, how: Sliding) -> Value:
    """Spread each element of `y` over its window of `space`: the transpose of `convolution`."""
    shape = (y.shape[0], w.shape[1] * how.groups, *space)
    return Value("convolution_data", (y, w), shape, common_dtype(y, w), how)


def convolution_weight(x: Value, y: Value, kernel: Shape, how: Sliding) -> Value:
    """Add up the windows of `x`, each weighted by its element of `y`."""
    shape = (y.shape[1], x.shape[1] // how.groups, *kernel)
    return Value("convolution_weight", (x, y), shape, common_dtype(x, y), how)


PRIMITIVES["convolution"] = Primitive(
    "library",
    rebuild=lambda y, x, w: convolution(x, w, y.attrs),
    grads=(
        lambda g, y, x, w: convolution_data(g, w, x.shape[2:], y.attrs),
        lambda g, y, x, w: convolution_weight(x, g, w.shape[2:], y.attrs),
    ),
    decomposition=lambda y: decomposed(y),
)
PRIMITIVES["convolution_data"] = Primitive(
    "library",
    rebuild=lambda x, y, w: convolution_data(y, w, x.shape[2:], x.attrs),
    grads=(
        lambda g, x, y, w: convolution(g, w, x.attrs),
        lambda g, x, y, w: convolution_weight(g, y, w.shape[2:], x.attrs),
    ),
    decomposition=lambda y: decomposed(y),
)
PRIMITIVES["convolution_weight"] = Primitive(
    "library",
    rebuild=lambda w, x, y: convolution_weight(x, y, w.shape[2:], w.attrs),
    grads=(
        lambda g, w, x, y: convolution_data(y, g, x.shape[2:], w.attrs),
        lambda g, w, x, y: convolution(x, g, w.attrs),
    ),
    decomposition=lambda y: decomposed(y),
)


def shapes_of(node: Value) -> tuple[Shape, Shape, Shape]:
    """Return the shapes of x, w and y, whichever of them `node` computes."""
    first, second = (value.shape for value in node.inputs)
    if node.op == "convolution":
        return first, second, node.shape
    if node.op == "convolution_data":
        return node.shape, second, first
    return first, node.shape, second


# Decompositions


def decomposed(node: Value) -> Value:
    """Return the same value as one product over views."""
    return _decomposed(node, *node.inputs)


def decomposed_channels_last(node: Value) -> Value:
    """Return a `convolution` from the transposed product, whose rows are the positions."""
    x, w = node.inputs
    columns, positions = _columns(x, w.shape[2:], node.attrs)
    product = matmul(swap_axes(columns, 1, 2), swap_axes(_filters(w, node.attrs.groups), 1, 2))
    by_filter = reshape(swap_axes(product, 1, 2), (w.shape[0], x.shape[0], *positions))
    return swap_axes(by_filter, 0, 1)


def decomposed_in_chunks(node: Value) -> Value:
    """Return the same value from a loop over the batch, for a device that must copy its windows."""
    (batch, channels, *_), (_, _, *kernel), (_, _, *positions) = shapes_of(node)
    sample = channels * math.prod(kernel) * math.prod(positions) * node.dtype.itemsize
    chunk = max(1, _MOST_WINDOW_BYTES // sample)
    if chunk >= batch:
        return decomposed(node)
    steps, sums = batch // chunk, node.op == "convolution_weight"
    batched, others = (node.inputs, ()) if sums else (node.inputs[:1], node.inputs[1:])
    chunks = [
        reshape(slices(value, [slice(steps * chunk)]), (steps, chunk, *value.shape[1:]))
        for value in batched
    ]
    rest = [slices(value, [slice(steps * chunk, None)]) for value in batched]
    last = _decomposed(node, *rest, *others)

    def add_chunk(totals: list[Value], parts: list[Value]) -> tuple[list[Value], list[Value]]:
        return [totals[0] + widen(_decomposed(node, *parts))], []

    if sums:
        (total,), _ = scan(add_chunk, [widen(constant(0, node.dtype, node.shape))], chunks)
        return cast(total + widen(last), node.dtype)
    _, (stacked,) = scan(lambda _, parts: ([], [_decomposed(node, *parts, *others)]), [], chunks)
    return concatenate([reshape(stacked, (steps * chunk, *node.shape[1:])), last], 0)


def _decomposed(like: Value, first: Value, second: Value) -> Value:
    how = like.attrs
    if like.op == "convolution":
        return _correlate(first, second, how)
    if like.op == "convolution_data":
        return _spread(first, second, like.shape[2:], how)
    return _weigh_windows(first, second, like.shape, how)


def _windows(x: Value, kernel: Shape, how: Sliding) -> Value:
    return window(pad(x, [(n, n) for n in how.pad]), kernel, how.stride, how.dilate)


def _columns(x: Value, kernel: Shape, how: Sliding) -> tuple[Value, Shape]:
    """Return the windows as (groups, channels * kernel, batch * positions), and the positions."""
    windows = _windows(x, kernel, how)
    positions = windows.shape[2 : x.ndim]
    columns = transpose(windows, (1, *range(x.ndim, windows.ndim), 0, *range(2, x.ndim)))
    depth = x.shape[1] // how.groups * math.prod(kernel)
    return reshape(columns, (how.groups, depth, x.shape[0] * math.prod(positions))), positions


def _rows(y: Value, groups: int) -> Value:
    """Return `y` as (groups, filters, batch * positions)."""
    batch, filters, *positions = y.shape
    return reshape(swap_axes(y, 0, 1), (groups, filters // groups, batch * math.prod(positions)))


def _filters(w: Value, groups: int) -> Value:
    """Return `w` as (groups, filters, channels * kernel)."""
    return reshape(w, (groups, w.shape[0] // groups, math.prod(w.shape[1:])))


def _correlate(x: Value, w: Value, how: Sliding) -> Value:
    filters, depth, *kernel = w.shape
    columns, positions = _columns(x, w.shape[2:], how)
    product = matmul(_filters(w, how.groups), columns)
    result = swap_axes(reshape(product, (filters, x.shape[0], *positions)), 0, 1)

    # At stride 1 the data's gradient is a convolution too, with no copy of each window to fold.
    rest = tuple((k - 1) * d - p for k, d, p in zip(kernel, how.dilate, how.pad))
    if max(how.stride) > 1 or min(rest) < 0 or max(kernel) == 1:
        return result

    def rule(grad: Value, result: Value, x: Value, w: Value) -> list[Value]:
        by_group = reshape(w, (how.groups, filters // how.groups, depth, math.prod(kernel)))
        turned = reshape(
            flip(swap_axes(by_group, 1, 2), 3), (x.shape[1], filters // how.groups, *kernel)
        )
        of_weight = _weigh_windows(x, grad, w.shape, how)
        return [_correlate(grad, turned, how._replace(pad=rest)), of_weight]

    return custom_gradient(result, [x, w], rule)


def _spread(y: Value, w: Value, space: Shape, how: Sliding) -> Value:
    (batch, _, *positions), (_, depth, *kernel) = y.shape, w.shape
    product = matmul(swap_axes(_filters(w, how.groups), 1, 2), _rows(y, how.groups))
    columns = reshape(product, (depth * how.groups, *kernel, batch, *positions))
    middle = len(kernel) + 1
    windows = transpose(columns, (middle, 0, *range(middle + 1, columns.ndim), *range(1, middle)))
    padded = fold(windows, tuple(n + 2 * p for n, p in zip(space, how.pad)), how.stride, how.dilate)
    inner = [slice(p, p + n) for n, p in zip(space, how.pad)]
    return slices(padded, [slice(None), slice(None), *inner])


def _weigh_windows(x: Value, y: Value, shape: Shape, how: Sliding) -> Value:
    rows = _rows(y, how.groups)
    return reshape(matmul(rows, swap_axes(_columns(x, shape[2:], how)[0], 1, 2)), shape)
