"""The backward walk over the tape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import DType, MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.backend.reference import quiet_context
from minigluon.compiler.ir.finite import checked_gradient
from minigluon.compiler.runtime import location
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context
from minigluon.core.modes import modes
from minigluon.core.stored import StoredArray
from minigluon.core.tape import (
    Announced,
    Entry,
    Gradients,
    Heads,
    Leaf,
    Source,
    Targets,
    before_write_to,
)
from minigluon.support.config import settings

_Entries = dict[Entry, Heads]  # Each with the gradients of its results, so far.
_Totals = dict[Any, StoredArray | None]  # Those of the leaves.
_serial, _owner = operator.attrgetter("serial"), operator.attrgetter("owner")
_holds_loss = operator.attrgetter("holds_loss")

# If set, each pass into `.grad` asks it for whom to tell of complete gradients: see `Announced`.
listener: Callable[[], Callable[[object], None]] | None = None


def walk(
    heads: Sequence[StoredArray],
    head_grads: Sequence[StoredArray | None],
    retain_graph: bool,
    train_mode: bool,
    create_graph: bool = False,
    variables: Sequence[Source] | None = None,
) -> list[StoredArray | None]:
    """Pass gradients back from `heads`, into `.grad`; or return those of `variables` instead."""
    before = modes.recording, modes.training
    modes.recording, modes.training = create_graph, train_mode
    try:
        is_simple = len(heads) == 1 and variables is None and not create_graph and listener is None
        if is_simple and _walk_plainly(heads[0], head_grads[0], retain_graph):
            return []
        head_grads = list(map(_shaped_like, heads, head_grads))
        sources = [_source_of_head(head, grad) for head, grad in zip(heads, head_grads)]
        entries, uses, passed_by = _reach(sources)
        unused = _behind(passed_by, entries) if passed_by else set()
        if variables is not None:
            _check_reached(variables, entries, uses, unused)
        if any(map(_holds_loss, entries)):
            _tell_losses(sources, entries)
        totals: _Totals = dict.fromkeys(uses)
        first = [x._filled_with(1) if grad is None else grad for x, grad in zip(heads, head_grads)]
        direct = _prepare_writes(uses, first) if variables is None else {}
        starts: Gradients = list(zip(sources, first))
        if variables is not None:
            return _gradients_of(variables, starts, entries, totals, retain_graph, create_graph)
        if (listen := listener) is not None:
            direct = Announced(direct, listen())
        _pass_back(starts, entries, totals, direct, retain_graph, create_graph)
        for source in unused:
            if isinstance(source, Leaf) and not source.fresh:
                source.unused = True
        _deliver(totals)
        return []
    finally:
        modes.recording, modes.training = before


def _pass_back(
    starts: Gradients,
    entries: _Entries,
    totals: _Totals,
    direct: Targets,
    retain_graph: bool,
    create_graph: bool,
) -> None:
    _add(starts, entries, totals)
    for entry in sorted(entries, key=_serial, reverse=True):
        try:
            _add(entry.backward(entries.pop(entry), direct, create_graph), entries, totals)
        except MXNetError as error:
            _name_forward_call(error, entry)
            raise
        if not retain_graph:
            entry.release()


def _walk_plainly(head: StoredArray, head_grad: StoredArray | None, retain_graph: bool) -> bool:
    """Do as `walk`, if the entries are plain and the leaves dense. Most tapes have no more.

    A gradient is then bare memory, under its entry or its leaf. That is twice as quick.
    Return False, with nothing changed, for any other tape, and for one that has an error.
    """
    source = head._source
    if source is None or not source.differentiable:
        return False
    if head_grad is None:
        first = head._ctx.device.empty(head._data.shape, head._data.dtype)
        first.fill(1)
    elif head_grad._ctx is head._ctx and head_grad._type == head._type:
        first = head_grad._data
    else:
        return False

    grads: dict[Any, Any] = {}  # Of each entry that is reached, so far.
    direct: dict[Any, Any] = {}  # For each leaf, the memory to compute its gradient into, or None.
    pending: list[Any] = [source]
    for parent in pending:  # It grows as it is read.
        if parent is None:
            continue
        entry = parent.entry
        if entry is None:
            if parent.is_sparse:
                return False
            is_only_use = parent.takes_results and parent not in direct
            direct[parent] = parent.grad._data if is_only_use else None
        elif entry not in grads:
            if entry.released or not entry.is_plain:
                return False
            grads[entry] = None
            pending += entry.parents

    if head_grad is not None and storage.owner(first) in map(_owner, direct):
        first = head._ctx.device.copy_of(first)
    # The other leaves are written last, when the entries are freed and so need no copies.
    owners = {leaf.owner for leaf, memory in direct.items() if memory is not None}
    if owners:
        before_write_to(owners)
    entries = sorted(grads, key=_serial, reverse=True)
    grads[source.entry or source] = first
    _pass_buffers_back(entries, grads, direct if owners else {}, retain_graph)
    for leaf, memory in direct.items():
        total = grads.get(leaf)
        if total is None or total is not memory:
            _deliver_buffer(leaf, total)
        leaf.fresh, leaf.unused = True, False
    return True


def _pass_buffers_back(
    entries: list[Any], grads: dict[Any, Any], direct: dict[Any, Any], retain_graph: bool
) -> None:
    # Small operators run straight on NumPy, as in `recording.run_operator`.
    run_small, allows_small = quiet_context().run, settings.small_is_plain
    adders: dict[Any, Program] = {}
    try:
        for entry in entries:
            head = grads.pop(entry)
            if head is not None:
                parents = entry.parents
                program, positions = entry.derivative.plain_backward
                operands, into = [*entry.kept, head], []
                if direct and not direct.keys().isdisjoint(parents):
                    for position in positions:
                        into.append(direct.get(parents[position]))
                small = program.when_small
                if small is not None and allows_small and not into:
                    results = run_small(small.compute, operands)
                else:
                    results = program.run(operands, into)
                place = 0
                for position in positions:
                    holder, grad = parents[position].entry, results[place]
                    place += 1  # noqa: SIM113 (`enumerate` is slower)
                    if holder is None:
                        holder = parents[position]
                    total = grads.get(holder)
                    if total is not None:
                        if holder not in adders:
                            adders[holder] = _adder(
                                grad.shape, grad.dtype, entry.ctx, settings.finite
                            )
                        (grad,) = adders[holder].run((total, grad))
                    grads[holder] = grad
            if not retain_graph:
                entry.release()
    except MXNetError as error:
        location.add_to(error)
        _name_forward_call(error, entry)
        raise


def _deliver_buffer(leaf: Leaf, total: Buffer | None) -> None:
    if leaf.accumulates:
        if total is not None:
            leaf.grad += leaf.grad._beside(total)
    else:
        before_write_to({leaf.owner})
        if total is None:
            leaf.grad._data.fill(0)
        else:
            leaf.grad._data[...] = total


def _gradients_of(
    variables: Sequence[Source],
    starts: Gradients,
    entries: _Entries,
    totals: _Totals,
    retain_graph: bool,
    create_graph: bool,
) -> list[StoredArray | None]:
    """Do the walk of `autograd.grad`. A variable may be a leaf, or the result of any entry."""
    places = [(x, x.entry, entries.get(x.entry) if x.entry else None) for x in variables]
    needs_entries = any(entry and entry.results_made_from(x.index) for x, entry, _ in places)
    freed_later = list(entries) if needs_entries and not retain_graph else []
    _pass_back(starts, entries, totals, {}, retain_graph or needs_entries, create_graph)
    found = []
    for source, entry, heads in places:
        if entry is None or heads is None:
            found.append(totals.get(source))
            continue
        grad = heads[source.index]
        if any(heads[result] is not None for result in entry.results_made_from(source.index)):
            within = entry.gradient_within(source.index, heads)
            if within is not None:
                grad = within if grad is None else _sum(grad, within)
        found.append(grad)
    for entry in freed_later:
        entry.release()
    return found


def entries_behind(heads: Sequence[StoredArray]) -> set[Entry]:
    """Return the recorded calls that a walk from `heads` would pass."""
    return set(_reach([_source_of_head(head, None) for head in heads])[0])


def _name_forward_call(error: MXNetError, entry: Entry) -> None:
    origin = entry.origin()
    if origin is not None and len(error.args) == 1 and str(origin) not in str(error):
        error.args = (f"{error}\n  in the backward pass of {origin}",)


def _add(grads: Gradients, entries: _Entries, totals: _Totals) -> None:
    for source, grad in grads:
        if source is None or not source.differentiable:
            continue
        if source.entry is None:
            total = totals[source]
            totals[source] = grad if total is None else _sum(total, grad)
        else:
            heads = entries[source.entry]
            total = heads[source.index]
            heads[source.index] = grad if total is None else _sum(total, grad)


def _sum(a: StoredArray, b: StoredArray) -> StoredArray:
    if not modes.recording and a.stype == b.stype == "default":
        # It skips the operator's checks of its arguments.
        program = _adder(a._data.shape, a._data.dtype, a._ctx, settings.finite)
        return a._beside(program.run((a._data, b._data))[0])
    return (a if a.shape else a.as_np_ndarray()) + b  # A classic sum has at least one axis.


def _shaped_like(head: StoredArray, grad: StoredArray | None) -> StoredArray | None:
    """Let a gradient differ from its output in axes of size 1."""
    if grad is None or grad.shape == head.shape:
        return grad
    same = [n for n in grad.shape if n != 1] == [n for n in head.shape if n != 1]
    return grad.as_np_ndarray().reshape(head.shape).as_nd_ndarray() if same else grad


@functools.lru_cache(maxsize=1024)
def _adder(shape: Shape, dtype: DType, ctx: Context, finite: str) -> Program:
    a, b = ir.placeholder(shape, dtype), ir.placeholder(shape, dtype)
    with ir.originating(ir.Origin("add")):
        total = checked_gradient(a + b, finite) if finite else a + b
        program = Program(ir.Graph((a, b), (total,)), ctx, imperative=True)
    program.backward = True
    return program


def _source_of_head(head: StoredArray, grad: StoredArray | None) -> Source:
    if head._source is None:
        raise MXNetError(
            f"backward: this {head._type} was not recorded. Compute it inside "
            "`with autograd.record():`, from parameters or arrays that called attach_grad()."
        )
    if grad is not None and (grad._ctx is not head._ctx or grad._type != head._type):
        raise MXNetError(
            f"backward: out_grad must be like its output, {head._type} on {head._ctx}, "
            f"got {grad._type} on {grad._ctx}"
        )
    return head._source


def _reach(sources: list[Source]) -> tuple[_Entries, dict[Leaf, int], list[Source | None]]:
    """Return the entries behind `sources`, how often each leaf is used, and the parents that lie
    only behind other results of those entries."""
    entries: _Entries = {}
    uses: dict[Any, int] = {}
    pending: list[Source | None] = list(sources)
    partly_visited: list[Entry] = []
    for source in pending:  # It grows as it is read.
        if source is None:
            continue
        entry = source.entry
        if entry is None:
            uses[source] = uses.get(source, 0) + 1
        elif entry not in entries:
            if entry.released:
                raise MXNetError(
                    "backward: this graph, or a part of it, was freed by an earlier backward "
                    "pass. Give that one retain_graph=True, or record again."
                )
            entries[entry] = [None] * entry.results
            if entry.results_differ:
                partly_visited.append(entry)
                pending += entry.visit(source.index, first=True)
            else:
                pending += entry.parents
        elif entry.results_differ:
            pending += entry.visit(source.index, first=False)
    passed_by: list[Source | None] = []
    for entry in partly_visited:
        passed_by += entry.passed_by()
    return entries, uses, passed_by


def _tell_losses(sources: list[Source], entries: _Entries) -> None:
    """Tell each call with a loss operator which of its results the heads were computed from.

    This walk is narrower than that of `_reach`, which passes from any operator to all its arrays.
    From `zeros_like(y)`, that one goes on to zero the gradients behind `y`. This one stops, as the
    same walk inside a trace does, since the zeros were not computed from `y`.
    """
    reached: set[tuple[Entry, int]] = set()
    pending: list[Source | None] = list(sources)
    for source in pending:  # It grows as it is read.
        if source is None or source.entry is None or (source.entry, source.index) in reached:
            continue
        reached.add((source.entry, source.index))
        pending += source.entry.parents_behind(source.index)
    for call in filter(_holds_loss, entries):
        call.reached = tuple((call, index) in reached for index in range(call.results))  # type: ignore[attr-defined]


def _behind(sources: list[Source | None], visited: _Entries) -> set[Source]:
    """Return `sources` and all that lie behind them, short of the `visited` entries."""
    found: set[Source] = set()
    pending, seen = list(sources), set(visited)
    while pending:
        if (source := pending.pop()) is not None:
            found.add(source)
            if source.entry is not None and source.entry not in seen:
                seen.add(source.entry)
                pending += source.entry.parents
    return found


def _check_reached(
    variables: Sequence[Source], entries: _Entries, uses: dict[Leaf, int], unused: set[Source]
) -> None:
    for position, source in enumerate(variables):
        if source not in uses and source.entry not in entries and source not in unused:
            raise MXNetError(f"grad: the heads were not computed from variables[{position}]")


def _prepare_writes(uses: dict[Leaf, int], head_grads: list[StoredArray]) -> Targets:
    """Copy what lies in a leaf's `.grad`, on the tape or among `head_grads`, before that changes.

    Return the leaves whose one gradient can be computed straight into `.grad`. Those with a sparse
    `.grad` are among them too, which only asks for gradients of that kind.
    """
    owners = set(map(_owner, uses))
    before_write_to(owners)
    for position, grad in enumerate(head_grads):
        if storage.owner(grad._data) in owners:
            head_grads[position] = grad.copy()
    return {
        leaf: leaf.grad
        for leaf, count in uses.items()
        if (count == 1 and leaf.takes_results) or leaf.is_sparse
    }


def _deliver(totals: _Totals) -> None:
    for leaf, total in totals.items():
        if total is not leaf.grad and not leaf.accumulates:
            leaf.grad[...] = 0 if total is None else total
        elif leaf.accumulates and total is not None:
            leaf.grad += total
        leaf.fresh, leaf.unused = True, False
