"""Gradients that hold only the rows that were looked up, and updates of only those rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import DType, MXNetError, Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.backend.cpu import memory
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Value
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context, cpu
from minigluon.core import creation
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of, place_of
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import Heads, prepare_write
from minigluon.ndarray.sparse.arrays import (
    Entries,
    RowSparseNDArray,
    in_storage,
    integers,
    numbered,
    on_host,
    padded_length,
    put_rows,
)


def _scattered_rows(gradient: Value) -> list[Value]:
    """Return rows, values, rows, values... if `gradient` is a sum of scatters of whole rows."""
    (height, *row), pending = gradient.shape, [gradient]
    pairs: list[Value] = []
    while pending:
        term = pending.pop()
        if term.size != gradient.size or not term.size:
            return []
        if term.op in ("reshape", "add", "cast") and term.dtype.kind != "i":
            pending += term.inputs
            continue
        if term.op != "scatter_add":
            return []
        (updates, index), axis = term.inputs, term.attrs.axis
        index, count = index.inputs[0] if index.op == "broadcast" else index, updates.shape[axis]
        along_rows = term.shape[axis] == height and math.prod(term.shape[:axis]) == 1
        if not along_rows or index.size != count or index.shape[axis - term.ndim :][:1] != (count,):
            return []
        pairs += (
            ir.reshape(index, (count,)),
            ir.cast(ir.reshape(updates, (count, *row)), gradient.dtype),
        )
    return pairs


def _without_scatters(graph: ir.Graph, sparse: tuple[bool, ...]) -> tuple[ir.Graph, list[int]]:
    """Return a graph that gives (rows, values) pairs for the `sparse` results, and how many for
    each. A count of 0 means that the result stays dense."""
    outputs, counts = [], []
    for gradient, wanted in zip(graph.outputs, sparse, strict=True):
        pairs = _scattered_rows(gradient) if wanted else []
        outputs += pairs or [gradient]
        counts.append(len(pairs) // 2)
    return ir.Graph(graph.inputs, tuple(outputs)), counts


def gradients(program: Program, operands: list[Buffer], targets: Heads) -> Heads:
    """Run a backward program. A dense target receives its result, and a sparse one is left alone.

    The result for a row-sparse target skips the scatter that would spread it over a whole table.
    """
    sparse = tuple(isinstance(target, RowSparseNDArray) for target in targets)
    variant, counts = program.variant(_without_scatters, sparse)
    dense = [x if x is not None and x.stype == "default" else None for x in targets]
    into: list[Buffer | None] = []
    for target, count in zip(dense, counts):
        into += [None] * 2 * count or [None if target is None else buffer_of(target)]
    results = iter(variant.run(operands, into))
    found: Heads = []
    for table, target, count in zip(targets, dense, counts):
        if count:
            assert table is not None
            parts = [np.asarray(next(results)) for _ in range(2 * count)]
            rows = np.concatenate(parts[::2]).astype(int64).clip(0, table.shape[0] - 1)
            entries = _summed_by_row(rows, parts[1] if count == 1 else np.concatenate(parts[1::2]))
            found.append(RowSparseNDArray(table.shape, program.ctx, entries))
        else:
            data = next(results)
            found.append(NDArray(data, program.ctx) if target is None else target)
    return found


def _summed_by_row(rows: np.ndarray, values: np.ndarray) -> Entries:
    """Do as `summed`, into new memory, by a scatter into a table of just the rows that occur."""
    distinct, places = numbered(rows.astype(int64, copy=False))
    (sums,) = _scatter(values.shape, values.dtype).run([values, places])
    return Entries(distinct, np.asarray(sums)[: len(distinct)])


@functools.lru_cache(64)
def _scatter(shape: Shape, dtype: DType) -> Program:
    """The result has room for every row to differ, so that one program serves every batch."""
    values, places = ir.placeholder(shape, dtype), ir.placeholder(shape[:1], int64)
    sums = ir.scatter_add(values, ir.along(places, 0, len(shape)), 0, shape[0])
    return Program(ir.Graph((values, places), (sums,)), cpu(), imperative=True)


def update(step: Callable[..., Any], grad: Any, arrays: Sequence[NDArray], lazily: bool) -> None:
    """Call `step(grad, *arrays)`, which writes into the arrays, on dense stand-ins for them all.

    With `lazily`, the stand-ins hold only the rows that a row-sparse `grad` has.
    """
    if lazily and isinstance(grad, RowSparseNDArray):
        _update_rows(step, grad, arrays)
        return
    dense = [in_storage(x, "default") for x in arrays]
    step(in_storage(grad, "default"), *dense)
    for array, stand_in in zip(arrays, dense):
        if stand_in is not array:
            array[:] = stand_in


def _update_rows(
    step: Callable[..., Any], grad: RowSparseNDArray, arrays: Sequence[NDArray]
) -> None:
    for array in arrays:
        if len(array) != len(grad):
            raise MXNetError(
                f"a lazy update's weight and states need the gradient's {len(grad)} rows, "
                f"got one of shape {array.shape}"
            )
    rows, values = grad._entries
    if not len(rows):
        return
    parts = [_padded(values, None, grad.ctx), *(_rows_of(array, rows) for array in arrays)]
    step(*parts)
    for array, part in zip(arrays, parts[1:]):
        if isinstance(array, RowSparseNDArray):
            array._check_writable("assignment")
            array._as_table().write(rows, on_host(part)[: len(rows)])
            array._adopt_source(None)
        elif _is_plain(array):
            prepare_write(array, "assignment")
            put_rows(on_host(array), rows, on_host(part)[: len(rows)])
            array._adopt_source(None)
        else:
            dense = in_storage(array, "default")
            dense[rows] = part[: len(rows)]
            if dense is not array:
                array[:] = dense


def _is_plain(array: NDArray) -> bool:
    """Tell whether NumPy may read and write the rows. An operator is planned for each count."""
    return array.stype == "default" and array.ctx.device.is_host and not modes.recording


def _padded(table: np.ndarray, rows: np.ndarray | None, ctx: Context) -> NDArray:
    """Copy some `rows`, or all. Add rows of zeros, which add nothing to a norm and are dropped."""
    count = len(table if rows is None else rows)
    padded = memory.empty((padded_length(count), *table.shape[1:]), table.dtype)
    padded[count:] = 0
    if rows is None:
        padded[:count] = table
    elif table.flags.c_contiguous:  # `take` is the quicker, but copies a table that has gaps.
        table.take(rows, 0, padded[:count], "clip")  # In its default mode it buffers the result.
    else:
        padded[:count] = table[rows]
    return NDArray(padded if ctx.device.is_host else ctx.device.copy_of(padded), ctx)


def _rows_of(array: NDArray, rows: np.ndarray) -> NDArray:
    if isinstance(array, RowSparseNDArray):
        return _padded(array._as_table().values, rows, array.ctx)
    if _is_plain(array):
        return _padded(on_host(array), rows, array.ctx)
    chosen = creation.array(np.resize(rows, padded_length(len(rows))), array.ctx, int64)
    part = invoke("take", in_storage(array, "default"), chosen)
    part[len(rows) :] = 0
    return part


def selected(array: NDArray, indices: NDArray) -> NDArray:
    """Return the rows of `array` at `indices`, clipped into range, in its place on the tape."""
    rows = np.unique(integers(indices).clip(0, len(array) - 1))
    chosen = creation.array(np.resize(rows, padded_length(len(rows))), array.ctx, int64)
    values = invoke("take", array.detach(), chosen).asnumpy()[: len(rows)]
    result = RowSparseNDArray(array.shape, array.ctx, Entries(rows, values))
    result._source = place_of(array)
    return result
