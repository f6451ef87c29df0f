"""Slices at an array offset, such as `x[i : i + 4]`, in a call where they run past the end.

Python cuts such a slice short. A program has one length for it, so it raises `CutShort`, and that
call runs imperatively instead. This is right only if the program has changed nothing by then. So
if it writes arrays or draws numbers, a small program ahead of it checks the offsets.
"""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.base import MXNetIndexError
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.runtime.program import Program
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram
from minigluon.ops.subscript import CutShort


class OffsetCheck:
    """It checks the `offsets` of a program, which need only its inputs at `positions`."""

    def __init__(self, program: ArrayProgram, offsets: Sequence[Value]) -> None:
        needed, inputs = set(ancestors(offsets)), program.graph.inputs
        self._positions = [at for at, value in enumerate(inputs) if value in needed]
        graph = Graph(tuple(inputs[at] for at in self._positions), tuple(offsets))
        self._general = self._latest = Program(graph, program.ctx)

    def run(self, program: ArrayProgram, inputs: Sequence[NDArray]) -> None:
        """Raise `CutShort` if `program` would, at its sizes."""
        check = self._latest
        if program.sizes is not None and check.sizes is not program.sizes:
            check = self._latest = self._general.at(program.sizes)
        check.run([inputs[at]._data for at in self._positions])


def check_for(program: ArrayProgram) -> OffsetCheck | None:
    """Return what must run ahead of `program`, if anything. A GPU would have to wait for it."""
    offsets = list(filter(_is_offset, program.graph.nodes))
    if not offsets or not _has_effects(program) or not program.ctx.device.is_host:
        return None
    key = program.graph.inputs[-1] if program.draws else None
    early = []
    for offset in offsets:
        behind = ancestors([offset])
        if key not in behind and not calls_in(behind):
            early.append(offset)
    return OffsetCheck(program, early) if early else None


def too_late(program: ArrayProgram, error: CutShort) -> MXNetIndexError | None:
    """Return the error for the user, if `program` may have changed something before it raised."""
    if program.ctx.device.is_host and not _has_effects(program):
        return None
    return MXNetIndexError(*error.args)


def _is_offset(node: Value) -> bool:
    return node.op == "require" and node.attrs.error is CutShort


def _has_effects(program: ArrayProgram) -> bool:
    calls = calls_in(program.graph.nodes)
    return bool(program.updates or program.draws or any(call.effect for call in calls))
