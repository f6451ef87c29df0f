"""Chooses the C routine for each library primitive, and lays out its arguments.

A source depends on dtypes and at most on a class of layout. Sizes and strides are arguments, in
the order of the routine's `settings`, followed by its axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from minigluon.base import FLOATS, DType
from minigluon.compiler.fuse.plan import LibraryCall, Operand
from minigluon.compiler.ir.access import Access, Factor

Axis = tuple[Factor, ...]  # Outermost first, as in an `Access`.
Routine = tuple[str, list[int]]

# In memory, in sums, and the casts each way. Unsigned sums wrap, and a sum of bools is their "or".
_ELEMENTS = {
    "float16": ("uint16_t", "float", "mg_from_float16(x)", "mg_to_float16(x)"),
    "bfloat16": ("uint16_t", "float", "mg_from_bfloat16(x)", "mg_to_bfloat16(x)"),
    "float32": ("float", "float", "(x)", "(x)"),
    "float64": ("double", "double", "(x)", "(x)"),
    "int8": ("int8_t", "uint32_t", "((uint32_t)(x))", "((int8_t)(x))"),
    "uint8": ("uint8_t", "uint32_t", "((uint32_t)(x))", "((uint8_t)(x))"),
    "int32": ("uint32_t", "uint32_t", "(x)", "(x)"),
    "int64": ("uint64_t", "uint64_t", "(x)", "(x)"),
    "bool": ("uint8_t", "uint32_t", "((uint32_t)(x))", "((x) != 0)"),
}


def prepare(call: LibraryCall) -> Routine:
    """Return the source and the args of the step that does `call`.

    Its operands are the call's inputs and then the result, each advanced by its access's offset.
    """
    return _ROUTINES[call.node.op](call)


def _source(template: str, dtype: DType, **more: object) -> str:
    stored, number, load, store = _ELEMENTS[dtype.name]
    macros = {
        "STORED": stored,
        "NUMBER": number,
        "BITS": "uint64_t" if dtype.itemsize == 8 else "uint32_t",
        "LOAD(x)": load,
        "STORE(x)": store,
        "CONVERTS": int(stored != number),
        **more,
    }
    lines = [f"#define {name} {meaning}\n" for name, meaning in macros.items()]
    return "".join([*lines, f'#include "{template}"\n'])


def _words(*axes: Iterable[Factor]) -> list[int]:
    """Write axes as operand.h reads them."""
    words = []
    for axis in axes:
        factors = Access.of(axis).factors or ((1, 0),)
        words += [len(factors), *(word for factor in reversed(factors) for word in factor)]
    return words


def _axes(operand: Operand) -> list[Axis]:
    axes = operand.access.split(operand.shape)
    assert axes is not None
    return axes


def _size(axis: Iterable[Factor]) -> int:
    return math.prod(size for size, _ in axis)


def _innermost(axis: Axis) -> Factor:
    return axis[-1] if axis else (1, 0)


def _run(axis: Axis) -> int:
    """Return how many elements of `axis` in a row are neighbours in memory."""
    size, stride = _innermost(axis)
    return size if stride == 1 else 1


class _Matrix(NamedTuple):
    batch: Axis
    rows: Axis
    columns: Axis

    def transposed(self) -> _Matrix:
        return _Matrix(self.batch, self.columns, self.rows)


def _copy_cost(run: int) -> float:
    """Estimate the cycles that an element takes to move, in runs of `run`."""
    return min(1.2, 0.15 + 3 / run)


def _packs_a(a: _Matrix, n: int) -> bool:
    """Say whether to copy `a`: it is read often, and each step along k lands on a far line."""
    return n > 32 and abs(_innermost(a.columns)[1]) >= 128


def _pitch_in_place(b: _Matrix, m: int) -> int:
    """Return the stride of `b` along k if so few rows read it that it need not be packed, or 0."""
    plain = len(b.rows) == 1 and _run(b.columns) == _size(b.columns)
    return b.rows[0][1] if plain and m <= 64 and abs(b.rows[0][1]) <= 1024 else 0


def _product_cost(a: _Matrix, b: _Matrix, c: _Matrix) -> float:
    """Estimate matmul.h's cycles, with vectors of eight."""
    m, k, n = _size(a.rows), _size(a.columns), _size(b.columns)
    tiles = max(m, 4) * max(-(-n // 8) / 2, 0.7) * k
    packing = k * n * min(_copy_cost(_run(b.columns)), 0.25 + _copy_cost(_run(b.rows)))
    if _packs_a(a, n):
        packing += m * k * -(-n // 256) * (0.15 + _copy_cost(_run(a.rows)))
    return tiles + packing + m * n * (3 if _run(c.columns) < 4 else _copy_cost(_run(c.columns)))


def _parts(k: int, blocks: int) -> int:
    """Return in how many parts to sum, so that a result of few `blocks` keeps threads busy."""
    return 1 << max(min(k // 1024, 16 // blocks).bit_length() - 1, 0)


def _matmul(call: LibraryCall) -> Routine:
    a, b, c = (_Matrix(*_axes(operand)) for operand in (*call.inputs, call.result))
    # The transposed product gives the same result, and may suit the layouts better.
    other = b.transposed(), a.transposed(), c.transposed()
    for flipped, matrices in enumerate([(a, b, c), other]):
        if routine := _winograd(*matrices, flipped, call.result.dtype):
            return routine
    if not a.rows or not b.columns:
        swapped = bool(a.rows)
    else:
        swapped = _product_cost(*other) < _product_cost(a, b, c)
    if swapped:
        a, b, c = other
    if not a.rows:
        return _matvec(a, b, c, swapped, call.result.dtype)
    batch, m, n, k = _size(a.batch), _size(a.rows), _size(b.columns), _size(a.columns)
    parts = _parts(k, batch * -(-m * n // 65536))
    pitch = _pitch_in_place(b, m) if call.result.dtype.itemsize >= 4 and parts == 1 else 0
    settings = [batch, m, n, k, int(swapped), int(_packs_a(a, n)), pitch, parts]
    return _source("matmul.c", call.result.dtype), settings + _words(*a, *b, *c)


def _winograd(a: _Matrix, b: _Matrix, c: _Matrix, swapped: int, dtype: DType) -> Routine | None:
    """Return winograd.c, if `a` holds windows of 3 by 3 at every position, and it would pay."""
    of_weights = [size for size, _ in a.rows[-2:]] == [3, 3] and len(a.rows) > 2
    positions, taps = (a.columns, a.rows) if of_weights else (a.rows, a.columns)
    if dtype not in FLOATS or a.batch or len(positions) < 2 or len(taps) < 3:
        return None
    (height, row_stride), (width, column_stride) = positions[-2:]
    if taps[-2:] != ((3, row_stride), (3, column_stride)):
        return None
    images, channels, filters = positions[:-2], taps[:-2], _size(b.columns)
    tiles = _size(images) * -(-height // 2) * -(-width // 2)
    saved = 9 * _size(positions) - 16 * tiles  # Multiplications, for each channel and filter.
    if min(_size(channels), filters) < 32 or saved < max(512, 3 * _size(positions)):
        return None
    m, k = _size(a.rows), _size(a.columns)
    parts = _parts(k, -(-_size(channels) // 64) * -(-filters // 64)) if of_weights else 1
    product = [1, m, filters, k, swapped, int(_packs_a(a, filters)), 0, parts, *_words(*a, *b, *c)]
    picture = [int(of_weights), _size(channels), tiles, height, width, row_stride, column_stride]
    return _source("winograd.c", dtype), product + picture + _words(images, channels)


def _runs_of(axis: Axis, run: int) -> Axis:
    """Return the axis that steps from each run of `run` elements to the next."""
    size, stride = _innermost(axis)
    return (*axis[:-1], (size // run, stride * run))


def _matvec(x: _Matrix, b: _Matrix, y: _Matrix, swapped: bool, dtype: DType) -> Routine:
    (k_size, k_stride), (n_size, n_stride) = _innermost(b.rows), _innermost(b.columns)
    run_k = math.gcd(k_size, _innermost(x.columns)[0])
    run_n = math.gcd(n_size, _innermost(y.columns)[0])
    # Vectors lie along the axis where b's elements are closest together.
    along_k = run_k >= 4 and (run_n < 4 or (abs(k_stride), -run_k) < (abs(n_stride), -run_n))
    b_stride = k_stride if along_k else n_stride
    if along_k:
        run, stride = run_k, _innermost(x.columns)[1]
        x = x._replace(columns=_runs_of(x.columns, run))
        b = b._replace(rows=_runs_of(b.rows, run))
    else:
        run, stride = run_n, _innermost(y.columns)[1]
        y = y._replace(columns=_runs_of(y.columns, run))
        b = b._replace(columns=_runs_of(b.columns, run))
    gathers = b_stride != 1 and run >= 4
    at_least = 4 if gathers else max(width for width in (1, 4, 8, 16) if width <= run)
    sizes = [_size(b.batch), _size(b.columns), _size(b.rows)]
    settings = [*sizes, int(swapped), run, stride, b_stride]
    macros = {"ALONG_K": int(along_k), "RUN_AT_LEAST": at_least, "GATHERS": int(gathers)}
    source = _source("matvec.c", dtype, **macros)
    return source, settings + _words(x.batch, x.columns, *b, y.batch, y.columns)


def _joined(axes: Sequence[Axis]) -> Axis:
    return tuple(factor for axis in axes for factor in axis)


def _extents(operand: Operand, axis: int) -> list[int]:
    shape = operand.shape
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def _lines(operand: Operand, axis: int) -> list[int]:
    """Write an operand as lines.h reads it."""
    axes = _axes(operand)
    return _words(_joined(axes[:axis]), axes[axis], _joined(axes[axis + 1 :]))


def _scatter_add(call: LibraryCall) -> Routine:
    (updates, index), axis = call.inputs, call.node.attrs.axis
    source = _source("scatter_add.c", updates.dtype, INDEX=f"{index.dtype.name}_t")
    settings = [*_extents(updates, axis), call.result.shape[axis]]
    return source, settings + _lines(updates, axis) + _lines(index, axis)


def _cumsum(call: LibraryCall) -> Routine:
    (x,), axis = call.inputs, call.node.attrs.axis
    return _source("cumsum.c", x.dtype), _extents(x, axis) + _lines(x, axis)


def _argsort(call: LibraryCall) -> Routine:
    (x,), (axis, descending) = call.inputs, call.node.attrs
    return _source("argsort.c", x.dtype), [*_extents(x, axis), int(descending), *_lines(x, axis)]


def _fold(call: LibraryCall) -> Routine:
    (windows,), (steps, dilations) = call.inputs, call.node.attrs
    rank = len(steps)
    axes, space = _axes(windows), call.result.shape[-rank:]
    pitches = [math.prod(space[axis + 1 :]) for axis in range(rank)]
    # Positions and taps alike: (size, stride among the windows, stride in the plane).
    loops = [
        (*_innermost(axis), pitch * by)
        for axis, pitch, by in zip(axes[-2 * rank :], pitches * 2, (*steps, *dilations))
    ]
    positions, taps = loops[:rank], loops[rank:]
    if taps[-1][0] > positions[-1][0]:  # The longer loop goes innermost.
        positions, taps = taps, positions
    *rows, run = positions
    sources = [[(size, stride) for size, stride, _ in part] for part in (taps, rows)]
    targets = [[(size, stride) for size, _, stride in part] for part in (taps, rows)]
    planes = _joined(axes[: -2 * rank])
    settings = [_size(planes), math.prod(space), *map(_size, sources), *run]
    return _source("fold.c", windows.dtype), settings + _words(planes, *sources, *targets)


_ROUTINES: dict[str, Callable[[LibraryCall], Routine]] = {
    "matmul": _matmul,
    "scatter_add": _scatter_add,
    "fold": _fold,
    "cumsum": _cumsum,
    "argsort": _argsort,
}
