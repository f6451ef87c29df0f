"""The library primitives as CUDA C++, but for the products that cuBLAS does.

None uses an atomic addition: one thread gathers each result, so each run gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from minigluon.base import DType, Shape, int64
from minigluon.codegen import cuda
from minigluon.codegen.cuda_body import accumulator
from minigluon.codegen.cuda_source import Launch, Unit, Work, digits, parts_of
from minigluon.codegen.expressions import from_memory, to_memory
from minigluon.codegen.source import block, counting
from minigluon.fuse.plan import Instruction, Kernel, LibraryCall, Operand

_COUNTED = 64  # The length of the runs that are sorted by counting, before they are merged.
_BUSY_THREADS = 1 << 16


def generate(call: LibraryCall) -> Work:
    """Return the launches of `call`. Its operands have one stride for each of `axes_of`."""
    return _GENERATORS[call.node.op](call)


def axes_of(op: str, attrs: tuple[int, ...], shape: Shape) -> Shape:
    """Return the axes through which a library primitive sees an operand of `shape`."""
    if op in ("matmul", "fold"):
        return shape
    return math.prod(shape[: attrs[0]]), shape[attrs[0]], math.prod(shape[attrs[0] + 1 :])


def _strides(operand: Operand, shape: Shape) -> list[int]:
    strides = operand.access.strides(shape)
    assert strides is not None
    return strides


class _Lines(NamedTuple):
    """An operand as (outer, along, inner): lines along the middle axis."""

    number: int
    dtype: DType
    sizes: Shape
    strides: list[int]

    @staticmethod
    def of(call: LibraryCall, number: int) -> _Lines:
        operand = call.inputs[number]
        sizes = axes_of(call.node.op, call.node.attrs, operand.shape)
        return _Lines(number, operand.dtype, sizes, _strides(operand, sizes))

    def reader(self, unit: Unit, name: str) -> Callable[[str], str]:
        """Return what reads a given element of the line at `outer` and `inner`."""
        unit.reads(name, self.dtype, self.number)
        outer, along, inner = (
            unit.arguments.add(f"{name}_stride{axis}", stride)
            for axis, stride in enumerate(self.strides)
        )
        start = f"outer * {outer} + inner * {inner}"
        return lambda at: from_memory(f"{name}[{start} + {at} * {along}]", self.dtype)


def _split_item(unit: Unit, middle: str, sizes: Shape) -> list[str]:
    names = ("outer", middle, "inner")
    return digits("item", names, (unit.arguments.add(f"{n}s", k) for n, k in zip(names, sizes)))


def _matmul(call: LibraryCall) -> Work:
    """A product is a sum over rows, like any other."""
    (batch, m, k), n, dtype = call.inputs[0].shape, call.result.shape[2], call.result.dtype
    a, b, c = (_strides(operand, operand.shape) for operand in (*call.inputs, call.result))
    lines = [
        Instruction("position", int64, (), (0, (a[0], a[1], 0, a[2]))),
        Instruction("position", int64, (), (0, (b[0], 0, b[2], b[1]))),
        Instruction("position", int64, (), (0, (*c, 0))),
        Instruction("load", dtype, (0,), (0,)),
        Instruction("load", dtype, (1,), (1,)),
        Instruction("mul", dtype, (3, 4)),
        Instruction("reduce", dtype, (5,), ("sum",)),
        Instruction("store", dtype, (2, 6), (2,)),
    ]
    reduced, fastest = (False, False, False, True), 2 if n > 1 else 3
    return cuda.generate(Kernel((batch, m, n, k), reduced, fastest, lines, call.pointers, [], []))


def _cumsum(call: LibraryCall) -> Work:
    """A thread sums one part of a line, starting from the totals of the parts before it."""
    x, unit, work = _Lines.of(call, 0), Unit(), Work(2)
    outer, length, inner = x.sizes
    parts = max(1, min(math.isqrt(length) // 4, _BUSY_THREADS // (outer * inner)))
    how, read, add = accumulator("sum", x.dtype), x.reader(unit, "x"), unit.arguments.add
    each, stop = add("each", parts_of(length, parts)), add("length", length)
    start = [
        *_split_item(unit, "part", (outer, parts, inner)),
        f"const int64_t first = part * {each};",
        f"const int64_t last = first + {each} < {stop} ? first + {each} : {stop};",
        f"{how.total_type} total = 0;",
    ]
    step = how.add("total", read("at"))
    if parts > 1:
        unit.pointer("totals", how.total_type, work.reserve(8 * outer * parts * inner))
        text = [*start, *counting("at", "first", "last", [step]), "totals[item] = total;"]
        unit.entry_for_each("parts", outer * parts * inner, text)
        earlier = "total += totals[item - (part - before) * a.inners];"
        start += counting("before", "0", "part", [earlier])
    place = f"{unit.writes('result', x.dtype, 1)}[(outer * {stop} + at) * a.inners + inner]"
    store = f"{place} = {to_memory(how.result('total'), x.dtype)};"
    text = start + counting("at", "first", "last", [step, store])
    unit.entry_for_each("cumsum", outer * parts * inner, text)
    work.launches += unit.launches()
    return work


def _sorting(keys: _Lines, descending: bool, result: int, work: Work) -> list[Launch]:
    """Write the order of each line to the pointer `result`: sort short runs, then merge pairs.

    Each thread finds the place of one element, by counting how many others go before it.
    """
    length, items = keys.sizes[1], math.prod(keys.sizes)
    merges = (parts_of(length, _COUNTED) - 1).bit_length()
    orders = (result, work.reserve(8 * items) if merges else result)
    launches = []
    for stage in range(merges + 1):
        unit = Unit()
        read, add = keys.reader(unit, "keys"), unit.arguments.add
        width = add("width", _COUNTED << max(stage - 1, 0))
        before = f"mg_goes_before({read('other')}, other, key, mine, {add('down', descending)})"
        text = [
            *_split_item(unit, "place", keys.sizes),
            "const int64_t line = item - place * a.inners;",
            f"const int64_t run = place / {width};",
        ]
        if stage == 0:
            name, mine, first, base = "sort_runs", "place", f"run * {width}", "first"
            count = counting("other", "first", "last", [f"rank += {before};"])
        else:
            unit.reads("sorted", int64, orders[(merges - stage + 1) % 2])
            name, mine = "merge_runs", "sorted[item]"
            first, base = f"(run ^ 1) * {width}", f"(run & ~1) * {width} + place % {width}"
            search = [
                "const int64_t middle = (low + high) / 2;",
                "const int64_t other = sorted[line + middle * a.inners];",
                f"if ({before}) rank += middle + 1 - low, low = middle + 1;",
                "else high = middle;",
            ]
            count = block("for (int64_t low = first, high = last; low < high;)", search)
        text += [
            f"const int64_t mine = {mine}, first = {first};",
            f"const int64_t last = first + {width} < a.places ? first + {width} : a.places;",
            f"const auto key = {read('mine')};",
            f"int64_t rank = {base};",
            *count,
            f"{unit.writes('order', int64, orders[(merges - stage) % 2])}"
            "[line + rank * a.inners] = mine;",
        ]
        unit.entry_for_each(name, items, text)
        launches += unit.launches()
    return launches


def _argsort(call: LibraryCall) -> Work:
    work = Work(2)
    work.launches += _sorting(_Lines.of(call, 0), call.node.attrs[1], 1, work)
    return work


def _scatter_add(call: LibraryCall) -> Work:
    """Sort the indices. Then each result looks up the run that names it, and adds that up."""
    updates, index, unit, work = _Lines.of(call, 0), _Lines.of(call, 1), Unit(), Work(3)
    (outer, count, inner), dtype, add = updates.sizes, updates.dtype, unit.arguments.add
    outers, inners = outer if index.strides[0] else 1, inner if index.strides[2] else 1
    order = work.reserve(8 * outers * count * inners)  # Equal lines are sorted once.
    work.launches += _sorting(index._replace(sizes=(outers, count, inners)), False, order, work)
    steps = [count * inners * (outers > 1), inners, int(inners > 1)]
    ordered = _Lines(order, int64, updates.sizes, steps).reader(unit, "order")
    named, how = index.reader(unit, "index"), accumulator("sum", dtype)
    search = [
        "const int64_t middle = (low + high) / 2;",
        f"if ({named(ordered('middle'))} < place) low = middle + 1;",
        "else high = middle;",
    ]
    gather = [
        f"const int64_t at = {ordered('low')};",
        f"if ({named('at')} > place && place < a.places - 1) break;",
        how.add("total", updates.reader(unit, "updates")("at")),
    ]
    sizes = (outer, call.result.shape[call.node.attrs[0]], inner)
    text = [
        *_split_item(unit, "place", sizes),
        "// The first and the last place also take the indices that lie beyond them.",
        f"int64_t low = 0, high = place ? {add('count', count)} : 0;",
        *block("while (low < high)", search),
        f"{how.total_type} total = 0;",
        *block("for (; low < a.count; low++)", gather),
        f"{unit.writes('result', dtype, 2)}[item] = {to_memory(how.result('total'), dtype)};",
    ]
    unit.entry_for_each("scatter_add", math.prod(sizes), text)
    work.launches += unit.launches()
    return work


def _fold(call: LibraryCall) -> Work:
    """Each result adds up the taps that fall on it."""
    (windows,), (steps, dilations), unit = call.inputs, call.node.attrs, Unit()
    shape, dtype, add = call.result.shape, windows.dtype, unit.arguments.add
    rank, lead = len(steps), len(shape) - len(steps)
    strides = [add(f"stride{i}", n) for i, n in enumerate(_strides(windows, windows.shape))]
    names = [f"i{axis}" for axis in range(len(shape))]
    counters = [*names[:lead], *(f"{name}{i}" for name in ("window", "tap") for i in range(rank))]
    at = " + ".join(f"{counter} * {stride}" for counter, stride in zip(counters, strides))
    how = accumulator("sum", dtype)
    loops = [how.add("total", from_memory(f"{unit.reads('windows', dtype, 0)}[{at}]", dtype))]
    for i in reversed(range(rank)):
        step, count = add(f"step{i}", steps[i]), add(f"windows{i}", windows.shape[lead + i])
        body = [
            f"const int64_t start{i} = i{lead + i} - tap{i} * {add(f'dilation{i}', dilations[i])};",
            f"if (start{i} < 0) break;",
            f"const int64_t window{i} = start{i} / {step};",
            f"if (window{i} * {step} != start{i} || window{i} >= {count}) continue;",
        ]
        taps = add(f"taps{i}", windows.shape[lead + rank + i])
        loops = counting(f"tap{i}", "0", taps, body + loops)
    text = [
        *digits("item", names, (add(f"n{axis}", n) for axis, n in enumerate(shape))),
        f"{how.type} total = 0;",
        *loops,
        f"{unit.writes('result', dtype, 1)}[item] = {to_memory(how.result('total'), dtype)};",
    ]
    unit.entry_for_each("fold", math.prod(shape), text)
    return Work(2, [], unit.launches())


_GENERATORS: dict[str, Callable[[LibraryCall], Work]] = {
    "matmul": _matmul,
    "scatter_add": _scatter_add,
    "fold": _fold,
    "cumsum": _cumsum,
    "argsort": _argsort,
}
