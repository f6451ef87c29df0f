"""Forms for the operators beneath `mx.np` that are not elementwise."""

from __future__ import annotations

import string

from minigluon.base import MXNetError, boolean, computing_dtype, int64
from minigluon.numpy.products import einsum_labels
from minigluon.onnx import lookups, shapes  # noqa: F401 (`shapes` fills the table)
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, Tensors, form

FORMS["np.cumsum"] = FORMS["cumsum"]


def _promoted(g: Builder, c: Call) -> list[Tensor]:
    dtype = computing_dtype(c.results[0].dtype)
    return [g.cast(x, dtype) for key, x in c.arrays.items() if key != "condition"]


@form("np.coded_reshape")
def _coded_reshape(g: Builder, c: Call) -> Tensors:
    if {0, -3} & {*c.newshape}:
        raise MXNetError("its shape holds 0 or -3")
    classic = [{-2: 0, -4: -2, -5: -3, -6: -4}.get(code, code) for code in c.newshape]
    return FORMS["Reshape"](g, Call(data=c.a, shape=classic, reverse=c.reverse, target_shape=()))


@form("np.sum np.prod np.max np.min np.mean np.var np.std")
def _reduction(g: Builder, c: Call) -> Tensors:
    (x,), name, keep = _promoted(g, c), c.op.name.removeprefix("np."), int(c.keepdims)
    axes = range(x.ndim) if c.axis is None or not x.ndim else c.axis
    how = {"keepdims": keep, "noop_with_empty_axes": 1}
    if name not in ("var", "std"):
        return lookups.reduced(g, name, x, axes, keep)
    centered = g.Sub(x, g.ReduceMean(x, axes, noop_with_empty_axes=1))
    count = g.Squeeze(g.Max(g.Sub(g.product([g.size(x, axis) for axis in axes]), c.ddof), 0))
    variance = g.Div(g.ReduceSum(g.Mul(centered, centered), axes, **how), g.cast(count, x.dtype))
    return variance if name == "var" else g.Sqrt(variance)


@form("np.argmax np.argmin")
def _position(g: Builder, c: Call) -> Tensors:
    return FORMS["argmax"](g, Call(**vars(c), data=c.a))


@form("np.concatenate")
def _concatenate(g: Builder, c: Call) -> Tensors:
    parts = [g.Reshape(x, [-1]) if c.axis is None else x for x in _promoted(g, c)]
    return g.Concat(*parts, axis=c.axis or 0)


@form("np.where_number")
def _where_number(g: Builder, c: Call) -> Tensors:
    pair = [c.scalar, *_promoted(g, c)]
    return g.Where(g.cast(c.condition, boolean), *(pair if c.number_first else pair[::-1]))


@form("np.take")
def _take(g: Builder, c: Call) -> Tensors:
    if c.mode == "raise":
        return g.Gather(c.a, g.cast(c.indices, int64), axis=c.axis)
    return FORMS["take"](g, c)


@form("np.dot")
def _dot(g: Builder, c: Call) -> Tensors:
    if c.b.ndim > 2:
        raise MXNetError("its second operand has more than two axes; use matmul")
    return (g.MatMul if c.a.ndim and c.b.ndim else g.Mul)(*_promoted(g, c))


@form("np.tril")
def _tril(g: Builder, c: Call) -> Tensors:
    m = c.m if c.m.ndim > 1 else g.Expand(c.m, [g.size(c.m, 0), 1])
    rows, columns = g.count_to(g.size(m, -2), 0, 2), g.count_to(g.size(m, -1), 1, 2)
    kept = g.LessOrEqual(g.Sub(columns, rows), c.k)
    return g.And(kept, m) if m.dtype == boolean else g.Where(kept, m, 0)


@form("np.einsum")
def _einsum(g: Builder, c: Call) -> Tensors:
    """ONNX Runtime knows only small letters, and fewer defaults than NumPy, so all is spelled."""
    terms, result = einsum_labels(c.subscripts, [x.ndim for x in c.arrays.values()])
    labels = list(dict.fromkeys(label for term in terms for label in term))
    if len(labels) > len(string.ascii_lowercase):
        raise MXNetError("it has more than 26 different subscripts")
    letters = dict(zip(labels, string.ascii_lowercase))
    *inputs, output = ("".join(letters[label] for label in term) for term in (*terms, result))
    return g.Einsum(*_promoted(g, c), equation=f"{','.join(inputs)}->{output}")


FORMS |= {
    "np.reshape": lambda g, c: g.reshape(c.a, c.newshape),
    "np.broadcast_to": lambda g, c: g.Expand(c.array, [1 if n == -2 else n for n in c.shape]),
    "np.stack": lambda g, c: g.Concat(
        *(g.Unsqueeze(x, [c.axis]) for x in _promoted(g, c)), axis=c.axis
    ),
    "np.where": lambda g, c: g.Where(g.cast(c.condition, boolean), *_promoted(g, c)),
    "np.full_like": lambda g, c: g.filled(g.Shape(c.a), c.fill_value, c.results[0].dtype),
    "np.matmul": lambda g, c: g.MatMul(*_promoted(g, c)),
}
