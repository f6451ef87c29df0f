"""Batching: from a graph of one example to the graph of many, as `vmap` needs.

Each value that depends on the example gains a leading axis, by the rule of its primitive. The
others are shared. Here 5 products of one row with `x1` become one product of 5 rows:

>>> from minigluon.compiler.ir import Graph, matmul
>>> from minigluon.compiler.ir.simplify import simplify
>>> def rows_times(rows, weight):
...     row = placeholder((1, 1, 3), rows.dtype)
...     return batched([-matmul(row, weight)], {row: rows}, 5)
>>> print(simplify(Graph.of(rows_times, (5, 1, 1, 3), (1, 3, 2))))
graph(x0: float32[5, 1, 1, 3], x1: float32[1, 3, 2]):
    v0: float32[1, 5, 3] = reshape(x0)
    v1: float32[1, 5, 2] = matmul(v0, x1)
    v2: float32[5, 1, 1, 2] = reshape(v1)
    v3: float32[5, 1, 1, 2] = neg(v2)
    return v3

A primitive with no rule runs in a loop over the examples: a random draw, a host call, and
attention, whose routine takes its items one by one anyway.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from minigluon.base import int64
from minigluon.compiler.ir import convolution as conv
from minigluon.compiler.ir.composites import swap_axes, widen
from minigluon.compiler.ir.generators import iota
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.loop import Loop, final, scan, stacked
from minigluon.compiler.ir.markers import custom_gradient, gradient_inputs, joint_gradient
from minigluon.compiler.ir.primitives import argsort, cumsum, gather, reduce, scatter_add, top
from minigluon.compiler.ir.segments import scatter_max
from minigluon.compiler.ir.value import (
    Results,
    Value,
    broadcast_to,
    cast,
    number_of,
    originating,
    placeholder,
)
from minigluon.compiler.ir.views import place, reshape, strided_slice, transpose

_WHOLE = (0, 1)  # The new axis, in a region.


class _Batch(dict[Value, Value]):
    """The batched form of each value that depends on the example. Others are repeated on demand."""

    def __init__(self, values: Mapping[Value, Value], size: int) -> None:
        super().__init__(values)
        self.size = size

    def __missing__(self, shared: Value) -> Value:
        return broadcast_to(shared, self.shape_of(shared))

    def shape_of(self, value: Value) -> tuple[int, ...]:
        return (self.size, *value.shape)


def batched(values: Sequence[Value], batches: Mapping[Value, Value], size: int) -> list[Value]:
    """Return `values` for each of `size` examples, along a new axis 0.

    `batches` has, for each value that stands for one example, all of them along axis 0.
    """
    batch = _Batch(batches, size)
    nodes = ancestors(values, batches)
    results = collections.defaultdict(list)
    for node in nodes:
        if node.kind == "result":
            results[node.inputs[0]].append(node)
    for node in nodes:
        if not any(value in batch for value in node.inputs):
            continue
        with originating(node.origin):
            if node.kind == "call":
                call_rule = _CALL_RULES.get(node.op, _one_by_one)
                batch.update(zip(results[node], call_rule(node, results[node], batch)))
            elif rule := _RULES.get(node.op, _elementwise if node.kind == "pointwise" else None):
                batch[node] = rule(node, batch, *node.inputs)
            else:
                (batch[node],) = _one_by_one(node, [node], batch)
    return [batch[value] for value in values]


def has_rule(node: Value) -> bool:
    """Tell whether batching `node` needs no loop over the examples."""
    if node.kind == "call":
        return node.op in _CALL_RULES
    return node.op in _RULES or node.kind in ("pointwise", "result") or not node.inputs


def _one_by_one(node: Value, results: Sequence[Value], batch: _Batch) -> list[Value]:
    varying = list(dict.fromkeys(value for value in node.inputs if value in batch))

    def one(carries: list[Value], examples: list[Value]) -> tuple[list[Value], list[Value]]:
        own = dict(zip(varying, examples))
        new = node.on([own.get(value, value) for value in node.inputs])
        return [], [new if result is node else result.on([new]) for result in results]

    return scan(one, [], [batch[value] for value in varying])[1]


def _moved(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return transpose(x, order)


def _merged(x: Value, axis: int) -> Value:
    """Fold the examples of a batched value into what is `axis` for one of them."""
    size, *shape = x.shape
    shape[axis] *= size
    return reshape(_moved(x, 0, axis), shape)


def _parted(x: Value, axis: int, like: Value, batch: _Batch) -> Value:
    """Undo `_merged`, for a result whose examples have the shape of `like`."""
    return _moved(reshape(x, (*like.shape[:axis], batch.size, *like.shape[axis:])), axis, 0)


def _elementwise(y: Value, batch: _Batch, *inputs: Value) -> Value:
    """It also serves what takes any leading axes."""
    return y.on([batch[x] for x in inputs], batch.shape_of(y))


def _broadcast(y: Value, batch: _Batch, x: Value) -> Value:
    padded = (batch.size, *[1] * (y.ndim - x.ndim), *x.shape)
    return broadcast_to(reshape(batch[x], padded), batch.shape_of(y))


def _place(y: Value, batch: _Batch, fill: Value, *pieces: Value) -> Value:
    regions = [(_WHOLE, *region) for region in y.attrs.regions]
    return place([batch[x] for x in pieces], regions, batch.shape_of(y), number_of(fill).item())


def _overwrite(y: Value, batch: _Batch, *inputs: Value) -> Value:
    attrs = y.attrs._replace(region=(_WHOLE, *y.attrs.region), box=(batch.size, *y.attrs.box))
    return Value(y.op, [batch[x] for x in inputs], batch.shape_of(y), y.dtype, attrs)


def _gather(y: Value, batch: _Batch, data: Value, index: Value) -> Value:
    axis = y.attrs.axis
    if data in batch:
        return gather(batch[data], batch[index], axis + 1)
    return _parted(gather(data, _merged(batch[index], axis), axis), axis, y, batch)


def _matmul(y: Value, batch: _Batch, a: Value, b: Value) -> Value:
    if a in batch and b in batch and a.shape[2] == 1:  # An outer product can be fused.
        return cast(batch[a], y.dtype) * cast(batch[b], y.dtype)
    if b not in batch:
        axis, a = 1, _merged(batch[a], 1)
    elif a not in batch:
        axis, b = 2, _merged(batch[b], 2)
    else:
        axis, a, b = 0, _merged(batch[a], 0), _merged(batch[b], 0)
    return _parted(y.on([a, b], (*a.shape[:2], b.shape[2])), axis, y, batch)


def _convolution(y: Value, batch: _Batch, first: Value, second: Value) -> Value:
    """With shared filters the examples join the batch. Otherwise each gets groups of its own."""
    how, is_of_weight = y.attrs, y.op == "convolution_weight"
    if second not in batch and not is_of_weight:
        axis, operands = 0, (_merged(batch[first], 0), second)
    else:
        how = how._replace(groups=how.groups * batch.size)
        axis = 0 if is_of_weight else 1
        operands = _merged(batch[first], 1), _merged(batch[second], 1 if is_of_weight else 0)
    if y.op == "convolution":
        result = conv.convolution(*operands, how)
    elif is_of_weight:
        result = conv.convolution_weight(*operands, y.shape[2:], how)
    else:
        result = conv.convolution_data(*operands, y.shape[2:], how)
    return _parted(result, axis, y, batch)


# A hand-written gradient is for one example too, so its rule is batched when it is called.

_Backward = Callable[[list[Value], list[Value], list[Value]], Sequence[Value | None]]


def _batched_rule(rule: _Backward, varies: Sequence[bool], size: int) -> _Backward:
    def for_all(
        grads: list[Value], results: list[Value], inputs: list[Value]
    ) -> list[Value | None]:
        batches: dict[Value, Value] = {}

        def example(many: Value) -> Value:
            one = placeholder(many.shape[1:], many.dtype)
            batches[one] = many
            return one

        own = [example(x) if is_varying else x for x, is_varying in zip(inputs, varies)]
        parts = rule([*map(example, grads)], [*map(example, results)], own)
        found = iter(batched([part for part in parts if part is not None], batches, size))
        totals: list[Value | None] = []
        for x, part, is_varying in zip(inputs, parts, varies):
            total = None if part is None else next(found)
            if total is not None and not is_varying:  # What is shared gets the sum.
                total = reshape(cast(reduce("sum", widen(total), [0]), x.dtype), x.shape)
            totals.append(total)
        return totals

    return for_all


def _custom_gradient(y: Value, batch: _Batch, result: Value, *inputs: Value) -> Value:
    rule, along = y.attrs
    for_all = _batched_rule(
        lambda grads, results, own: rule(*grads, *results, *own),
        [x in batch for x in inputs],
        batch.size,
    )
    return custom_gradient(
        batch[result],
        [batch.get(x, x) for x in inputs],
        lambda grad, result, *own: for_all([grad], [result], list(own)),
        along + 1 if along is not None and all(x in batch for x in inputs) else None,
    )


def _joint_gradient(node: Value, results: Sequence[Value], batch: _Batch) -> list[Value]:
    assert isinstance(node, Results)
    rule, inputs = node.attrs.rule, gradient_inputs(node)
    for_all = _batched_rule(
        lambda grads, results, own: rule(grads, results, *own),
        [x in batch for x in inputs],
        batch.size,
    )
    new = joint_gradient(
        [batch[x] for x in node.inputs[: len(node.types)]],
        [batch.get(x, x) for x in inputs],
        lambda grads, results, *own: for_all(grads, results, list(own)),
    )
    return [new[result.attrs.position] for result in results]


def _loop(node: Value, items: Sequence[Value], batch: _Batch) -> list[Value]:
    """All examples take each step together, unless each decides by itself whether it runs."""
    loop: Loop = node.attrs
    if loop.guarded and node.inputs[-1] in batch:
        return _one_by_one(node, items, batch)
    own, operands = {}, list(node.inputs)
    for position, (inner, outer) in enumerate(zip(loop.inputs, node.inputs)):
        if outer in batch or inner in loop.carries:
            own[inner] = placeholder(batch.shape_of(inner), inner.dtype)
            is_sequence = inner in loop.slices
            operands[position] = swap_axes(batch[outer], 0, 1) if is_sequence else batch[outer]
    outputs = [item.attrs.value for item in items if item.attrs.kind == "stacked"]
    inside = batched([*loop.nexts, *outputs], own, batch.size)
    count = len(loop.nexts)
    new = dataclasses.replace(
        loop,
        carries=tuple(own[x] for x in loop.carries),
        slices=tuple(own.get(x, x) for x in loop.slices),
        constants=tuple(own.get(x, x) for x in loop.constants),
        nexts=tuple(inside[:count]),
        outputs=tuple(inside[count:]),
    ).node(operands)
    steps = dict(zip(outputs, inside[count:]))
    return [
        swap_axes(stacked(new, steps[item.attrs.value]), 0, 1)
        if item.attrs.kind == "stacked"
        else final(new, own[item.attrs.value])
        for item in items
    ]


def _scatter_max(y: Value, batch: _Batch, rows: Value, ids: Value) -> Value:
    """Each example gets segments of its own, after those of the one before."""
    (length, width), count = y.shape, batch.size * ids.size
    own_ids = cast(batch[ids], int64) + reshape(iota(batch.size, int64), (batch.size, 1)) * length
    all_rows = reshape(batch[rows], (count, width))
    maxima = scatter_max(all_rows, reshape(own_ids, (count,)), batch.size * length)
    return reshape(maxima, batch.shape_of(y))


def _shifted(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


# Each takes the node, the batch and the node's inputs. Pointwise primitives need no row.
_RULES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("stop_gradient", "zero_gradient", "loss", "window", "fold"), _elementwise),
    **dict.fromkeys(conv.CONVOLUTIONS, _convolution),
    "argsort": lambda y, batch, x: argsort(batch[x], y.attrs.axis + 1, y.attrs.descending),
    "broadcast": _broadcast,
    "cumsum": lambda y, batch, x: cumsum(batch[x], y.attrs.axis + 1),
    "custom_gradient": _custom_gradient,
    "gather": _gather,
    "matmul": _matmul,
    "overwrite": _overwrite,
    "place": _place,
    "reduce": lambda y, batch, x: reduce(y.attrs.how, batch[x], _shifted(y.attrs.axes)),
    "reshape": lambda y, batch, x: reshape(batch[x], batch.shape_of(y)),
    "scatter_add": lambda y, batch, x, index: scatter_add(
        batch[x], batch[index], y.attrs.axis + 1, y.shape[y.attrs.axis]
    ),
    "scatter_max": _scatter_max,
    "slice": lambda y, batch, x: strided_slice(
        batch[x], (_WHOLE, *y.attrs.region), batch.shape_of(y)
    ),
    "top": lambda y, batch, x: top(
        batch[x], y.attrs.axis + 1, y.shape[y.attrs.axis], y.attrs.descending
    ),
    "transpose": lambda y, batch, x: transpose(batch[x], [0, *_shifted(y.attrs.order)]),
}
# Each takes the node, those of its results that are used, and the batch.
_CALL_RULES = {"joint_gradient": _joint_gradient, "loop": _loop}
