"""Chooses the C routine for each library primitive, and lays out its arguments.

A source depends on dtypes and at most on a class of layout. Sizes and strides are arguments,
which arguments.h defines for both languages.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from minigluon.base import FLOATS, HALVES, DType, computing_dtype, float32, int32
from minigluon.compiler.fuse.plan import LibraryCall, Operand
from minigluon.compiler.ir.access import Access, Factor
from minigluon.compiler.ir.numerics import convert
from minigluon.support.cache import cached_property

Axis = tuple[Factor, ...]  # Outermost first, as in an `Access`.
Routine = tuple[str, list[int]]
_Axes = list[tuple[int, Sequence[Factor]]]  # Each with the place of the word that points to it.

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


@functools.cache
def _format(dtype: DType, of_result: DType) -> str:
    """Return the name in formats.h of an operand's dtype."""
    return dtype.name.upper() if dtype in HALVES or dtype != of_result else "AS_STORED"


@functools.lru_cache(maxsize=256)
def _source(template: str, dtype: DType, **more: object) -> str:
    stored, number, load, store = _ELEMENTS[dtype.name]
    macros = {
        "STORED": stored,
        "NUMBER": number,
        "BITS": "uint64_t" if dtype.itemsize == 8 else "uint32_t",
        "LOAD(x)": load,
        "STORE(x)": store,
        "CONVERTS": int(stored != number),
        "FORMAT": _format(dtype, dtype),
        **more,
    }
    lines = [f"#define {name} {meaning}\n" for name, meaning in macros.items()]
    return "".join([*lines, f'#include "{template}"\n'])


@functools.cache
def _structs() -> dict[str, dict[str, str]]:
    """Return the structs of arguments.h, each with the types of its fields in order."""
    text = Path(__file__).with_name("arguments.h").read_text("utf-8")
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    structs: dict[str, dict[str, str]] = {}
    for body, struct in re.findall(r"struct \{([^}]*)\} (\w+);", text):
        structs[struct] = {}
        for kind, names in re.findall(r"(\w+) ([\w, ]+);", body):
            structs[struct] |= dict.fromkeys(names.split(", "), kind)
    return structs


def _add_fields(struct: str, given: Mapping[str, Any], words: list[int], axes: _Axes) -> None:
    """Append a word for each field, those of inner structs included, and note which are axes."""
    kinds = _structs()[struct]
    assert len(given) == len(kinds), f"{struct} differs in {given.keys() ^ kinds.keys()}"
    for name, kind in kinds.items():
        if kind == "int64_t":
            words.append(int(given[name]))
        elif kind == "axis_at":
            axes.append((len(words), given[name]))
            words.append(0)
        else:
            _add_fields(kind, given[name], words, axes)


def _arguments(struct: str, **given: object) -> list[int]:
    """Return the words of a struct, followed by its axes as operand.h reads them."""
    words: list[int] = []
    axes: _Axes = []
    _add_fields(struct, given, words, axes)
    for place, factors in axes:
        if len(factors) > 1 or (factors and factors[0][0] == 1):  # Most have nothing to merge.
            factors = Access.of(factors).factors
        factors = factors or ((1, 0),)
        words[place] = len(words)
        words.append(len(factors))
        for factor in reversed(factors):
            words += factor
    return words


def _axes(operand: Operand) -> list[Axis]:
    axes = operand.access.split(operand.shape)
    assert axes is not None
    return axes


def _size(axis: Iterable[Factor]) -> int:
    total = 1
    for size, _ in axis:  # Each new size gets here hundreds of times.
        total *= size
    return total


def _innermost(axis: Axis) -> Factor:
    return axis[-1] if axis else (1, 0)


def _run(axis: Axis) -> int:
    """Return how many elements of `axis` in a row are neighbours in memory."""
    size, stride = _innermost(axis)
    return size if stride == 1 else 1


class _Matrix:
    """An operand of a product. What the choices below ask again and again is worked out once."""

    def __init__(self, batch: Axis, rows: Axis, columns: Axis, dtype: DType) -> None:
        self.batch, self.rows, self.columns, self.dtype = batch, rows, columns, dtype
        self.items, self.height, self.width = _size(batch), _size(rows), _size(columns)
        self.run_down, self.run_across = _run(rows), _run(columns)
        self.axes = {"batch": batch, "rows": rows, "columns": columns}

    @staticmethod
    @functools.lru_cache(maxsize=64)  # A model's products have few kinds of operands.
    def of(operand: Operand) -> _Matrix:
        batch, rows, columns = _axes(operand)
        return _Matrix(batch, rows, columns, operand.dtype)

    @cached_property
    def transposed(self) -> _Matrix:
        return _Matrix(self.batch, self.columns, self.rows, self.dtype)


def _product_source(template: str, a: _Matrix, b: _Matrix, c: _Matrix, **more: object) -> str:
    of_a, of_b = _format(a.dtype, c.dtype), _format(b.dtype, c.dtype)
    return _source(template, c.dtype, A_FORMAT=of_a, B_FORMAT=of_b, **more)


def _copy_cost(run: int) -> float:
    """Estimate the cycles that an element takes to move, in runs of `run`."""
    return min(1.2, 0.15 + 3 / run)


def _packs_a(a: _Matrix, n: int) -> bool:
    """Say whether to copy `a`: it is read often, and each step along k lands on a far line."""
    if len(a.columns) > 1 and a.columns[0][1] == 1:  # Windows with channels last share their lines.
        return False
    return n > 32 and abs(_innermost(a.columns)[1]) >= 128


def _pitch_in_place(b: _Matrix, m: int) -> int:
    """Return the stride of `b` along k if so few rows read it that it need not be packed, or 0."""
    plain = len(b.rows) == 1 and b.run_across == b.width
    return b.rows[0][1] if plain and m <= 64 and abs(b.rows[0][1]) <= 1024 else 0


class _Cost(NamedTuple):
    """An estimate of matmul.h's cycles, with vectors of eight."""

    total: float
    with_a_memo: float  # If b is packed already.


def _product_cost(a: _Matrix, b: _Matrix, c: _Matrix) -> _Cost:
    m, k, n = a.height, a.width, b.width
    tiles = max(m, 4) * max(-(-n // 8) / 2, 0.7) * k
    packing_b = k * n * min(_copy_cost(b.run_across), 0.25 + _copy_cost(b.run_down))
    packing_a = 0.0
    if _packs_a(a, n):
        packing_a = m * k * -(-n // 256) * (0.15 + _copy_cost(a.run_down))
    if c.run_across >= 4:
        storing = _copy_cost(c.run_across)
    elif c.run_down >= 16 and c.dtype.itemsize >= 4:  # Squares are transposed in registers.
        storing = 1.5
    else:
        storing = 3
    rest = tiles + packing_a + m * n * storing
    return _Cost(rest + packing_b, rest)


def _parts(k: int, blocks: int) -> int:
    """Return in how many parts to sum, so that a result of few `blocks` keeps threads busy."""
    return 1 << max(min(k // 1024, 16 // blocks).bit_length() - 1, 0)


def _matmul(call: LibraryCall) -> Routine:
    a, b, c = map(_Matrix.of, (*call.inputs, call.result))
    # The transposed product gives the same result, and may suit the layouts better.
    other = b.transposed, a.transposed, c.transposed
    for flipped, matrices in enumerate([(a, b, c), other]):
        if routine := _winograd(*matrices, flipped) or _few_rows(*matrices, flipped):
            return routine
    if not a.rows:
        return _matvec(a, b, c, swapped=False)
    if not b.columns:
        return _matvec(*other, swapped=True)
    cost, other_cost = _product_cost(a, b, c), _product_cost(*other)
    swapped = other_cost.total < cost.total
    if swapped:
        (a, b, c), cost, other_cost = other, other_cost, cost
    batch, m, n, k = a.items, a.height, b.width, a.width
    parts = _parts(k, batch * -(-m * n // 65536))
    pitch = _pitch_in_place(b, m) if b.dtype.itemsize >= 4 and parts == 1 else 0
    may_turn = a.dtype == b.dtype and not _packs_a(b.transposed, m)
    turns = may_turn and other_cost.with_a_memo < cost.total
    product = _product(a, b, c, swapped, parts) | {"b_pitch": pitch, "turns": turns}
    return _product_source("matmul.c", a, b, c), _arguments("matmul_arguments", **product)


def _product(a: _Matrix, b: _Matrix, c: _Matrix, swapped: int, parts: int) -> dict[str, object]:
    m, n, k = a.height, b.width, a.width
    sizes = {"batch": a.items, "m": m, "n": n, "k": k}
    choices = {"swapped": swapped, "packs_a": _packs_a(a, n), "parts": parts}
    return {**sizes, **choices, "b_pitch": 0, "turns": 0, "a": a.axes, "b": b.axes, "c": c.axes}


def _winograd(a: _Matrix, b: _Matrix, c: _Matrix, swapped: int) -> Routine | None:
    """Return winograd.c, if `a` holds windows of 3 by 3 at every position, and it would pay."""
    of_weights = len(a.rows) > 2 and a.rows[-2][0] == a.rows[-1][0] == 3
    positions, taps = (a.columns, a.rows) if of_weights else (a.rows, a.columns)
    if a.batch or len(positions) < 2 or len(taps) < 3:
        return None
    if c.dtype not in FLOATS or not a.dtype == b.dtype == c.dtype:
        return None
    (height, row_stride), (width, column_stride) = positions[-2:]
    if taps[-2:] != ((3, row_stride), (3, column_stride)):
        return None
    images, channels, filters = positions[:-2], taps[:-2], b.width
    tiles = _size(images) * -(-height // 2) * -(-width // 2)
    saved = 9 * _size(positions) - 16 * tiles  # Multiplications, for each channel and filter.
    if min(_size(channels), filters) < 32 or saved < max(512, 3 * _size(positions)):
        return None
    blocks = -(-_size(channels) // 64) * -(-filters // 64)
    parts = _parts(a.width, blocks) if of_weights else 1
    return _product_source("winograd.c", a, b, c), _arguments(
        "winograd_arguments",
        product=_product(a, b, c, swapped, parts),
        of_weights=of_weights,
        channels=_size(channels),
        tiles=tiles,
        height=height,
        width=width,
        row_stride=row_stride,
        column_stride=column_stride,
        image_axis=images,
        channel_axis=channels,
    )


def _few_rows(a: _Matrix, b: _Matrix, c: _Matrix, swapped: int) -> Routine | None:
    """Return few_rows.c, if each column of `b` is one run, and too few rows read it to pack it."""
    m, k, n = a.height, a.width, b.width
    if m > 12 or b.run_down < 64 or n < 64:
        return None
    if computing_dtype(c.dtype) != float32 or len(a.columns) != 1 or len(b.rows) != 1:
        return None
    sizes = {"batch": a.items, "m": m, "n": n, "k": k, "swapped": swapped}
    arguments = _arguments("few_rows_arguments", **sizes, a=a.axes, b=b.axes, c=c.axes)
    return _product_source("few_rows.c", a, b, c), arguments


def _runs_of(axis: Axis, run: int) -> Axis:
    """Return the axis that steps from each run of `run` elements to the next."""
    size, stride = _innermost(axis)
    return (*axis[:-1], (size // run, stride * run))


def _matvec(x: _Matrix, b: _Matrix, y: _Matrix, swapped: bool) -> Routine:
    (k_size, k_stride), (n_size, n_stride) = _innermost(b.rows), _innermost(b.columns)
    run_k = math.gcd(k_size, _innermost(x.columns)[0])
    run_n = math.gcd(n_size, _innermost(y.columns)[0])
    # Vectors lie along the axis where b's elements are closest together.
    along_k = run_k >= 4 and (run_n < 4 or (abs(k_stride), -run_k) < (abs(n_stride), -run_n))
    b_stride = k_stride if along_k else n_stride
    if along_k:
        run, stride = run_k, _innermost(x.columns)[1]
        x = _Matrix(x.batch, x.rows, _runs_of(x.columns, run), x.dtype)
        b = _Matrix(b.batch, _runs_of(b.rows, run), b.columns, b.dtype)
    else:
        run, stride = run_n, _innermost(y.columns)[1]
        y = _Matrix(y.batch, y.rows, _runs_of(y.columns, run), y.dtype)
        b = _Matrix(b.batch, b.rows, _runs_of(b.columns, run), b.dtype)
    gathers = b_stride != 1 and run >= 4
    at_least = 4 if gathers else max(width for width in (1, 4, 8, 16) if width <= run)
    macros = {"ALONG_K": int(along_k), "RUN_AT_LEAST": at_least, "GATHERS": int(gathers)}
    sizes = {"batch": b.items, "n": b.width, "k": b.height}
    runs = {"run": run, "stride": stride, "b_stride": b_stride}
    operands = {"swapped": swapped, "x": x.axes, "b": b.axes, "y": y.axes}
    arguments = _arguments("matvec_arguments", **sizes, **runs, **operands)
    return _product_source("matvec.c", x, b, y, **macros), arguments


def _joined(axes: Sequence[Axis]) -> Axis:
    return tuple(factor for axis in axes for factor in axis)


def _lines(operand: Operand, axis: int) -> dict[str, object]:
    axes = _axes(operand)
    outer, inner = _joined(axes[:axis]), _joined(axes[axis + 1 :])
    sizes = {"outer": _size(outer), "length": operand.shape[axis], "inner": _size(inner)}
    return {**sizes, "stride": _innermost(axes[axis])[1], "outer_axis": outer, "inner_axis": inner}


def _scatter_add(call: LibraryCall) -> Routine:
    (updates, index), axis = call.inputs, call.node.attrs.axis
    source = _source("scatter_add.c", updates.dtype, INDEX=f"{index.dtype.name}_t")
    operands = {"updates": _lines(updates, axis), "index": _lines(index, axis)}
    return source, _arguments("scatter_add_arguments", **operands, length=call.result.shape[axis])


def _scatter_max(call: LibraryCall) -> Routine:
    rows, ids = call.inputs
    row_stride, column_stride, id_stride = (_innermost(a)[1] for a in (*_axes(rows), *_axes(ids)))
    return _source("scatter_max.c", rows.dtype, INDEX=f"{ids.dtype.name}_t"), _arguments(
        "scatter_max_arguments",
        count=rows.shape[0],
        width=rows.shape[1],
        length=call.result.shape[0],
        row_stride=row_stride,
        column_stride=column_stride,
        id_stride=id_stride,
    )


def _cumsum(call: LibraryCall) -> Routine:
    (x,), axis = call.inputs, call.node.attrs.axis
    return _source("cumsum.c", x.dtype), _arguments("lines", **_lines(x, axis))


def _argsort(call: LibraryCall) -> Routine:
    (x,), (axis, descending) = call.inputs, call.node.attrs
    order = {"descending": descending, "count": call.result.shape[axis]}
    return _source("argsort.c", x.dtype), _arguments(
        "argsort_arguments", x=_lines(x, axis), **order
    )


def _bits_of(number: float) -> int:
    return int(convert(number, float32).view(int32))


def _attention(call: LibraryCall) -> Routine:
    how = call.node.attrs
    operands = dict(zip((*how.given, "incoming"), call.inputs))
    numbers = {
        f"{name}_at": how.given.index(name) if name in operands else -1
        for name in ("bias", "mask", "offset", "seed")
    }
    axes = {
        name: _Matrix.of(operands.get(name, operands["query"])).axes  # What is absent is not read.
        for name in ("query", "key", "value", "bias", "mask", "incoming")
    }
    (batch, rows, width), (_, keys, value_width) = operands["query"].shape, operands["value"].shape
    draw, threshold, gain = how.dropout or (0, 0, 1)
    return _source(f"{call.node.op}.c", call.result.dtype), _arguments(
        "attention_arguments",
        batch=batch,
        rows=rows,
        keys=keys,
        width=width,
        value_width=value_width,
        queries=rows // how.heads,
        causal=how.causal,
        leaves_out=how.fill is None,
        scale=_bits_of(how.scale),
        fill=_bits_of(-math.inf if how.fill is None else how.fill),
        gain=_bits_of(gain),
        threshold=threshold,
        draw=draw,
        seed_stride=_innermost(operands["seed"].access.factors)[1] if how.dropout else 0,
        result_at=len(call.inputs),
        **numbers,
        **axes,
    )


# The operands of each convolution, and then its result.
_CONVOLVED = {"convolution": "xwy", "convolution_data": "ywx", "convolution_weight": "xyw"}


def _depthwise(call: LibraryCall) -> Routine:
    names, how = _CONVOLVED[call.node.op], call.node.attrs
    operands = dict(zip(names, (*call.inputs, call.result)))
    fields: dict[str, object] = {}
    for name, operand in operands.items():
        image, channel, row, column = (_innermost(axis)[1] for axis in _axes(operand))
        fields[name] = {
            "operand": names.index(name),
            "height": operand.shape[2],
            "width": operand.shape[3],
            "image_stride": channel if name == "w" else image,
            "channel_stride": image if name == "w" else channel,
            "row_stride": row,
            "column_stride": column,
        }
    for name in ("stride", "dilate", "pad"):
        fields[name] = dict(zip(("down", "across"), getattr(how, name)))
    batch, channels, _, _ = operands["x"].shape
    return _source("depthwise.c", float32, GROUP=channels // how.groups), _arguments(
        "depthwise_arguments",
        wanted="xwy".index(names[-1]),
        batch=batch,
        channels=channels,
        **fields,
    )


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
    *rows, (run, from_stride, to_stride) = positions
    planes = _joined(axes[: -2 * rank])
    return _source("fold.c", windows.dtype), _arguments(
        "fold_arguments",
        planes=_size(planes),
        plane_size=math.prod(space),
        taps=math.prod(size for size, _, _ in taps),
        rows=math.prod(size for size, _, _ in rows),
        run=run,
        from_stride=from_stride,
        to_stride=to_stride,
        from_planes=planes,
        from_taps=[(size, stride) for size, stride, _ in taps],
        from_rows=[(size, stride) for size, stride, _ in rows],
        to_taps=[(size, stride) for size, _, stride in taps],
        to_rows=[(size, stride) for size, _, stride in rows],
    )


_ROUTINES: dict[str, Callable[[LibraryCall], Routine]] = {
    "matmul": _matmul,
    "scatter_add": _scatter_add,
    "scatter_max": _scatter_max,
    **dict.fromkeys(_CONVOLVED, _depthwise),
    "fold": _fold,
    "cumsum": _cumsum,
    "argsort": _argsort,
    "top": _argsort,
    "attention": _attention,
    "attention_gradient": _attention,
}
