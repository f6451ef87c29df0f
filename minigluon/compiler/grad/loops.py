"""The gradient of a loop: another loop, which runs the other way (backpropagation through time).

    forward loop                    backward loop
    a carry                         a carry: the gradient of its next value
    a stacked output                a slice: that output's gradient
    a slice                         a stacked output: that slice's gradient
    a constant                      a carry, which adds up its gradient over the steps
    what a step's gradient needs    a slice of what the forward loop stacks for it

Here each step is `h = h * x`. `v0` is the forward loop, which now stacks each step's `h`. `v3` is
the backward one: it carries the gradient of `h`, and takes each step's `h` and `x` as slices.

>>> from minigluon.base import float64
>>> from minigluon.compiler.grad.backward import gradient_graph
>>> def product(h, xs):
...     return ir.scan(lambda h, x: ([h[0] * x[0]], []), [h], [xs])[0]
>>> print(gradient_graph(Graph.of(product, (2,), (5, 2), dtype=float64)))
graph(x0: float64[2], x1: float64[5, 2], x2: float64[2]):
    v0 = loop(x0, x1, length=5, carries=1, slices=1)
        body(v0.x0: float64[2], v0.x1: float64[2]):
            v0.v0: float64[2] = mul(v0.x0, v0.x1)
            return v0.v0, v0.x0
    v1: float64[2] = add(0.0, x2)
    v2: float64[5, 2] = item(v0, kind='stacked', value=v0.x0)
    v3 = loop(v1, v2, x1, length=5, carries=1, slices=2, reverse=True)
        body(v3.x0: float64[2], v3.x1: float64[2], v3.x2: float64[2]):
            v3.v0: float64[2] = mul(v3.x0, v3.x2)
            v3.v1: float64[2] = mul(v3.x0, v3.x1)
            return v3.v0, v3.v1
    v4: float64[2] = item(v3, kind='final', value=v3.x0)
    v5: float64[5, 2] = item(v3, kind='stacked', value=v3.v1)
    return v4, v5
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from minigluon.base import FLOATS, DType, Shape, computing_dtype, float32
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
    back = _BackwardLoop(node)
    outer = back.outer
    flowing = [i for i in loop.carries_behind(grads) if loop.carries[i].dtype in FLOATS]
    carries = [loop.carries[i] for i in flowing]
    slices = [value for value in loop.slices if outer[value] in active]
    constants = [value for value in loop.constants if outer[value] in active]

    # 1. The gradients that reach one step: those of its next carries, and of its outputs.
    carried = {carry: back.new_carry(*carry.type) for carry in carries}
    outputs = [loop.nexts[i] for i in flowing]
    heads = [_flushed(grad) for grad in carried.values()]
    for item, grad in grads.items():
        if item.attrs.kind == "final":
            back.starts[carried[item.attrs.value]] += grad
        else:
            outputs.append(item.attrs.value)
            heads.append(back.new_slice(grad))

    # 2. Differentiate that step. `step` maps each input of the body to its gradient, if not zero.
    wanted = [*carries, *slices, *constants]
    found = differentiate(Graph(loop.inputs, tuple(outputs)), heads, wanted)
    step = back.reading_saved({x: grad for x, grad in zip(wanted, found) if grad is not None})
    for carry, grad in carried.items():
        back.nexts[grad] = step[carry] if carry in step else ir.constant(0, grad.dtype, grad.shape)

    # 3. A constant's gradient is a sum over the steps. A sum of products is one larger product,
    # after the loop, unless the loop is there to spare the memory for all steps' operands.
    spares_memory = back.recomputes and loop.length > 1
    totals: dict[Value, Value] = {}
    products: list[Value] = []
    for value in constants:
        if value not in step:
            continue
        if product_in(step[value]) and not spares_memory:
            products.append(value)
        else:
            total = totals[value] = back.new_carry(value.shape, computing_dtype(value.dtype))
            back.nexts[total] = total + ir.widen(step[value])

    # 4. Run the steps, and collect the gradients.
    ran = back.node(outputs=tuple(step.values()))
    results = {carry: final(ran, grad) for carry, grad in carried.items()}
    for value in slices:
        if value in step:
            results[value] = stacked(ran, step[value])
    for value, total in totals.items():
        results[value] = ir.cast(final(ran, total), value.dtype)
    for value in products:
        results[value] = summed_product([step[value]], lambda x: _all_steps(ran, x))
    return [(outer[value], grad) for value, grad in results.items() if outer[value] in active]


class _BackwardLoop:
    """Collects the placeholders of the backward body, each with what it stands for."""

    def __init__(self, forward: Value) -> None:
        self._forward = forward
        self._loop: Loop = forward.attrs
        self.outer = dict(zip(self._loop.inputs, forward.inputs))  # Of the forward body's inputs.
        has_effects = any(call.effect for call in calls_in([forward]))
        self.recomputes = self._loop.recomputed and not has_effects
        self.starts: dict[Value, Value] = {}  # What each carry holds at first,
        self.nexts: dict[Value, Value] = {}  # and after a step.
        self._sequences: dict[Value, Value] = {}  # What each slice is one step of.

    def new_carry(self, shape: Shape, dtype: DType) -> Value:
        carry = ir.placeholder(shape, dtype)
        self.starts[carry] = ir.constant(0, dtype, shape)
        return carry

    def new_slice(self, sequence: Value) -> Value:
        one_step = ir.placeholder(sequence.shape[1:], sequence.dtype)
        self._sequences[one_step] = sequence
        return one_step

    def reading_saved(self, step: dict[Value, Value]) -> dict[Value, Value]:
        """Return `step`'s gradients, which read forward values from slices or compute them anew."""
        loop, grads = self._loop, list(step.values())
        saved = [] if self.recomputes else to_save(loop.body, grads, set())
        stand_ins = {value: self.new_slice(stacked(self._forward, value)) for value in saved}
        grads = Simplifier(rewrites=False)(substitute(grads, stand_ins))
        used = set(ancestors(grads))
        for value in loop.carries:
            if value in used:
                self._sequences[value] = stacked(self._forward, value)
        for value in loop.slices:
            if value in used:
                self._sequences[value] = self.outer[value]
        return dict(zip(step, grads))

    def node(self, outputs: tuple[Value, ...]) -> Value:
        """Return the finished loop. It has the forward one's constants, and its guard if any."""
        loop = self._loop
        backward = Loop(
            carries=tuple(self.starts),
            slices=tuple(self._sequences),
            constants=loop.constants,
            nexts=tuple(self.nexts[carry] for carry in self.starts),
            outputs=outputs,
            length=loop.length,
            reverse=not loop.reverse,
            guarded=loop.guarded,
        )
        shared = self._forward.inputs[len(loop.carries) + len(loop.slices) :]
        return backward.node([*self.starts.values(), *self._sequences.values(), *shared])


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
