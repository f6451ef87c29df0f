"""Calling a function on each example of a batch: in a loop or, in a trace, once for all.

There the function is traced between two operators (`ops.mapping`). The first gives stand-ins for
one example. The second batches the primitives that were computed from those. In between, the trace
goes on as ever, so the function may take gradients, or map another function in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.sizes import distinct
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.tracing.active import open_trace, traced_tape
from minigluon.core.tracing.nesting import Structure, flatten, unflatten
from minigluon.ops.attributes import axis_of

Axes = int | None | tuple[int | None, ...]
_OnExample = Callable[[Sequence[Array]], tuple[list[Array], Structure]]


def mapped(
    function: Callable[..., Any], in_axes: Axes, out_axes: int, /, *args: Any, **kwargs: Any
) -> Any:
    """See `autograd.vmap`."""
    given = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
    if len(given) != len(args):
        raise MXNetError(f"vmap: in_axes has {len(given)} entries, for {len(args)} arguments")
    arrays: list[Array] = []
    axes: list[int] = []
    nests: dict[int, Structure] = {}
    for position, (argument, axis) in enumerate(zip(args, given)):
        if axis is not None:
            nests[position] = flatten(argument, arrays)
            axes += [axis_of(x._peek(), axis, "vmap: in_axes") for x in arrays[len(axes) :]]
    if len(distinct(x._peek().shape[axis] for x, axis in zip(arrays, axes))) != 1:
        got = ", ".join(f"axis {axis} of {x._peek()}" for x, axis in zip(arrays, axes))
        raise MXNetError(f"vmap: needs arrays with one size along in_axes, got {got or 'none'}")
    if not arrays[0]._peek().shape[axes[0]]:
        raise MXNetError(f"vmap: needs at least one example, got {arrays[0]._peek()}")

    def on_example(example: Sequence[Array]) -> tuple[list[Array], Structure]:
        parts, results = iter(example), list[Array]()
        own = [unflatten(nests[at], parts) if at in nests else x for at, x in enumerate(args)]
        nest = flatten(function(*own, **kwargs), results)
        if not results:
            raise MXNetError("vmap: the function must return arrays")
        return results, nest

    run = _in_a_loop if traced_tape() is None else _all_at_once
    stacked, nest = run(on_example, arrays, axes, out_axes)
    return unflatten(nest, iter(stacked))


def _in_a_loop(
    on_example: _OnExample, arrays: list[Array], axes: list[int], out_axis: int
) -> tuple[list[Array], Structure]:
    rows, nests = [], []
    for index in range(arrays[0].shape[axes[0]]):
        example = [x[(*[slice(None)] * axis, index)] for x, axis in zip(arrays, axes)]
        results, nest = on_example(example)
        rows.append([x.as_nd_ndarray() for x in results])
        nests.append(nest)
    if nests.count(nests[0]) < len(nests):
        raise MXNetError("vmap: the function must return the same nesting for each example")
    for x in rows[0]:
        axis_of(x._peek(), out_axis, "vmap: out_axes", extra=1)
    return [invoke("stack", *column, axis=out_axis) for column in zip(*rows)], nests[0]


def _all_at_once(
    on_example: _OnExample, arrays: list[Array], axes: list[int], out_axis: int
) -> tuple[list[Array], Structure]:
    trace = open_trace()
    assert trace.observer is not None
    ranks = [x.ndim for x in arrays]
    stand_ins = invoke("np._examples", *arrays, axes=axes)
    updated = _updated_states()
    trace.open_maps.append(stand_ins[0]._output.node)
    try:
        example = []
        for x, array, rank in zip(stand_ins, arrays, ranks):
            example.append(x.reshape(1) if rank == 1 and not array._numpy else x)
        with trace.observer.without_writes():
            results, nest = on_example(example)
    except Exception:
        trace.observer.obstacle = trace.observer.obstacle or "it catches an error from a vmap"
        raise
    finally:
        trace.open_maps.pop()
    if _updated_states() != updated:
        trace.refuse("a function under vmap updates a state, as BatchNorm does in training")
    options = {"results": len(results), "axis": out_axis}
    return invoke("np._for_all_examples", *results, *stand_ins, **options), nest


def _updated_states() -> list[Any]:
    """Return the call that last updated each state. Unlike values, calls outlast a replay."""
    return [value.origin for value in open_trace().expansion.scope.updates.values()]
