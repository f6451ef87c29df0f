"""Reading off an operator graph which inputs the tape would find behind each result."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

from minigluon.core.heads import Dependencies
from minigluon.core.tracing.graph import Node, Output, Subgraph, ordered, outer_inputs


class _Behind(dict[Output | Node, int]):
    """The inputs behind each output. A node stands for all of its outputs."""

    def __missing__(self, output: Output) -> int:
        return self.get(output.node, 0)


def dependencies_of(
    inputs: Sequence[Output], results: Sequence[Output], skippable: Sequence[Hashable]
) -> Dependencies | None:
    """See `core.heads`. None stands for one result that has all the inputs behind it.

    If there are `skippable` bodies, such as branches, a further result tells how often each ran.
    """
    nodes = [node for node in ordered(results) if node.op is not None]
    given = {x: 1 << position for position, x in enumerate(inputs)}
    behind = inputs_behind(nodes, given, skipped=())
    if not skippable and [behind[result] for result in results] == [(1 << len(inputs)) - 1]:
        return None
    needed_by: dict[Node, int] = collections.defaultdict(int)
    used_by: dict[Output, int] = collections.defaultdict(int)
    for position, result in enumerate(results):
        needed_by[result.node] |= 1 << position
        used_by[result] |= 1 << position  # An array that is returned twice feeds its other place.
    calls = []
    for node in reversed(nodes):
        for argument in recorded_arguments(node):
            needed_by[argument.node] |= needed_by[node]
            used_by[argument] |= needed_by[node]
        if needed_by[node].bit_count() > 1:
            calls.append((behind[node], needed_by[node]))
    at_most = [behind[result] for result in results]
    feeds = [used_by[result] & ~(1 << position) for position, result in enumerate(results)]
    if not skippable:
        return Dependencies(at_most, calls, feeds)

    @functools.lru_cache(maxsize=64)
    def behind_after(ran: tuple[bool, ...]) -> list[int]:
        skipped = {body for body, has_run in zip(skippable, ran) if not has_run}
        found = inputs_behind(nodes, given, skipped)
        return [found[result] for result in results]

    return Dependencies([*at_most, 0], calls, [*feeds, 0], behind_after)


def recorded_arguments(node: Node) -> list[Output]:
    """Return the arguments that the tape would find behind the results of `node`."""
    return [] if node.paused or node.detaches else list(node.inputs.values())


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def inputs_behind(
    nodes: Iterable[Node], given: Mapping[Output, int], skipped: Container[Hashable]
) -> _Behind:
    """Return, for each output, the union of the bits that are `given` to those behind it."""
    behind = _Behind(given.items())
    for node in nodes:
        behind[node] = _union(behind[x] for x in recorded_arguments(node))
        if node.bodies and not node.paused:
            for position, inputs in enumerate(_through_control_flow(node, behind, skipped)):
                behind[Output(node, position)] = inputs
    return behind


def _through_control_flow(node: Node, behind: _Behind, skipped: Container[Hashable]) -> list[int]:
    """Unless `skipped`, a branch counts as taken, and a loop as making any number of steps."""
    assert node.op is not None
    if node.op.name == "_cond":
        then, otherwise = (_through_body(node, body, behind, skipped) for body in node.bodies)
        return [a | b for a, b in zip(then, otherwise)]
    return _through_body(node, node.bodies[-1], behind, skipped)


def _through_body(
    node: Node, body: Subgraph, behind: _Behind, skipped: Container[Hashable]
) -> list[int]:
    given = {inner: behind[outer] for inner, outer in outer_inputs(node, body).items()}
    first, count = node.attributes.get("data", 0), node.attributes.get("states", 0)
    states = body.inputs[first : first + count]
    if body in skipped:
        return [0] * (len(body.outputs) - count) + [given[state] for state in states]
    while True:
        inside = inputs_behind(body.nodes, given, skipped)
        results = [inside[output] for output in body.outputs]
        following = results[len(results) - count :]
        carried = {state: given[state] | new for state, new in zip(states, following)}
        if all(given[state] == carried[state] for state in states):
            return results[: len(results) - count] + [given[state] for state in states]
        given.update(carried)
