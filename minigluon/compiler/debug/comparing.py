"""Telling whether a graph's kernels agree with the reference, up to rounding.

No fixed tolerance suits both a sum that cancels and a plain product. So where results differ by
more than a few roundings, the reference runs again with random errors of that size in each inexact
node. The kernels are at fault if they lie far outside what those errors bring about.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from minigluon.base import FLOATS, DType, MXNetError, computing_dtype, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.backend import reference
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.attention import ATTENTIONS
from minigluon.compiler.ir.convolution import CONVOLUTIONS
from minigluon.compiler.ir.pointwise import POINTWISE

_PRODUCTS = {"matmul", "loop", *CONVOLUTIONS, *ATTENTIONS}  # A loop may hold one.
_SUMS = {*_PRODUCTS, "scatter_add", "fold", "cumsum"}
_TF32_BITS = 11  # The significant ones.
_NOISE = 8  # In roundings.
_MARGIN = 16
_TRIALS = 4


class Mismatch(NamedTuple):
    value: Value
    description: str


def mismatch(
    graph: Graph, arrays: Sequence[np.ndarray], results: Sequence[np.ndarray], tf32: bool = False
) -> Mismatch | None:
    """Return the first of `results` that is not what `graph` gives for `arrays`, if any is.

    With `tf32`, products may have rounded their float32 operands.
    """
    expected = reference.Executable(graph, ())(arrays)
    shaken: list[list[np.ndarray]] | None = None
    for i, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        errors = _distance(got, wanted)
        allowed = np.zeros(())
        if wanted.dtype in FLOATS:
            sizes = np.nan_to_num(np.abs(wanted.astype(float64)), nan=0, posinf=0)
            roundings = 2 * _epsilon(wanted.dtype) + _NOISE * _epsilon(computing_dtype(got.dtype))
            allowed = roundings * sizes + float(ml_dtypes.finfo(wanted.dtype).tiny)
        if (errors > allowed).any():
            shaken = _shaken_results(graph, arrays, tf32) if shaken is None else shaken
            allowed = allowed + _MARGIN * _spread([trial[i] for trial in shaken], wanted)
        if (wrong := errors > allowed).any():
            at = tuple(map(int, np.unravel_index(np.where(wrong, errors, 0).argmax(), got.shape)))
            return Mismatch(
                graph.outputs[i],
                f"{wrong.sum()} of {wrong.size} elements differ; at {list(at)} the kernels give "
                f"{got[at]}, and the reference {wanted[at]}",
            )
    return None


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return how far apart the elements are. NaN equals NaN, and is far from all else."""
    with np.errstate(all="ignore"):
        gaps = np.abs(a.astype(float64) - b.astype(float64))
        gaps = np.where(np.isnan(gaps), np.inf, gaps if a.dtype in FLOATS else np.maximum(gaps, 1))
        return np.where((a == b) | ((a != a) & (b != b)), 0, gaps)


def _spread(trials: Sequence[np.ndarray], wanted: np.ndarray) -> np.ndarray:
    """Return how far the noise may move each element: as far as it moved any.

    An element that it moved to or from NaN or infinity may be anything, but speaks for no other.
    """
    gaps = np.zeros(wanted.shape)
    for trial in trials:
        gaps = np.maximum(gaps, _distance(trial, wanted))
    unbounded = np.isinf(gaps)
    return np.where(unbounded, np.inf, np.where(unbounded, 0, gaps).max())


def _shaken_results(
    graph: Graph, arrays: Sequence[np.ndarray], tf32: bool
) -> list[list[np.ndarray]]:
    noises: list[Value] = []

    def shake(x: Value, to_tf32: bool = False) -> Value:
        if x.dtype not in FLOATS:
            return x
        wide = ir.widen(x)
        noises.append(ir.placeholder(*wide.type))
        error, exact_below = _epsilon(x.dtype) / 2 + _NOISE * _epsilon(wide.dtype), 2**24
        if to_tf32 and x.dtype == float32:
            error, exact_below = 2 / 2**_TF32_BITS, 2**_TF32_BITS
        whole = ir.apply("eq", wide, ir.apply("floor", wide))  # It may be an index or a count.
        exact = whole & (ir.apply("abs", wide) < exact_below)
        return ir.cast(ir.where(exact, wide, wide * (1 + noises[-1] * error)), x.dtype)

    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        adds = node.op in _SUMS or (node.op == "reduce" and node.attrs.how in ("sum", "prod"))
        to_tf32 = tf32 and node.op in _PRODUCTS
        inputs = [shake(new[x], to_tf32) if adds else new[x] for x in node.inputs]
        rounds = node.kind == "result" or (node.op in POINTWISE and not POINTWISE[node.op].exact)
        new[node] = shake(node.on(inputs)) if rounds else node.on(inputs)
    outputs = tuple(new[output] for output in graph.outputs)
    run = reference.Executable(Graph((*graph.inputs, *noises), outputs), ())
    generator, trials = np.random.default_rng(0), []
    for _ in range(_TRIALS):
        drawn = [generator.uniform(-1, 1, x.shape).astype(x.dtype) for x in noises]
        with contextlib.suppress(MXNetError):  # An error may push an index out of its range.
            trials.append(run([*arrays, *drawn]))
    return trials
