"""The operator graph behind a recorded array."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.ir import Type
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import OperatorCall, TracedCall
from minigluon.core.recording import ProgramCall
from minigluon.core.tape import Entry, Source, source_of
from minigluon.core.tracing.graph import Node, Output, copied, make_plain, ordered
from minigluon.symbol.symbol import Symbol


def recorded_symbol(array: NDArray) -> Symbol:
    head = source_of(array) if isinstance(array, NDArray) else None
    if head is None:
        raise MXNetError("get_symbol: x must be an NDArray that was recorded, before its backward")
    pending, entries = [head], set()
    while pending:
        if (entry := pending.pop().entry) is not None and entry not in entries:
            entries.add(entry)
            pending += filter(None, entry.parents)
    results: dict[Entry, list[Output]] = {}
    variables: dict[int, Output] = {}

    def output_for(source: Source | None, data: Any) -> Output:
        if source is not None and source.entry is not None:
            return results[source.entry][source.index]
        name = f"{'null' if source is None else 'var'}{len(variables)}"
        return variables.setdefault(id(source or data), Output(Node(name), 0))

    for entry in sorted(entries, key=lambda entry: entry.serial):
        made_from = entry.program.made_from if isinstance(entry, ProgramCall) else None
        if made_from is None or not entry.kept:
            raise MXNetError(
                "get_symbol: the recording holds a step that no graph can, such as an "
                "autograd.Function, a move between contexts, or one without any gradient"
            )
        inputs = [
            np.asarray(data).item()
            if source is None and not data.shape
            else output_for(source, data)
            for source, data in zip(entry.parents, entry.kept)
        ]
        assert isinstance(entry, ProgramCall)
        with entry.program.sizes or contextlib.nullcontext():
            results[entry] = _repeated(made_from, inputs, f"node_{len(results)}")
    return Symbol(output_for(head, None))


def _repeated(made_from: OperatorCall | TracedCall, inputs: list[Any], name: str) -> list[Output]:
    """Return the outputs of an operator call, or of a copy of a block's trace, for `inputs`."""
    if isinstance(made_from, OperatorCall):
        op, kinds, attributes = made_from
        given = iter(inputs)
        arguments = {key: next(given) if isinstance(x, Type) else x for key, x in kinds.items()}
        rates = {key: arguments.pop(key) for key in op.rates if key in arguments}
        return Node(name, op, arguments, attributes | rates).outputs
    starts, ends = made_from
    copies = copied(ordered(ends), dict(zip(starts, inputs)))
    make_plain(dict.fromkeys(x.node for old, x in copies.items() if old not in starts))
    return [copies[end] for end in ends]
