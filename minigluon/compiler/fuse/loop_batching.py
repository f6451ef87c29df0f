"""Running independent loops that have equal bodies as one batched loop.

A small step costs a GPU its launches, whatever its size. So the two directions of a recurrent layer
are stacked along a new axis, and share one product and one kernel in each step. The sequences of a
loop that runs the other way are flipped:

>>> def both_ways(h, xs, ys):
...     def step(h, x):
...         return [h[0] * x[0]], []
...     return [*ir.scan(step, [h], [xs])[0], *ir.scan(step, [h], [ys], reverse=True)[0]]
>>> before = Graph.of(both_ways, (3,), (40, 3), (40, 3))
>>> [node.inputs for node in before.nodes if node.op == "loop"]
[(float32[3], float32[40, 3]), (float32[3], float32[40, 3])]
>>> [node.inputs for node in with_loops_batched(before).nodes if node.op == "loop"]
[(float32[2, 3], float32[40, 2, 3])]

The pass runs after differentiation, on forward and backward graphs alike. Before it, a gradient
that reaches only one of the loops would pass through the others too.
"""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping, Sequence

from minigluon.compiler import ir
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.batching import batched, has_rule
from minigluon.compiler.ir.graph import substitute
from minigluon.compiler.ir.loop import Loop, final, stacked
from minigluon.compiler.ir.simplify import Simplifier, simplify
from minigluon.compiler.sizes import decided, equal, size_dict

# Stacking copies each operand and result, which must cost less than the launches that it saves.
_FEWEST_STEPS = 32
_MOST_STEP_BYTES = 4 << 20


class _Member:
    """A `loop` node, cut down to what its `items` need."""

    def __init__(self, node: Value, items: Sequence[Value]) -> None:
        self.node, loop = node, node.attrs
        self.items = sorted(items, key=lambda item: (item.attrs.kind, item.attrs.value.serial))
        step, kept = loop.body_for(self.items)
        step = simplify(step)
        used = {*step.outputs, *(x for each in step.nodes for x in each.inputs)}
        self.loop = Loop(
            carries=tuple(loop.carries[i] for i in kept),
            slices=tuple(x for x in loop.slices if x in used),
            constants=tuple(x for x in loop.constants if x in used),
            nexts=step.outputs[: len(kept)],
            outputs=step.outputs[len(kept) :],
            length=loop.length,
            reverse=loop.reverse,
        )
        self.operands = [node.inputs[loop.inputs.index(x)] for x in self.loop.inputs]
        finals = [item.attrs.value for item in self.items if item.attrs.kind == "final"]
        self.finals = tuple(map(self.loop.carries.index, finals))

    def can_join(self) -> bool:
        """A check cannot: its error names the operator of one loop."""
        loop = self.loop
        moved = (*loop.carries, *loop.slices, *loop.outputs)
        step_bytes = sum(x.size * x.dtype.itemsize for x in moved)
        return (
            bool(loop.carries)  # Other loops are there to bound memory.
            and all(map(_can_batch, loop.body.nodes))
            and decided(_pays, loop.length, step_bytes)
        )


def _can_batch(node: Value) -> bool:
    return has_rule(node) and node.op not in ("require", "loop")


def _pays(steps: int, step_bytes: int) -> bool:
    return steps >= _FEWEST_STEPS and step_bytes <= _MOST_STEP_BYTES


def with_loops_batched(graph: Graph) -> Graph:
    """Return a graph with one loop for each family of independent, equal ones."""
    loops = [node for node in graph.nodes if node.op == "loop" and not node.attrs.guarded]
    if len(loops) < 2:
        return graph
    # Loops with equally many loops before them cannot need each other.
    depth = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        depth[node] = max((depth[x] for x in node.inputs), default=0)
        if node.op == "loop":
            depth[node] += 1
    members = [_Member(node, graph.users[node]) for node in loops]
    families = _families([member for member in members if member.can_join()], depth)
    if not families:
        return graph

    family_of = {member.node: family for family in families for member in family}
    new = {value: value for value in graph.inputs}
    # In this order, the operands of a whole family are made before its first loop.
    for node in sorted(graph.nodes, key=lambda node: depth[node]):
        if node in family_of:
            if family_of[node][0].node is node:
                with ir.originating(node.origin):
                    new |= _run_together(family_of[node], new)
        elif node not in new:
            new[node] = node.on([new[x] for x in node.inputs])
    return Graph(graph.inputs, tuple(new[output] for output in graph.outputs))


def _families(members: list[_Member], depth: dict[Value, int]) -> list[list[_Member]]:
    """Group the loops. On the same placeholders, equal bodies are common subexpressions."""
    merged = Simplifier(rewrites=False)
    placeholders: MutableMapping[Hashable, Value] = size_dict()
    families: MutableMapping[Hashable, list[_Member]] = size_dict()
    for member in members:
        loop = member.loop
        shared = {
            x: placeholders.setdefault((position, x.type), ir.placeholder(*x.type))
            for position, x in enumerate(loop.inputs)
        }
        body = tuple(merged(substitute(loop.body.outputs, shared)))
        signature = len(loop.carries), len(loop.slices), tuple(shared.values()), member.finals
        families.setdefault((depth[member.node], loop.length, signature, body), []).append(member)
    return [family for family in families.values() if len(family) > 1]


def _run_together(family: list[_Member], new: dict[Value, Value]) -> dict[Value, Value]:
    """Return what stands for each item of the family: its part of the first loop's, batched."""
    loop = family[0].loop
    flips = [member.loop.reverse != loop.reverse for member in family]
    operands, stacks = [], {}
    for position, inner in enumerate(loop.inputs):
        parts = [new[member.operands[position]] for member in family]
        turned = flips if inner in loop.slices else [False] * len(family)
        if len(set(parts)) == 1 and not any(turned):
            operands.append(parts[0])
        else:
            operands.append(ir.placeholder(*parts[0].type))
            stacks[operands[-1]] = _stack(parts, turned)
    node = loop.node(operands)
    results = [final(node, loop.carries[i]) for i in family[0].finals]
    results += [stacked(node, output) for output in loop.outputs]
    wholes = batched(results, stacks, len(family))

    items = {}
    for index, (member, is_flipped) in enumerate(zip(family, flips)):
        for item, whole in zip(member.items, wholes, strict=True):
            part = ir.reshape(ir.slices(whole, [slice(index, index + 1)]), item.shape)
            items[item] = ir.flip(part, 0) if is_flipped and item.attrs.kind == "stacked" else part
    return items


def _stack(parts: list[Value], flips: list[bool]) -> Value:
    """Join values along a new axis 0, with some flipped. What is broadcast stays so."""
    shape, compact = parts[0].shape, list(map(_unbroadcast, parts))
    if all(equal(x.shape, compact[0].shape) for x in compact):
        parts = compact
    rows = [ir.flip(x, 0) if is_flipped else x for x, is_flipped in zip(parts, flips)]
    joined = ir.concatenate([ir.reshape(x, (1, *x.shape)) for x in rows], 0)
    return ir.broadcast_to(joined, (len(parts), *shape))


def _unbroadcast(value: Value) -> Value:
    """Return what `value` repeats, with as many axes."""
    if value.op != "broadcast":
        return value
    (source,) = value.inputs
    return ir.reshape(source, (*[1] * (value.ndim - source.ndim), *source.shape))
