"""Elementwise operators, which are written from their own definitions, primitive by primitive."""

from __future__ import annotations

import math
from collections.abc import Callable

from minigluon.base import FLOATS, MXNetError, boolean, computing_dtype
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.value import Results, number_of
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, Tensors, form
from minigluon.ops import scalars
from minigluon.ops.scope import Scope

_SAME = "neg add sub mul div pow relu abs sign sqrt exp log sigmoid erf where sin cos tan asin acos"
_SAME += " atan sinh cosh tanh asinh acosh atanh floor ceil"
_NODES = {name: name.title() for name in _SAME.split()}
_NODES |= {"maximum": "Max", "minimum": "Min", "lt": "Less", "le": "LessOrEqual", "eq": "Equal"}


def _mod(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """The remainder has the sign of `b`, and is 0 where `b` is."""
    divisor = g.Where(g.Equal(b, 0), 1, b)
    rest = g.Mod(a, divisor, fmod=int(a.dtype in FLOATS))
    opposed = g.Less(g.Mul(g.Sign(rest), g.Sign(divisor)), 0)
    return g.Where(g.Equal(b, 0), 0, g.Where(opposed, g.Add(rest, divisor), rest))


def _log1p(g: Builder, x: Tensor) -> Tensor:
    rounded = g.Add(x, 1)
    error = g.Div(g.Sub(g.Sub(rounded, 1), x), rounded)  # To first order, what the rounding cost.
    return g.Sub(g.Log(rounded), g.Where(g.IsNaN(error), 0, error))


def _hypot(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    """The larger side is taken out of the root, so that no square overflows."""
    a, b = g.Abs(a), g.Abs(b)
    large, small = g.Where(g.Less(a, b), b, a), g.Where(g.Less(a, b), a, b)
    ratio = g.Where(g.Equal(a, b), 1, g.Div(small, large))
    infinite = g.Or(g.Equal(a, math.inf), g.Equal(b, math.inf))  # Even beside NaN.
    return g.Where(infinite, math.inf, g.Mul(large, g.Sqrt(g.Add(g.Mul(ratio, ratio), 1))))


def _bitwise(op: str) -> Callable[..., Tensor]:
    return lambda g, a, b: getattr(g, op if a.dtype == boolean else f"Bitwise{op}")(a, b)


_COMPOSED: dict[str, Callable[..., Tensor]] = {
    **{op.lower(): _bitwise(op) for op in ("And", "Or", "Xor")},
    "ne": lambda g, a, b: g.Not(g.Equal(a, b)),
    "trunc": lambda g, x: g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x)),
    "cbrt": lambda g, x: g.Mul(g.Sign(x), g.Pow(g.Abs(x), 1 / 3)),
    "expm1": lambda g, x: g.Mul(g.Tanh(g.Mul(x, 0.5)), g.Add(g.Exp(x), 1)),
    "log1p": _log1p,
    "log2": lambda g, x: g.Div(g.Log(x), math.log(2)),
    "log10": lambda g, x: g.Div(g.Log(x), math.log(10)),
    "hypot": _hypot,
    "mod": _mod,
}
# ONNX broadcasts by itself, so the definition's views change nothing. It has no way to raise.
_PASSED = ("copy", "broadcast", "reshape", "require")


def from_definition(g: Builder, c: Call) -> list[Tensor]:
    stand_ins = {key: ir.placeholder((1,) * min(x.ndim, 1), x.dtype) for key, x in c.arrays.items()}
    stand_ins |= {key: scalars.placeholder(number.dtype) for key, number in c.numbers.items()}
    result = c.op.expand(stand_ins, c.settings, Scope(training=False), Origin(c.op.name))
    results = [result] if isinstance(result, Value) else result
    done = {stand_ins[key]: x for key, x in c.arrays.items()}
    values = list(ancestors(results))
    for value in values:
        if isinstance(value, Results):
            raise MXNetError("ONNX has nothing for its loop, or its call of NumPy")
        if value not in done:
            done[value] = _primitive(g, value, [done[x] for x in value.inputs])
    tensors = [done[value] for value in results]
    for stand_in in stand_ins.values():  # An argument may count for its shape alone.
        if stand_in not in values:
            tensors = [g.Expand(tensor, g.Shape(done[stand_in])) for tensor in tensors]
    return tensors


def _primitive(g: Builder, value: Value, inputs: list[Tensor]) -> Tensor:
    op, dtype = value.op, computing_dtype(value.dtype)
    if op == "constant":
        return g.constant(number_of(value), dtype)
    if op == "cast":
        return g.cast(g.cast(inputs[0], value.dtype), dtype)
    if op in _PASSED or value.kind == "marker":
        return inputs[0]
    if op in ("floor", "ceil", "trunc") and dtype not in FLOATS:
        return inputs[0]
    if op in _NODES:
        return getattr(g, _NODES[op])(*inputs)
    if op in _COMPOSED:
        return _COMPOSED[op](g, *inputs)
    raise MXNetError(f"ONNX has nothing for {op}")


@form("Activation")
def _activation(g: Builder, c: Call) -> Tensors:
    if c.act_type in ("gelu", "gelu_tanh", "silu"):
        return from_definition(g, c)
    op = "Softplus" if c.act_type == "softrelu" else c.act_type.title()
    return getattr(g, op)(c.data)


@form("LeakyReLU")
def _leaky_relu(g: Builder, c: Call) -> Tensors:
    if c.act_type == "prelu":
        lined_up = c.gamma.ndim > 1 or c.data.ndim == 1
        return g.PRelu(c.data, c.gamma if lined_up else g.along(c.gamma, 0, c.data.ndim - 1))
    if c.act_type in ("gelu", "selu"):
        return from_definition(g, c) if c.act_type == "gelu" else g.Selu(c.data)
    slope = (c.lower_bound + c.upper_bound) / 2 if c.act_type == "rrelu" else c.slope
    return (g.Elu if c.act_type == "elu" else g.LeakyRelu)(c.data, alpha=float(slope))


@form("Dropout")
def _dropout(g: Builder, c: Call) -> Tensors:
    if c.mode == "always" and c.p:
        raise MXNetError("mode='always' draws random numbers")
    return c.data


@form("where")
def _where(g: Builder, c: Call) -> Tensors:
    chosen = g.cast(c.condition, boolean)
    if c.condition.ndim == 1:
        chosen = g.along(chosen, 0, max(len(c.results[0].shape), 1))
    dtype = computing_dtype(c.results[0].dtype)
    return g.Where(chosen, g.cast(c.x, dtype), g.cast(c.y, dtype))


@form("clip")
def _clip(g: Builder, c: Call) -> Tensors:
    plain = c.data.dtype in FLOATS and c.a_min <= c.a_max
    return g.Clip(c.data, c.a_min, c.a_max) if plain else from_definition(g, c)


form("_finite_where_weightless _weighted")(from_definition)
form("MakeLoss LinearRegressionOutput MAERegressionOutput SVMOutput")(lambda g, c: c.data)
form("contrib.gradientmultiplier IdentityAttachKLSparseReg")(lambda g, c: c.data)
FORMS |= {
    "LogisticRegressionOutput": lambda g, c: g.Sigmoid(c.data),
    "amp_multicast": lambda g, c: list(c.arrays.values()),
    "contrib.div_sqrt_dim": lambda g, c: g.Div(
        c.data, g.Sqrt(g.cast(g.size(c.data, -1), c.data.dtype))
    ),
}
