"""The library primitives as CUDA C++, but for what cuBLAS and cuDNN do.

None uses an atomic addition: one thread gathers each result, so each run gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from minigluon.compiler.codegen.cuda import kernels, sorting
from minigluon.compiler.codegen.cuda.body import accumulator
from minigluon.compiler.codegen.cuda.lines import Rewriter
from minigluon.compiler.codegen.cuda.operands import (
    Lines,
    for_range,
    split_item,
    strides_of,
    unit_for,
)
from minigluon.compiler.codegen.cuda.source import Digit, Work, parts_of
from minigluon.compiler.codegen.expressions import from_memory, to_memory
from minigluon.compiler.fuse.plan import Instruction, Kernel, LibraryCall

_BUSY_THREADS = 1 << 16


def generate(call: LibraryCall, aligned: Sequence[bool]) -> Work:
    """Return the launches of `call`. Its operands have one stride for each of `axes_of`."""
    if call.node.op == "matmul":
        return kernels.generate(_as_reduction(call), aligned)
    work = Work(list(aligned))
    _GENERATORS[call.node.op](call, work)
    return work


def _as_reduction(call: LibraryCall) -> Kernel:
    """A product is a sum over rows, like any other."""
    (batch, m, k), n, dtype = call.inputs[0].shape, call.result.shape[2], call.result.dtype
    a, b, c = (strides_of(operand, operand.shape) for operand in (*call.inputs, call.result))
    new = Rewriter([])
    left = new.load(0, (a[0], a[1], 0, a[2]), dtype)
    right = new.load(1, (b[0], 0, b[2], b[1]), dtype)
    total = new.reduce("sum", new.add(Instruction("mul", dtype, (left, right))))
    new.store(2, new.position((*c, 0)), total)
    reduced, fastest = (False, False, False, True), 2 if n > 1 else 3
    return Kernel((batch, m, n, k), reduced, fastest, new.lines, call.pointers, [], [])


def _cumsum(call: LibraryCall, work: Work) -> None:
    """A thread sums one part of a line, starting from the totals of the parts before it."""
    x, unit = Lines.of(call, 0), unit_for(call)
    outer, length, inner = x.sizes
    parts = max(1, min(math.isqrt(length) // 4, _BUSY_THREADS // (outer * inner)))
    how, read, add = accumulator("sum", x.dtype), x.reader(unit, "x"), unit.arguments.add
    each, stop = add("each", parts_of(length, parts)), add("length", length)
    start = [
        *split_item(unit, "part", (outer, parts, inner)),
        f"const index_t first = part * {each};",
        f"const index_t last = first + {each} < {stop} ? first + {each} : {stop};",
        f"{how.total_type} total = 0;",
    ]
    step = how.add("total", read("at"))
    if parts > 1:
        unit.pointer("totals", how.total_type, work.reserve(8 * outer * parts * inner))
        text = [*start, *for_range("at", "first", "last", [step]), "totals[item] = total;"]
        unit.entry_for_each("parts", outer * parts * inner, text)
        earlier = "total += totals[item - (part - before) * a.inners];"
        start += for_range("before", "0", "part", [earlier])
    place = f"{unit.writes('result', x.dtype, 1)}[(outer * {stop} + at) * a.inners + inner]"
    store = f"{place} = {to_memory(how.result('total'), x.dtype)};"
    text = start + for_range("at", "first", "last", [step, store])
    unit.entry_for_each("cumsum", outer * parts * inner, text)
    work.launches += unit.launches()


def _fold(call: LibraryCall, work: Work) -> None:
    """Each result adds up the taps that fall on it. Threads go in the order in which those lie."""
    (windows,), (steps, dilations), unit = call.inputs, call.node.attrs, unit_for(call)
    shape, dtype, add = call.result.shape, windows.dtype, unit.arguments.add
    rank, lead = len(steps), len(shape) - len(steps)
    strides = [add(f"stride{i}", n) for i, n in enumerate(strides_of(windows, windows.shape))]
    counters = [f"i{axis}" for axis in range(lead)]
    counters += [f"{name}{i}" for name in ("window", "tap") for i in range(rank)]
    at = " + ".join(f"{counter} * {stride}" for counter, stride in zip(counters, strides))
    how = accumulator("sum", dtype)
    loops = [how.add("total", from_memory(f"{unit.reads('windows', dtype, 0)}[{at}]", dtype))]
    for i in reversed(range(rank)):
        step, count = add(f"step{i}", steps[i]), add(f"windows{i}", windows.shape[lead + i])
        body = [
            f"const index_t start{i} = i{lead + i} - tap{i} * {add(f'dilation{i}', dilations[i])};",
            f"if (start{i} < 0) break;",
            f"const index_t window{i} = {unit.quotient(f'start{i}', f'step{i}', steps[i])};",
            f"if (window{i} * {step} != start{i} || window{i} >= {count}) continue;",
        ]
        taps = add(f"taps{i}", windows.shape[lead + rank + i])
        loops = ["#pragma unroll 1", *for_range(f"tap{i}", "0", taps, body + loops)]
    result_strides = strides_of(call.result, shape)
    order = sorted(range(len(shape)), key=lambda axis: -result_strides[axis])
    text = [
        *unit.digits("item", [Digit(f"i{axis}", f"n{axis}", shape[axis]) for axis in order]),
        f"{how.type} total = 0;",
        *loops,
        f"{unit.writes('result', dtype, 1)}[item] = {to_memory(how.result('total'), dtype)};",
    ]
    unit.entry_for_each("fold", math.prod(shape), text)
    work.launches += unit.launches()


_GENERATORS: dict[str, Callable[[LibraryCall, Work], None]] = {
    "scatter_add": sorting.scatter_add,
    "fold": _fold,
    "cumsum": _cumsum,
    "argsort": sorting.argsort,
}
