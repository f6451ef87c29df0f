"""The NumPy back end: each primitive in turn. It defines what the generated kernels must give."""

from __future__ import annotations

import contextvars
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.compiler.backend.cpu.memory import OutOfMemoryError
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.loop import Item
from minigluon.compiler.ir.named import graph_of, is_named
from minigluon.compiler.ir.numerics import Array
from minigluon.compiler.ir.pointwise import POINTWISE, numpy_form
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.value import number_of
from minigluon.compiler.ir.views import placer
from minigluon.compiler.ir.writes import other_reads, write_into, writes_into


class _Silenced:
    def run(self, function: Callable[..., list[Any]], arrays: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return function(arrays)


# NumPy is not to warn of overflow and the like, since kernels do not. From NumPy 2 on it keeps
# that setting in the context, and entering a prepared one costs a tenth of an `errstate`.
quiet_context: Callable[[], _Silenced | contextvars.Context] = _Silenced
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    _quiet = contextvars.Context()
    _quiet.run(np.seterr, all="ignore")
    quiet_context = _quiet.copy


def out_of_memory(error: MemoryError) -> OutOfMemoryError:
    """Return our error for NumPy's."""
    return OutOfMemoryError(
        f"out of memory: {error}. Use smaller arrays, or drop those that are no longer needed."
    )


class Executable:
    """Runs `graph`. Its last outputs are written into the inputs that `updates` lists."""

    def __init__(self, graph: Graph, updates: Sequence[int]) -> None:
        self._updates, self.compute = updates, _straight_line(graph, updates)

    def __call__(self, arrays: Sequence[Array], into: Sequence[Array | None] = ()) -> list[Array]:
        try:
            results = quiet_context().run(self.compute, arrays)
        except MemoryError as error:
            raise out_of_memory(error) from None
        if into or self._updates:
            for position in self._updates[::-1]:
                arrays[position][...] = results.pop()
            for i, target in enumerate(into):
                if target is not None:
                    target[...] = results[i]
                    results[i] = target
        return results


def _in_place(graph: Graph, updates: Sequence[int]) -> set[Value]:
    """Return the writes into parts of the inputs at `updates` that need no copy of the whole."""
    found = set()
    for position, contents in zip(reversed(updates), reversed(graph.outputs)):
        for write in writes_into(graph.inputs[position], contents):
            if all(_is_done_before(reader, write) for _, reader in other_reads(graph, write)):
                found.add(write)
    return found


def _is_done_before(reader: Value | None, write: Value) -> bool:
    if reader is None or reader.kind == "call":  # A loop may return the very array that it got.
        return False
    return reader.serial < write.serial and _owns_memory(reader)


def _straight_line(
    graph: Graph, updates: Sequence[int]
) -> Callable[[Sequence[Array]], list[Array]]:
    """Return a Python function with a statement for each node.

    On small arrays, a loop over the nodes would cost as much as NumPy does. The text holds only
    numbered names.
    """
    operands = {node: _operands(node) for node in graph.nodes}
    last_use = {value: node for node in graph.nodes for value in operands[node]}
    returned, in_place = set(graph.outputs), _in_place(graph, updates)
    names = {value: f"v{i}" for i, value in enumerate((*graph.inputs, *graph.nodes))}
    scope: dict[str, Any] = {"dense": np.ascontiguousarray, "lone": np.asarray, "copy": np.array}
    lines = [f"[{', '.join(names[value] for value in graph.inputs)}] = arrays"]
    for node in graph.nodes:
        name = names[node]
        if node.op == "constant":
            scope[name] = number_of(node)
        elif node in last_use or node in returned:
            scope[f"make_{name}"] = _loop(node, graph) if node.op == "loop" else _function(node)
            if node in in_place:
                scope[f"make_{name}"] = functools.partial(write_into, node)
            lines.append(f"{name} = make_{name}({', '.join(names[x] for x in operands[node])})")
            spent = [x for x in dict.fromkeys(operands[node]) if last_use[x] is node]
            lines += [f"del {names[x]}" for x in spent if x.inputs and x not in returned]
    first = {output: i for i, output in reversed(list(enumerate(graph.outputs)))}
    results = []
    for i, output in enumerate(graph.outputs):
        if not _owns_memory(output) or first[output] != i or output in in_place:
            results.append(f"copy({names[output]}, order='C')")
        else:
            results.append(f"{'dense' if output.shape else 'lone'}({names[output]})")
    for i, position in enumerate(updates, len(results) - len(updates)):
        if in_place and writes_into(graph.inputs[position], graph.outputs[i]):
            results[i] = names[graph.outputs[i]]  # NumPy skips assigning an array to itself.
    lines = ["def compute(arrays):", *lines, f"return [{', '.join(results)}]"]
    exec(_compiled("\n    ".join(lines)), scope)
    return scope.pop("compute")


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> types.CodeType:
    return compile(source, "<minigluon graph>", "exec")


def _owns_memory(node: Value) -> bool:
    return node.kind not in ("input", "generator", "view") and node.op != "require"


def _operands(node: Value) -> Sequence[Value]:
    """Leave it to NumPy to broadcast where it will, which is quicker."""
    if node.op in POINTWISE and any(value.op != "broadcast" for value in node.inputs):
        return [value.inputs[0] if value.op == "broadcast" else value for value in node.inputs]
    return node.inputs


def _function(node: Value) -> Callable[..., object]:
    if node.op in POINTWISE or node.op == "cast":
        return numpy_form(node)  # It spares each run the choice by dtype.
    if is_named(node):
        run = Executable(simplify(graph_of(node)), ())
        return lambda *arrays: run(arrays)[0]
    if node.op == "place":
        return placer(node)
    meaning = PRIMITIVES[node.op].numpy
    assert meaning is not None, f"simplifying removes {node.op}"
    return functools.partial(meaning, node)


def _loop(node: Value, graph: Graph) -> Callable[..., dict[Item, Array]]:
    """Return the function that gives the contents of each of a loop's items."""
    loop, items = node.attrs, graph.users[node]
    step, kept = loop.body_for(items)
    body = Executable(simplify(step), ())

    def run(*arrays: Array) -> dict[Item, Array]:
        given = dict(zip(loop.inputs, arrays))
        stacks = {x.attrs: np.zeros(x.shape, x.dtype) for x in items if x.attrs.kind == "stacked"}
        carries = [arrays[position] for position in kept]
        is_skipped = loop.guarded and not arrays[-1]
        steps = range(0) if is_skipped else loop.steps
        for t in steps:
            slices = [given[value][t, ...] for value in loop.slices]
            results = body([*carries, *slices, *(given[value] for value in loop.constants)])
            carries = results[: len(kept)]
            for stack, result in zip(stacks.values(), results[len(kept) :]):
                stack[t] = result
        return stacks | {Item("final", loop.carries[i]): x for i, x in zip(kept, carries)}

    return run
