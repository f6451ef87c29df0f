"""The operator graph: what a trace records, under MXNet's names and attributes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.sizes import in_example, mapped
from minigluon.ops import precision
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.ops.roles import Role

MOST_OUTPUTS = 2**20  # Of one node, and of all the nodes in a file.

_BODIES = ("body", "cond", "func", "then_func", "else_func")  # Attributes that hold a graph.


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One operator call or, with no operator, one input of the graph."""

    name: str
    op: Operator | None = None
    arguments: Operands = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: Origin = Origin("input")  # noqa: RUF009 (a tuple)
    training: bool = False
    paused: bool = False  # Called under `autograd.pause()`, so it passes no gradient.
    policy: precision.Policy | None = dataclasses.field(
        default_factory=lambda: precision.current.policy
    )
    annotations: dict[str, str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    @property
    def inputs(self) -> dict[str, Output]:
        """The arguments that are not numbers."""
        return {key: x for key, x in self.arguments.items() if isinstance(x, Output)}

    @property
    def bodies(self) -> list[Subgraph]:
        """The functions that a loop or a branch holds. Each takes the node's last arguments."""
        return [self.attributes[key] for key in _BODIES if key in self.attributes]

    @property
    def detaches(self) -> bool:
        """Whether its results are cut off from all that came before."""
        return self.op is not None and self.op.detaches

    def role(self, key: str) -> Role:
        """Return the role of the input `key`."""
        assert self.op is not None
        return self.op.role(key, self.attributes)

    @property
    def count(self) -> int:
        """The number of outputs."""
        if self.op is None:
            return 1
        return self.op.output_count(self.attributes, len(self.arguments))

    @property
    def outputs(self) -> list[Output]:
        return [Output(self, position) for position in range(self.count)]


class Output(NamedTuple):
    node: Node
    position: int

    @property
    def name(self) -> str:
        node, position = self
        if node.op is None:
            return node.name
        suffix = node.op.output_suffix(node.attributes, len(node.arguments), position)
        return f"{node.name}_{suffix}"


Operands = dict[str, Output | float]  # An operator's array arguments, some of which take numbers.


@dataclasses.dataclass(eq=False, repr=False)
class Subgraph:
    """A loop's or a branch's nodes, as a function of `inputs`: parameters, then outer values."""

    inputs: list[Output]
    nodes: list[Node]
    outputs: list[Output]
    traced: dict[Output, Value] = dataclasses.field(default_factory=dict)  # For their types.


def ordered(heads: Iterable[Output], given: Iterable[Output] = ()) -> list[Node]:
    """Return the nodes that `heads` need beyond `given`, inputs first, in MXNet's order."""
    known = set(given)
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Output]]] = [(None, iter(heads))]
    while stack:
        node, waiting = stack[-1]
        following = next((x.node for x in waiting if x.node not in seen and x not in known), None)
        if following is not None:
            seen.add(following)
            stack.append((following, iter(following.inputs.values())))
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def place_on_tape(output: Output) -> Output:
    """Return what an array stood for before any writes under `pause`, which leave it its place."""
    while output.node.op is not None and output.node.op.name == "_overwritten":
        output = output.node.inputs["old"]
    return output


def auxiliary_names(nodes: Iterable[Node]) -> set[str]:
    """Return the names of the variables that operators among `nodes` keep their state in."""
    return {state.node.name for state in _states(nodes) if state.node.op is None}


def _states(nodes: Iterable[Node]) -> Iterator[Output]:
    for node in nodes:
        yield from (x for key, x in node.inputs.items() if node.role(key).is_state)
        for body in node.bodies:
            outer = outer_inputs(node, body)
            yield from (outer[state] for state in _states(body.nodes) if state in outer)


def outer_inputs(node: Node, body: Subgraph) -> dict[Output, Output]:
    """Return the argument of `node` that each input of its `body` comes from."""
    return dict(zip(reversed(body.inputs), reversed(node.inputs.values())))


def is_open_filler(node: Node) -> bool:
    """Tell whether `node` is `zeros` or the like, with a size left for its consumer to decide."""
    if node.op is None or not node.op.is_filler:
        return False
    return min(node.attributes["shape"], default=0) <= 0


def copied(nodes: Iterable[Node], replaced: Mapping[Output, Output]) -> dict[Output, Output]:
    """Copy `nodes` with some outputs `replaced`, and return what stands for each old output."""
    new = dict(replaced)
    for node in nodes:
        if Output(node, 0) not in new:
            arguments = node.arguments | {key: new[x] for key, x in node.inputs.items()}
            twin = dataclasses.replace(node, arguments=arguments, annotations={**node.annotations})
            new.update(zip(node.outputs, twin.outputs))
    return new


def listed(heads: Sequence[Output]) -> tuple[list[Any], list[tuple[int, int]]]:
    """Return a graph as flat lists, which `pickle` and `copy` can walk however deep it is."""
    numbers = {node: number for number, node in enumerate(ordered(heads))}
    rows = []
    for node in numbers:
        links = {key: (numbers[x.node], x.position) for key, x in node.inputs.items()}
        op = node.op and node.op.name
        rows.append((node.name, op, node.arguments | links, node.attributes, node.annotations))
    return rows, [(numbers[head.node], head.position) for head in heads]


def linked(rows: list[Any], heads: list[tuple[int, int]]) -> list[Output]:
    """Undo `listed`."""
    nodes: list[Node] = []
    for name, op, arguments, attributes, notes in rows:
        operands = {
            key: Output(nodes[x[0]], x[1]) if isinstance(x, tuple) else x
            for key, x in arguments.items()
        }
        nodes.append(Node(name, op and OPERATORS[op], operands, attributes, annotations=notes))
    return [Output(nodes[number], position) for number, position in heads]


def make_plain(nodes: Iterable[Node]) -> None:
    """Give new copies of nodes the current example's values in the place of any free numbers."""
    for node in nodes:
        node.arguments = mapped(in_example, node.arguments)
        node.attributes = mapped(in_example, node.attributes)
        for key in node.attributes.keys() & _BODIES:
            body = node.attributes[key]
            new = copied(body.nodes, {x: x for x in body.inputs})
            inner = [new[Output(old, 0)].node for old in body.nodes]
            make_plain(inner)
            node.attributes[key] = type(body)(body.inputs, inner, [new[x] for x in body.outputs])
