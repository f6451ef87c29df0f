"""The NumPy back end: each primitive in turn. It defines what the generated kernels must give."""

from __future__ import annotations

import contextvars
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    MXNetError,
    Shape,
    computing_dtype,
    float32,
    float64,
    int64,
)
from minigluon.compiler.backend import philox
from minigluon.compiler.backend.cpu.memory import OutOfMemoryError
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.convolution import decomposed
from minigluon.compiler.ir.pointwise import POINTWISE, numpy_form
from minigluon.compiler.ir.primitives import CONVOLUTIONS, GENERATORS, VIEWS, Region, complaint_of
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.value import number_of, placeholder

Array = np.ndarray

_LONGEST_SUM = 1 << 16  # That is left to BLAS in float32, which can be 2% off after 10^8 terms.


def _silenced(function: Callable[..., list[Array]], arrays: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        return function(arrays)


# NumPy is not to warn of overflow and the like, since kernels do not. From NumPy 2 on it keeps
# that setting in the context, and entering a prepared one costs a tenth of an `errstate`.
_quiet = None
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    _quiet = contextvars.Context()
    _quiet.run(np.seterr, all="ignore")


def out_of_memory(error: MemoryError) -> OutOfMemoryError:
    """Return our error for NumPy's."""
    return OutOfMemoryError(
        f"out of memory: {error}. Use smaller arrays, or drop those that are no longer needed."
    )


class Executable:
    """Runs `graph`. Its last outputs are written into the inputs that `updates` lists."""

    def __init__(self, graph: Graph, updates: Sequence[int]) -> None:
        self._updates, self._compute = updates, _straight_line(graph)

    def __call__(self, arrays: Sequence[Array], into: Sequence[Array | None] = ()) -> list[Array]:
        run = _silenced if _quiet is None else _quiet.copy().run
        try:
            results = run(self._compute, arrays)
        except MemoryError as error:
            raise out_of_memory(error) from None
        if into or self._updates:
            for position in self._updates[::-1]:
                arrays[position][...] = results.pop()
            for i, target in enumerate(into):
                if target is not None:
                    target[...] = results[i]
                    results[i] = target
        return results


def _straight_line(graph: Graph) -> Callable[[Sequence[Array]], list[Array]]:
    """Return a Python function with a statement for each node.

    On small arrays, a loop over the nodes would cost as much as NumPy does. The text holds only
    numbered names.
    """
    operands = {node: _operands(node) for node in graph.nodes}
    last_use = {value: node for node in graph.nodes for value in operands[node]}
    returned = set(graph.outputs)
    names = {value: f"v{i}" for i, value in enumerate((*graph.inputs, *graph.nodes))}
    scope: dict[str, Any] = {"dense": np.asarray, "copy": np.array}
    lines = [f"[{', '.join(names[value] for value in graph.inputs)}] = arrays"]
    for node in graph.nodes:
        name = names[node]
        if node.op == "constant":
            scope[name] = number_of(node)
        elif node in last_use or node in returned:
            scope[f"make_{name}"] = _loop(node, graph) if node.op == "loop" else _function(node)
            lines.append(f"{name} = make_{name}({', '.join(names[x] for x in operands[node])})")
            spent = [x for x in dict.fromkeys(operands[node]) if last_use[x] is node]
            lines += [f"del {names[x]}" for x in spent if x.inputs and x not in returned]
    first = {output: i for i, output in reversed(list(enumerate(graph.outputs)))}
    results = [
        f"{'dense' if _owns_memory(x) and first[x] == i else 'copy'}({names[x]}, order='C')"
        for i, x in enumerate(graph.outputs)
    ]
    lines = ["def compute(arrays):", *lines, f"return [{', '.join(results)}]"]
    exec(_compiled("\n    ".join(lines)), scope)
    return scope.pop("compute")


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> types.CodeType:
    return compile(source, "<minigluon graph>", "exec")


def _owns_memory(node: Value) -> bool:
    return (
        node.op not in VIEWS and node.op not in GENERATORS and node.op not in ("input", "require")
    )


def _operands(node: Value) -> Sequence[Value]:
    """Leave it to NumPy to broadcast where it will, which is quicker."""
    if node.op in POINTWISE and any(value.op != "broadcast" for value in node.inputs):
        return [value.inputs[0] if value.op == "broadcast" else value for value in node.inputs]
    return node.inputs


def _function(node: Value) -> Callable[..., Array]:
    if node.op in POINTWISE or node.op == "cast":
        return numpy_form(node)
    if node.op in CONVOLUTIONS:
        inputs = tuple(placeholder(*value.type) for value in node.inputs)
        run = Executable(simplify(Graph(inputs, (decomposed(node.on(inputs)),))), ())
        return lambda *arrays: run(arrays)[0]
    primitive = _PRIMITIVES[node.op]
    return functools.partial(primitive, node)


def _loop(node: Value, graph: Graph) -> Callable[..., Any]:
    """Return the function that gives the contents of each of a loop's items."""
    loop, items = node.attrs[0], graph.users[node]
    step, kept = loop.body_for(items)
    body = Executable(simplify(step), ())

    def run(*arrays: Array) -> dict[Any, Array]:
        given = dict(zip(loop.inputs, arrays))
        stacks = {x.attrs: np.zeros(x.shape, x.dtype) for x in items if x.attrs[0] == "stacked"}
        carries = [arrays[position] for position in kept]
        for t in loop.steps if not loop.guarded or arrays[-1] else ():
            slices = [given[value][t, ...] for value in loop.slices]
            results = body([*carries, *slices, *(given[value] for value in loop.constants)])
            carries = results[: len(kept)]
            for stack, result in zip(stacks.values(), results[len(kept) :]):
                stack[t] = result
        return stacks | {("final", loop.carries[i]): x for i, x in zip(kept, carries)}

    return run


def _index(region: Region, shape: Shape) -> tuple[slice, ...]:
    stops = [start + n * step for (start, step), n in zip(region, shape)]
    return tuple(
        slice(start, stop if stop >= 0 else None, step)
        for (start, step), stop in zip(region, stops)
    )


def _accumulating(x: Array) -> Array:
    """Widen so that long sums stay accurate. Integers wrap to the same result either way."""
    return x.astype(float64 if x.dtype in FLOATS else int64, copy=False)


def _window(node: Value, x: Array) -> Array:
    stride, dilation = node.attrs
    lead, space = x.strides[: -len(stride)], x.strides[-len(stride) :]
    strides = [*lead, *(step * by for step, by in zip(space * 2, (*stride, *dilation)))]
    raw = x.view(f"u{x.itemsize}")  # as_strided would lose bfloat16.
    return np.lib.stride_tricks.as_strided(raw, node.shape, strides, writeable=False).view(x.dtype)


def _fold(node: Value, windows: Array) -> Array:
    stride, dilation = node.attrs
    positions, kernel = (
        windows.shape[-2 * len(stride) : -len(stride)],
        windows.shape[-len(stride) :],
    )
    total = np.zeros(node.shape, computing_dtype(node.dtype))
    for tap in np.ndindex(*kernel):
        region = tuple((i * by, step) for i, by, step in zip(tap, dilation, stride))
        part: tuple[Any, ...] = (..., *_index(region, positions))
        total[part] += windows[(..., *tap)].astype(total.dtype)
    return total.astype(node.dtype, copy=False)


def _place(node: Value, fill: Array, *pieces: Array) -> Array:
    result = np.full(node.shape, fill, node.dtype)
    for piece, region in zip(pieces, node.attrs):
        result[_index(region, piece.shape)] = piece
    return result


def _reduce(node: Value, x: Array) -> Array:
    how, axes = node.attrs
    x = x.astype(computing_dtype(x.dtype), copy=False)
    wide = float64 if x.dtype in FLOATS else int64
    if how in ("sum", "prod"):
        result = (np.add if how == "sum" else np.multiply).reduce(x, axes, wide, keepdims=True)
    else:
        result = (np.maximum if how == "max" else np.minimum).reduce(x, axes, keepdims=True)
    return _rounded(result, node)


def _rounded(x: Array, node: Value) -> Array:
    return x.astype(computing_dtype(node.dtype), copy=False).astype(node.dtype, copy=False)


def _gather(node: Value, data: Array, index: Array) -> Array:
    (axis,) = node.attrs
    return np.take_along_axis(data, np.clip(index.astype(int64), 0, data.shape[axis] - 1), axis)


def _scatter_add(node: Value, updates: Array, index: Array) -> Array:
    (axis,) = node.attrs
    places: list[Array] = list(np.indices(updates.shape, sparse=True))
    places[axis] = np.clip(index.astype(int64), 0, node.shape[axis] - 1)
    updates = _accumulating(updates)
    total = np.zeros(node.shape, updates.dtype)
    np.add.at(total, tuple(places), updates)
    return _rounded(total, node)


def _matmul(node: Value, a: Array, b: Array) -> Array:
    if node.dtype in HALVES:
        a, b = (x.astype(computing_dtype(node.dtype)) for x in (a, b))
    length = a.shape[-1]
    if length <= _LONGEST_SUM or a.dtype != float32:
        return (a @ b).astype(node.dtype, copy=False)
    total = np.zeros(node.shape, float64)
    for start in range(0, length, _LONGEST_SUM):
        total += a[..., start : start + _LONGEST_SUM] @ b[..., start : start + _LONGEST_SUM, :]
    return _rounded(total, node)


def _argsort(node: Value, x: Array) -> Array:
    axis, descending = node.attrs
    x = x.astype(computing_dtype(x.dtype), copy=False)
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(int64, copy=False)
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable").astype(int64, copy=False)
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def _random(node: Value, key: Array) -> Array:
    seed, offset = (int(word) % 2**64 for word in key)
    return philox.random_bits(seed, offset + node.attrs[0], node.size).reshape(node.shape)


def _host(node: Value, *arrays: Array) -> Any:
    try:
        return node.attrs[0](*arrays)
    except MXNetError as error:  # The line that made the call may have left the stack.
        if node.origin and node.origin.file:
            error.args = (f"{error}\n  from {node.origin}",)
        raise


def _require(node: Value, x: Array, condition: Array) -> Array:
    if not condition.all():
        raise complaint_of(node)
    return x


_PRIMITIVES: dict[str, Callable[..., Array]] = {
    "iota": lambda node: np.arange(node.size, dtype=node.dtype),
    "item": lambda node, contents: contents[node.attrs],
    "host": _host,
    "random": _random,
    "require": _require,
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "reshape": lambda node, x: x.reshape(node.shape),
    "transpose": lambda node, x: x.transpose(node.attrs),
    "slice": lambda node, x: x[_index(node.attrs, node.shape)],
    "window": _window,
    "fold": _fold,
    "place": _place,
    "reduce": _reduce,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "matmul": _matmul,
    "cumsum": lambda node, x: _rounded(np.cumsum(_accumulating(x), node.attrs[0]), node),
    "argsort": _argsort,
}
