"""The two operators between which a function is traced on one example: see `autograd.vmap`."""

from __future__ import annotations

from operator import itemgetter

from minigluon.base import int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.batching import batched
from minigluon.ops.attributes import axis_of
from minigluon.ops.registry import operator
from minigluon.ops.scope import OpenMap, Scope


@operator("np._examples", amp="never", outputs=itemgetter("num_inputs"))
def examples(*arrays: Value, axes: tuple[int, ...], scope: Scope) -> list[Value]:
    """Return a stand-in for one example of each array. Random draws get a key of their own."""
    batches = {}
    for array, axis in zip(arrays, axes):
        others = [each for each in range(array.ndim) if each != axis]
        batch = ir.transpose(array, [axis, *others])
        batches[ir.placeholder(batch.shape[1:], batch.dtype)] = batch
    scope.open_maps.append(OpenMap(batches, scope.key, scope.draws, scope.runs))
    scope.key, scope.draws, scope.runs = ir.placeholder((2,), int64), 0, {}
    return list(batches)


@operator("np._for_all_examples", amp="never", outputs=itemgetter("results"))
def for_all_examples(*arrays: Value, results: int, axis: int, scope: Scope) -> list[Value]:
    """Return the first arrays for each of the latest `examples`, along a new `axis`.

    The other arrays are those examples. Each draws what it would in a loop over them.
    """
    key, draws, runs = scope.key, scope.draws, scope.runs
    batches, scope.key, scope.draws, scope.runs = scope.open_maps.pop()
    size = next(iter(batches.values())).shape[0]
    if draws:
        (batches[key],) = scope.keys_for_steps(size, draws)
    found = batched([*arrays[:results], *runs.values()], batches, size)
    for body, counts in zip(runs, found[results:]):
        scope.runs[body] = ir.reshape(ir.reduce("sum", counts, [0]), (1,))
    moved = []
    for batch in found[:results]:
        order = list(range(1, batch.ndim))
        order.insert(axis_of(batch, axis, "out_axes"), 0)
        moved.append(ir.transpose(batch, order))
    return moved
