"""Sorting on a GPU, and the scatter that is built on it."""

from __future__ import annotations

import math

from minigluon.base import int64
from minigluon.compiler.codegen.cuda.body import accumulator
from minigluon.compiler.codegen.cuda.operands import Lines, for_range, split_item, unit_for
from minigluon.compiler.codegen.cuda.source import Work, parts_of
from minigluon.compiler.codegen.expressions import clipped, to_memory
from minigluon.compiler.codegen.source import block
from minigluon.compiler.fuse.plan import LibraryCall

_COUNTED = 64  # The length of the runs that are sorted by counting, before they are merged.
_SHORTEST_CHUNK = 16  # Of the sorted updates of a scatter.


def argsort(call: LibraryCall, work: Work) -> None:
    _sort(call, Lines.of(call, 0), call.node.attrs.descending, 1, work)


def _sort(call: LibraryCall, keys: Lines, descending: bool, result: int, work: Work) -> None:
    """Write the order of each line to the pointer `result`: sort short runs, then merge pairs.

    Each thread finds the place of one element, by counting how many others go before it.
    """
    length, items = keys.sizes[1], math.prod(keys.sizes)
    merges = (parts_of(length, _COUNTED) - 1).bit_length()
    orders = (result, work.reserve(8 * items) if merges else result)
    for stage in range(merges + 1):
        unit, size = unit_for(call), _COUNTED << max(stage - 1, 0)
        read, add = keys.reader(unit, "keys"), unit.arguments.add
        width = add("width", size)
        before = f"mg_goes_before({read('other')}, other, key, mine, {add('down', descending)})"
        text = [
            *split_item(unit, "place", keys.sizes),
            "const index_t line = item - place * a.inners;",
            f"const index_t run = {unit.quotient('place', 'width', size)};",
        ]
        if stage == 0:
            name, mine, first, base = "sort_runs", "place", f"run * {width}", "first"
            count = for_range("other", "first", "last", [f"rank += {before};"])
        else:
            unit.reads("sorted", int64, orders[(merges - stage + 1) % 2])
            name, mine = "merge_runs", "sorted[item]"
            first, base = f"(run ^ 1) * {width}", f"place - (run & 1) * {width}"
            search = [
                "const index_t middle = low + (high - low) / 2;",
                "const index_t other = sorted[line + middle * a.inners];",
                f"if ({before}) rank += middle + 1 - low, low = middle + 1;",
                "else high = middle;",
            ]
            count = block("for (index_t low = first, high = last; low < high;)", search)
        order = unit.writes("order", int64, orders[(merges - stage) % 2])
        text += [
            f"const index_t mine = {mine}, first = {first};",
            f"const index_t last = {width} < a.places - first ? first + {width} : a.places;",
            f"const auto key = {read('mine')};",
            f"index_t rank = {base};",
            *count,
            f"{order}[line + rank * a.inners] = mine;",
        ]
        unit.entry_for_each(name, items, text)
        work.launches += unit.launches()


def scatter_add(call: LibraryCall, work: Work) -> None:
    """Sort the indices, so that each result adds up one run of the updates, in a fixed order.

    A padding token makes a very long run. So the sorted updates are cut into chunks, and those that
    lie within one run are added up first, side by side:

        sorted index    0 0 0 0 | 0 0 0 0 | 0 3 3 5      result 0 = chunk 0 + chunk 1 + one update
        starts          0 9 9 9 11 11 12                 result 3 = two updates
    """
    _Scatter(call, work).write()


class _Scatter:
    def __init__(self, call: LibraryCall, work: Work) -> None:
        self.call, self.work = call, work
        self.updates, self.index = Lines.of(call, 0), Lines.of(call, 1)
        self.outer, self.count, self.inner = self.updates.sizes
        self.places = call.result.shape[call.node.attrs.axis]
        self.how = accumulator("sum", self.updates.dtype)
        # Equal lines of indices are sorted once.
        self.outers = self.outer if self.index.strides[0] else 1
        self.inners = self.inner if self.index.strides[2] else 1
        self.chunk = max(_SHORTEST_CHUNK, math.isqrt(self.count // 2))
        self.chunks = self.count // self.chunk if self.count >= 2 * self.chunk else 0
        self.order, self.starts = self._table(self.count), self._table(self.places + 1)
        self.sums = work.reserve(8 * self.outer * self.chunks * self.inner)

    def _table(self, length: int) -> Lines:
        """Return scratch memory with `length` integers for each line of indices."""
        number = self.work.reserve(8 * self.outers * length * self.inners)
        outer = length * self.inners if self.outers > 1 else 0
        sizes = (self.outers, length, self.inners)
        return Lines(number, int64, sizes, [outer, self.inners, int(self.inners > 1)])

    def write(self) -> None:
        keys = self.index._replace(sizes=self.order.sizes)
        _sort(self.call, keys, False, self.order.number, self.work)
        self._find_starts()
        if self.chunks:
            self._add_chunks()
        self._add_runs()

    def _find_starts(self) -> None:
        unit = unit_for(self.call)
        index, order = self.index.reader(unit, "index"), self.order.reader(unit, "order")
        search = [
            "const index_t middle = low + (high - low) / 2;",
            f"if ({index(order('middle'))} < place) low = middle + 1;",
            "else high = middle;",
        ]
        count = unit.arguments.add("count", self.count)
        text = [
            *split_item(unit, "place", self.starts.sizes),
            "// The first and the last place also take the indices that lie beyond them.",
            f"index_t low = place == a.places - 1 ? {count} : 0, high = place ? {count} : 0;",
            *block("while (low < high)", search),
            f"{unit.writes('starts', int64, self.starts.number)}[item] = low;",
        ]
        unit.entry_for_each("find_starts", math.prod(self.starts.sizes), text)
        self.work.launches += unit.launches()

    def _add_chunks(self) -> None:
        unit, sizes = unit_for(self.call), (self.outer, self.chunks, self.inner)
        index, order = self.index.reader(unit, "index"), self.order.reader(unit, "order")
        update, add = self.updates.reader(unit, "updates"), unit.arguments.add
        length, places = add("length", self.chunk), add("places", self.places)
        text = [
            *split_item(unit, "chunk", sizes),
            f"const index_t first = chunk * {length};",
            f"const auto low = {index(order('first'))};",
            f"const auto high = {index(order(f'first + {length} - 1'))};",
            f"if ({clipped('low', places)} != {clipped('high', places)}) return;",
            f"{self.how.total_type} total = 0;",
            *for_range("at", "first", f"first + {length}", [f"total += {update(order('at'))};"]),
            f"{unit.pointer('sums', self.how.total_type, self.sums)}[item] = total;",
        ]
        unit.entry_for_each("add_chunks", math.prod(sizes), text)
        self.work.launches += unit.launches()

    def _add_runs(self) -> None:
        unit, sizes = unit_for(self.call), (self.outer, self.places, self.inner)
        order, starts = self.order.reader(unit, "order"), self.starts.reader(unit, "starts")
        update, dtype = self.updates.reader(unit, "updates"), self.updates.dtype
        one_update = f"total += {update(order('at'))};"
        text = [
            *split_item(unit, "place", sizes),
            f"const index_t end = {starts('place + 1')};",
            f"index_t at = {starts('place')};",
            f"{self.how.total_type} total = 0;",
        ]
        if self.chunks:
            length, add = unit.arguments.add("length", self.chunk), unit.arguments.add
            sums = unit.pointer("sums", f"const {self.how.total_type}", self.sums)
            one_chunk = f"{sums}[(outer * {add('chunks', self.chunks)} + chunk) * a.inners + inner]"
            text += [
                f"index_t chunk = {unit.quotient(f'(at + {length} - 1)', 'length', self.chunk)};",
                f"for (; at < end && at < chunk * {length}; at++) {one_update}",
                f"for (; at + {length} <= end; at += {length}, chunk++) total += {one_chunk};",
            ]
        result = to_memory(self.how.result("total"), dtype)
        text += [
            f"for (; at < end; at++) {one_update}",
            f"{unit.writes('result', dtype, 2)}[item] = {result};",
        ]
        unit.entry_for_each("scatter_add", math.prod(sizes), text)
        self.work.launches += unit.launches()
