"""Tracing code that reads shapes into a graph that holds at other sizes, for a file.

A file has no guards. So an axis stays free only if the code never asks about it, and operators can
take what it computes from it (see `size_operators`). Other axes are pinned, and it is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minigluon.compiler.ir import Type
from minigluon.compiler.ir.value import current_origin
from minigluon.compiler.sizes import Example, Formula, Space, is_free, symbol, symbols_behind
from minigluon.compiler.sizes.polynomials import Polynomial
from minigluon.core.tracing.graph import Node, Output
from minigluon.core.tracing.size_operators import NoForm, Rewriter, formulas_of
from minigluon.core.tracing.trace import Trace
from minigluon.ops.scalars import dtype_beside
from minigluon.ops.subscript import Span, spell_out

Axis = tuple[int, int]  # The position of an input, and one of its axes.

_SLICES = ("_subscript", "np._subscript", "slice", "slice_axis")
_HUGE = 1 << 30  # A limit that is higher than this is the machine's, and not the code's.


class _Forgetful(dict[Hashable, bool]):
    """Keeps only the latest answer, so that each comparison leaves its guard."""

    def __contains__(self, key: object) -> bool:
        self.clear()
        return False


class _FactsOfTheCode(dict[int, object]):
    def __setitem__(self, serial: int, value: object) -> None:
        if current_origin() is None:
            super().__setitem__(serial, value)


class _Questions(Example):
    """It keeps only the guards that matter to a file. Operators check their own sizes there."""

    def __init__(self, space: Space, values: tuple[int, ...]) -> None:
        super().__init__(space, values)
        self.answers, self.facts = _Forgetful(), _FactsOfTheCode()

    def note_sign(self, terms: Polynomial, relation: str) -> None:
        if current_origin() is None:
            super().note_sign(terms, relation)

    def asked_about(self) -> list[Formula]:
        """Return what the code has compared, other than to see that it is not empty."""
        asked: list[Polynomial] = []
        for terms, allowed in self.ranges.items():
            is_size = self.space.limits(terms)[0] > 0
            excludes = any(number > 0 or not is_size for number in allowed.excluded)
            if allowed.low > (1 if is_size else -_HUGE) or allowed.high < _HUGE or excludes:
                asked.append(terms)
        choices = [self.space.formulas[serial] for serial in self.facts]
        choices = [choice for choice in choices if choice.function is not dtype_beside]
        return choices + [
            self.space.formulas[x] for p in asked for factors, _ in p for x in factors
        ]


def _cut_short(node: Node, trace: Trace) -> list[Any]:
    """Return the free sizes that a slice such as `[:10]` or `[-10:]` cuts only if they are long.

    Its result has one formula on each side of that bound, and the code may have read it.
    """
    if node.op is None or node.op.name not in _SLICES:
        return []
    shape = trace.expansion.values[next(iter(node.inputs.values()))].shape
    given, spans = node.attributes, list[tuple[Any, Any]]()
    if node.op.name == "slice_axis":
        shape, spans = (shape[given["axis"]],), [(given["begin"], given["end"])]
    elif node.op.name == "slice":
        spans = list(zip(given["begin"], given["end"]))
    else:
        items = [item for item in spell_out(given["key"], shape) if item is not None]
        spans = [item[:2] if isinstance(item, Span) else (None, None) for item in items]
    return [size for size, span in zip(shape, spans) if is_free(size) and _limits_length(*span)]


def _limits_length(start: Any, stop: Any) -> bool:
    return (type(start) is int and start < -1) or (type(stop) is int and stop > 1)


def with_free_sizes(
    types: Sequence[Type], trace_with: Callable[[list[Type]], Trace | None]
) -> Trace | None:
    """Return a trace whose calls hold no sizes of its `free_axes`, or None if no axis is free."""
    free = [(at, axis) for at, x in enumerate(types) for axis, n in enumerate(x.shape) if n > 1]
    while free:
        values = tuple(types[at].shape[axis] for at, axis in free)
        with (example := _Questions(Space(len(free)), values)):
            shapes = [list(kind.shape) for kind in types]
            for number, (at, axis) in enumerate(free):
                shapes[at][axis] = symbol(number)
            try:
                trace = trace_with([Type(tuple(x), kind.dtype) for x, kind in zip(shapes, types)])
            except Exception:  # The plain trace has worked, so the code needs real integers.
                return None
            assert trace is not None
            pinned = {*example.escaped, *symbols_behind(example.asked_about())}
            pinned |= symbols_behind(_rewrite(trace, free))
        if not pinned:
            trace.expand_for(types)
            trace.free_axes = free
            return trace
        free = [axis for number, axis in enumerate(free) if number not in pinned]
    return None


def _rewrite(trace: Trace, free: list[Axis]) -> list[Formula]:
    """Take the formulas out of a trace's calls. Return those that a file cannot follow."""
    inputs = trace.argument_nodes
    rewriter, lost = Rewriter(trace, [(Output(inputs[at], 0), axis) for at, axis in free]), []
    for node in trace.nodes:
        lost += _cut_short(node, trace)
        formulas, count = formulas_of(node), len(rewriter.nodes)
        try:
            rewriter.rewrite(node)
        except NoForm:
            lost += formulas
            del rewriter.nodes[count:]
    trace.nodes = rewriter.nodes
    return lost
