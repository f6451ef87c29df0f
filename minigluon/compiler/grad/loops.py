"""The gradient of a loop: another loop, which runs the other way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from minigluon.base import FLOATS, computing_dtype, float32
from minigluon.compiler import ir
from minigluon.compiler.grad.products import product_in, summed_product
from minigluon.compiler.grad.saving import to_save
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors, substitute
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.ir.loop import Loop, final, stacked
from minigluon.compiler.ir.simplify import Simplifier

_LEAST_NORMAL = 2.0**-126

Differentiate = Callable[[Graph, Sequence[Value | None], Sequence[Value]], list[Value | None]]


def loop_gradients(
    node: Value, grads: Mapping[Value, Value], active: set[Value], differentiate: Differentiate
) -> list[tuple[Value, Value]]:
    """Return (input, gradient) pairs for a `loop` node, given those of some of its items."""
    loop: Loop = node.attrs
    outer = dict(zip(loop.inputs, node.inputs))
    flowing = [i for i in loop.carries_behind(grads) if loop.carries[i].dtype in FLOATS]
    carries = [loop.carries[i] for i in flowing]
    slices = [value for value in loop.slices if outer[value] in active]
    constants = [value for value in loop.constants if outer[value] in active]

    # One step backward: from the gradients of the next carries and of this step's outputs.
    starts = {carry: ir.constant(0, carry.dtype, carry.shape) for carry in carries}
    sequences: dict[Value, Value] = {}  # The backward body's slices, and what they come from.
    outputs = [loop.nexts[i] for i in flowing]
    heads = [ir.placeholder(*carry.type) for carry in carries]
    for item, grad in grads.items():
        kind, value = item.attrs
        if kind == "final":
            starts[value] = starts[value] + grad
        else:
            outputs.append(value)
            heads.append(ir.placeholder(*value.type))
            sequences[heads[-1]] = grad
    wanted = [*carries, *slices, *constants]
    given = [*map(_flushed, heads[: len(carries)]), *heads[len(carries) :]]
    found = dict(zip(wanted, differentiate(Graph(loop.inputs, tuple(outputs)), given, wanted)))
    step = {value: grad for value, grad in found.items() if grad is not None}

    forward = Graph(loop.inputs, (*loop.nexts, *loop.outputs))
    recomputed = loop.recomputed and not any(call.effect for call in calls_in(forward.nodes))
    saved = [] if recomputed else to_save(forward, list(step.values()), set())
    stand_ins = {value: ir.placeholder(*value.type) for value in saved}
    step = dict(zip(step, Simplifier(rewrites=False)(substitute(list(step.values()), stand_ins))))
    used = set(ancestors(step.values()))
    sequences |= {stand_in: stacked(node, value) for value, stand_in in stand_ins.items()}
    sequences |= {value: stacked(node, value) for value in loop.carries if value in used}
    sequences |= {value: outer[value] for value in loop.slices if value in used}

    # A constant's gradient is a sum over the steps. That of a product is one larger product,
    # unless the loop is there to save the memory that all steps' operands would take.
    products = {c: step[c] for c in constants if c in step and product_in(step[c])}
    if recomputed and loop.length > 1:
        products = {}
    summed = [c for c in constants if c in step and c not in products]
    totals = [ir.placeholder(c.shape, computing_dtype(c.dtype)) for c in summed]
    nexts = [step[c] if c in step else ir.constant(0, c.dtype, c.shape) for c in carries]
    backward = Loop(
        carries=(*heads[: len(carries)], *totals),
        slices=tuple(sequences),
        constants=loop.constants,
        nexts=(*nexts, *(total + ir.widen(step[c]) for c, total in zip(summed, totals))),
        outputs=tuple(step.values()),
        length=loop.length,
        reverse=not loop.reverse,
        guarded=loop.guarded,
    )
    zeros = [ir.constant(0, total.dtype, total.shape) for total in totals]
    rest = node.inputs[len(loop.carries) + len(loop.slices) :]
    back = backward.node([*starts.values(), *zeros, *sequences.values(), *rest])

    results = {carry: final(back, head) for carry, head in zip(carries, heads)}
    results |= {value: stacked(back, step[value]) for value in slices if value in step}
    results |= {c: ir.cast(final(back, total), c.dtype) for c, total in zip(summed, totals)}
    results |= {
        c: summed_product([grad], lambda x: _all_steps(back, x)) for c, grad in products.items()
    }
    return [(outer[value], grad) for value, grad in results.items() if outer[value] in active]


def _flushed(grad: Value) -> Value:
    """Return zero for a gradient that has turned denormal on its way back through the steps.

    Some processors take a hundred times as long over such numbers, in each step that is left.
    """
    if grad.dtype != float32:
        return grad
    flushed = ir.where(ir.apply("abs", grad) < _LEAST_NORMAL, 0, grad)
    return ir.custom_gradient(flushed, [grad], lambda head, result, grad: [head])


def _all_steps(back: Value, operands: list[Value]) -> Value:
    """Turn one step's (batch, k, n) into (batch, steps * k, n)."""
    steps = ir.swap_axes(stacked(back, *operands), 0, 1)
    return ir.reshape(steps, (steps.shape[0], steps.shape[1] * steps.shape[2], steps.shape[3]))
