"""The backward walk over the tape."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from minigluon.backend import storage
from minigluon.base import MXNetError
from minigluon.ndarray.modes import modes
from minigluon.ndarray.tape import Entry, Source, before_write

if TYPE_CHECKING:
    from minigluon.ndarray.ndarray import NDArray


def walk(
    heads: Sequence[NDArray],
    head_grads: Sequence[NDArray | None],
    retain_graph: bool,
    train_mode: bool,
    create_graph: bool = False,
    variables: Sequence[Source] | None = None,
) -> list[NDArray | None]:
    """Pass gradients back from `heads`, into `.grad`; or return those of `variables` instead."""
    before = modes.recording, modes.training
    modes.recording, modes.training = create_graph, train_mode
    try:
        sources = [_source_of_head(head, grad) for head, grad in zip(heads, head_grads)]
        entries, uses = _reach(sources)
        if variables is not None:
            _check_reached(variables, entries, uses)
        totals = _Totals()
        for source, head, grad in zip(sources, heads, head_grads):
            totals.add(source, _ones_like(head) if grad is None else grad)
        direct = _written_directly(uses, head_grads) if variables is None else set()
        wanted = {source.entry for source in variables or ()}
        for entry in entries:
            grads = (totals.results.get if entry in wanted else totals.results.pop)(entry, None)
            if grads is not None:
                parents = entry.parents
                into = {i: p.grad for i, p in enumerate(parents) if p is not None and p in direct}
                for position, grad in entry.backward(grads, into, create_graph).items():
                    totals.add(parents[position], grad)
            if not retain_graph:
                entry.release()
        if variables is not None:
            return [totals.of(source) for source in variables]
        _deliver(uses, totals.leaves)
        return []
    finally:
        modes.recording, modes.training = before


class _Totals:
    """The gradients so far, of entries' results and of attached arrays."""

    def __init__(self) -> None:
        self.results: dict[Entry, list[NDArray | None]] = {}
        self.leaves: dict[Source, NDArray] = {}

    def of(self, source: Source) -> NDArray | None:
        if source.entry is None:
            return self.leaves.get(source)
        return self.results[source.entry][source.index] if source.entry in self.results else None

    def add(self, source: Source | None, grad: NDArray) -> None:
        if source is None or not source.differentiable:
            return
        so_far = self.of(source)
        total = grad if so_far is None else so_far + grad
        if source.entry is None:
            self.leaves[source] = total
        else:
            self.results.setdefault(source.entry, [None] * source.entry.results)[source.index] = (
                total
            )


def _source_of_head(head: NDArray, grad: NDArray | None) -> Source:
    if head._source is None:
        raise MXNetError(
            f"backward: this {head._type} was not recorded. Compute it inside "
            "`with autograd.record():`, from parameters or arrays that called attach_grad()."
        )
    if grad is not None and (grad._type, grad._ctx) != (head._type, head._ctx):
        raise MXNetError(
            f"backward: out_grad must be like its output, {head._type} on {head._ctx}, "
            f"got {grad._type} on {grad._ctx}"
        )
    return head._source


def _ones_like(head: NDArray) -> NDArray:
    data = storage.empty(head._data.shape, head._data.dtype, head._ctx)
    data.fill(1)
    return type(head)(data, head._ctx)


def _reach(sources: list[Source]) -> tuple[list[Entry], dict[Source, int]]:
    """Return the entries behind `sources`, latest first, and how often each leaf is used."""
    entries: set[Entry] = set()
    uses: dict[Source, int] = {}
    pending: list[Source | None] = list(sources)
    while pending:
        source = pending.pop()
        if source is None:
            continue
        if source.entry is None:
            uses[source] = uses.get(source, 0) + 1
        elif source.entry not in entries:
            if source.entry.released:
                raise MXNetError(
                    "backward: this graph, or a part of it, was freed by an earlier backward "
                    "pass. Give that one retain_graph=True, or record again."
                )
            entries.add(source.entry)
            pending.extend(source.entry.parents)
    return sorted(entries, key=operator.attrgetter("serial"), reverse=True), uses


def _check_reached(
    variables: Sequence[Source], entries: list[Entry], uses: dict[Source, int]
) -> None:
    reached = set(entries)
    for position, source in enumerate(variables):
        if source not in uses and source.entry not in reached:
            raise MXNetError(f"grad: the heads were not computed from variables[{position}]")


def _written_directly(uses: dict[Source, int], head_grads: Sequence[NDArray | None]) -> set[Source]:
    """Return the leaves whose one gradient can be computed straight into `.grad`."""
    busy = {storage.owner(grad._data) for grad in head_grads if grad is not None}
    direct = set()
    for leaf, count in uses.items():
        data = leaf.grad._data
        before_write(data)
        if count == 1 and not leaf.accumulates and data.flags.c_contiguous:
            if not busy or storage.owner(data) not in busy:
                direct.add(leaf)
    return direct


def _deliver(leaves: dict[Source, int], totals: dict[Source, NDArray]) -> None:
    for leaf in leaves:
        total = totals.get(leaf)
        if total is not leaf.grad or leaf.accumulates:
            if not leaf.accumulates:
                leaf.grad[:] = 0 if total is None else total
            elif total is not None:
                leaf.grad += total
        leaf.fresh = True
