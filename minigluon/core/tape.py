"""The tape: what recording keeps, and how it is kept safe from later writes.

An entry keeps the memory of its inputs, and no copy of it. So a write has to come here first:

    with autograd.record():
        y = x * x   # An entry keeps the memory of `x`.
    x[:] = 0        # `before_write` finds that entry, and gives it a copy.
    y.backward()    # The gradient belongs to the recorded `x`.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend import outside, storage, watching
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Origin
from minigluon.context import Context
from minigluon.core.modes import modes
from minigluon.support import forking

if TYPE_CHECKING:
    from minigluon.core.stored import StoredArray


class Source:
    """Where an array's gradient goes: to result `index` of `entry`, or with none, to a `Leaf`.

    A source that is not `differentiable` carries no gradient. It only leads the backward walk to
    the arrays behind it, so that their gradients are set to zero.
    """

    __slots__ = ("__weakref__", "differentiable", "entry", "index", "written")

    def __init__(self, entry: Entry | None, index: int, differentiable: bool) -> None:
        self.entry, self.index, self.differentiable = entry, index, differentiable
        self.written = False  # Whether the array got its contents from a recorded write.


class Leaf(Source):
    """The source of an array that has a `grad`."""

    __slots__ = ("accumulates", "fresh", "grad", "is_sparse", "owner", "takes_results", "unused")

    def __init__(self, grad: StoredArray, accumulates: bool, differentiable: bool) -> None:
        super().__init__(None, 0, differentiable)
        self.grad, self.accumulates, self.fresh = grad, accumulates, False
        self.unused = False  # Whether `backward` last passed it by, behind a block's other result.
        self.is_sparse = grad.stype != "default"
        self.owner = 0 if self.is_sparse else storage.owner(grad._data)
        # Whether a program can write its result straight into `grad`.
        self.takes_results = not (self.is_sparse or accumulates) and grad._data.flags.c_contiguous


Heads = list["StoredArray | None"]  # The gradient of each result, if it has one.
Targets = Mapping["Source | None", "StoredArray"]
Gradients = list[tuple["Source | None", "StoredArray"]]


class Announced(dict["Source | None", "StoredArray"]):
    """Targets for which `complete` is to be called, as soon as a program has written each."""

    def __init__(self, targets: Targets, complete: Callable[[object], None]) -> None:
        super().__init__(targets)
        self.complete = complete


class Entry:
    """One recorded call: the sources of its inputs, and the data that its backward pass reads."""

    __slots__ = ("__weakref__", "ctx", "kept", "parents", "released", "results", "serial")

    results_differ = False  # Whether some result has only some of the parents behind it.
    is_plain = False  # Whether it has a `derivative` that is plain, and does no more than that.

    def __init__(
        self, parents: Sequence[Source | None], results: int, kept: list[Buffer], ctx: Context
    ) -> None:
        self.parents, self.results, self.kept = parents, results, kept
        self.ctx, self.released, self.serial = ctx, False, next(_serials)
        _readers.new.append(weakref.ref(self))
        if outside.holders:
            _copy_what_is_shared(self)
        if self.serial % 4096 == 0:
            _readers.keep_only(lambda entry: bool(entry.kept))

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        """Return the gradients of the parents that get one. `into` offers arrays to hold some."""
        raise NotImplementedError

    @property
    def holds_loss(self) -> bool:
        """Whether it may send gradients back although none arrives."""
        return False

    def parents_behind(self, result: int) -> Sequence[Source | None]:
        """Return the parents that a backward pass reaches from one result: see `grad.reach`."""
        return self.parents

    def visit(self, index: int, first: bool) -> Sequence[Source | None]:
        """If the results differ, return the further parents that a walk finds behind one of them.

        It is the `first` of this entry's results that the walk reaches, or a later one.
        """
        raise NotImplementedError

    def passed_by(self) -> Sequence[Source | None]:
        """If the results differ, return the parents that the latest walk has not visited."""
        raise NotImplementedError

    def results_made_from(self, index: int) -> Sequence[int]:
        """Return the results that were computed from this one, out of the tape's sight."""
        return ()

    def gradient_within(self, index: int, heads: Heads) -> StoredArray | None:
        """Return what the `heads` of those results pass back to result `index`."""
        raise NotImplementedError

    def origin(self) -> Origin | None:
        """Return what is known of the forward call, for an error in `backward`."""
        return None

    def release(self) -> None:
        self.parents, self.kept, self.released = (), [], True


# Stands for the entry of a result whose graph is freed, while other results still need theirs.
FREED = Entry.__new__(Entry)
FREED.release()


def source_of(array: StoredArray) -> Source | None:
    """Return the array's source. After its graph's backward pass, an array is a constant."""
    source = array._source
    return None if source is None or (source.entry and source.entry.released) else source


def prepare_write(array: StoredArray, what: str, even_recorded: bool = False) -> None:
    """Check that `array` may be written now, and keep the tape from seeing the change."""
    if not array._data.flags.writeable:
        raise MXNetError(
            f"{what}: this {array._type} is sparse, or shares memory that is read-only. "
            "Use a dense copy."
        )
    source = source_of(array) if modes.recording and not even_recorded else None
    if source is not None and not source.written:
        raise write_refused(array, what)
    before_write(array._data)


def write_refused(array: StoredArray, what: str) -> MXNetError:
    return MXNetError(
        f"{what}: cannot write into a recorded {array._type} inside autograd.record(). "
        "Make a new array (y = y + 1), or write under autograd.pause()."
    )


class _Readers:
    """Finds the live entries that keep some memory. It keeps none of them alive.

    An index by memory is quick to ask, but costs more to fill than one search does. In training,
    most entries meet a single write, that of the gradients, and are then freed. So an entry is
    indexed only if it lives to meet a second:

        recorded -> `new` -(first write)-> `_searched` -(second write)-> `_indexed`
    """

    def __init__(self) -> None:
        self.new: list[weakref.ref[Entry]] = []  # Any thread may append to it, without the lock.
        self._searched: list[weakref.ref[Entry]] = []
        self._indexed: dict[int, list[weakref.ref[Entry]]] = {}  # By `storage.owner`.
        self.lock = forking.module_lock()

    def is_empty(self) -> bool:
        """It needs no lock, since it looks in the order in which entries move."""
        return not (self.new or self._searched or self._indexed)

    def take(self, owners: set[int]) -> list[Entry]:
        """Return at least the entries that keep memory of `owners`, which are about to lose it."""
        for reference in self._searched:
            if (entry := reference()) is not None:
                for kept in entry.kept:
                    self._indexed.setdefault(storage.owner(kept), []).append(reference)
        self._searched = self.new.copy()
        del self.new[: len(self._searched)]

        found: list[Entry] = []
        for reference in self._searched:
            if (entry := reference()) is not None:
                for kept in entry.kept:  # A buffer's owner is either itself or its base.
                    if id(kept) in owners or (kept.base is not None and id(kept.base) in owners):
                        found.append(entry)
                        break
        if self._indexed:
            for owner in owners & self._indexed.keys():
                found += _living(self._indexed.pop(owner))
        return found

    def keep_only(self, wanted: Callable[[Entry], bool]) -> None:
        """Forget the entries that have died, and those that are not `wanted`."""
        with self.lock:
            for references in (self.new, self._searched, *self._indexed.values()):
                count = len(references)
                references[:count] = map(weakref.ref, filter(wanted, _living(references[:count])))
            self._indexed = {owner: held for owner, held in self._indexed.items() if held}


_serials = itertools.count(1)
_readers = _Readers()


def _living(references: list[weakref.ref[Entry]]) -> Iterator[Entry]:
    return filter(None, map(weakref.ref.__call__, references))


def before_write(*arrays: Buffer) -> None:
    """Give every live entry its own copy of what it keeps in the memory of `arrays`."""
    before_write_to(storage.owners(arrays))


def before_write_to(owners: set[int]) -> None:
    """Do as `before_write`, given the `storage.owner` of each array."""
    watching.note_write(owners)
    if _readers.is_empty():
        return
    with _readers.lock:
        for entry in _readers.take(owners):
            for position, kept in enumerate(entry.kept):
                if id(kept) in owners or id(kept.base) in owners:
                    entry.kept[position] = entry.ctx.device.copy_of(kept)


# The latest copy of each shared array, so that one that many calls read is not held many times.
_copies: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()


def _copy_what_is_shared(entry: Entry) -> None:
    """Another library writes without warning, so the entry needs its own copy from the start."""
    for position, kept in enumerate(entry.kept):
        if storage.owner(kept) in outside.holders:
            copy = _copies.get(id(kept))
            if copy is None or not _same_on_host(copy, kept):
                copy = _copies[id(kept)] = entry.ctx.device.copy_of(kept)
            entry.kept[position] = copy


def _same_on_host(a: Buffer, b: Buffer) -> bool:
    """Tell whether two arrays hold the same bits. On a GPU, looking would mean waiting."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray or a.dtype != b.dtype:
        return False
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def stop_guarding(entries: Container[Entry | None]) -> None:
    """Let later writes reach what `entries` keep, rather than cost a copy of it."""
    _readers.keep_only(lambda entry: entry not in entries)
