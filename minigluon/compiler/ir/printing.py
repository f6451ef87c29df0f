"""A graph as text. Inputs are x0, x1... and nodes v0, v1... A constant shows as its number."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minigluon.compiler.ir.value import Value, uniform_number

if TYPE_CHECKING:
    from minigluon.compiler.ir.graph import Graph


def text_of(graph: Graph, prefix: str = "", outer: dict[Value, str] | None = None) -> list[str]:
    """Return the lines of `graph`. A loop's name is the `prefix` of the names in its body."""
    names = {value: f"{prefix}x{i}" for i, value in enumerate(graph.inputs)}

    def spell(thing: object) -> str:
        if isinstance(thing, Value):
            return names.get(thing) or str(uniform_number(thing))
        return getattr(thing, "__name__", None) or repr(thing)

    parameters = ", ".join(f"{names[value]}: {value}" for value in graph.inputs)
    lines = [f"{'body' if prefix else 'graph'}({parameters}):"]
    nodes = [node for node in graph.nodes if uniform_number(node) is None]
    for number, node in enumerate(nodes):
        names[node] = f"{prefix}v{number}"
        arguments = list(map(spell, node.inputs))
        if hasattr(node.attrs, "_asdict"):
            arguments += [f"{name}={spell(x)}" for name, x in node.attrs._asdict().items()]
        elif node.attrs:
            arguments.append(str(node.attrs))
        kind = "" if node.kind == "call" else f": {node}"
        lines.append(f"    {names[node]}{kind} = {node.op}({', '.join(arguments)})")
        if node.op == "loop":
            lines += [" " * 8 + x for x in text_of(graph.body_of(node), f"{names[node]}.", names)]
    if outer is not None:
        outer.update(names)  # The loop's items name values of its body.
    return [*lines, f"    return {', '.join(map(spell, graph.outputs))}"]
