"""Forms for products, attention, softmax and normalization."""

from __future__ import annotations

import math

from minigluon.base import MXNetError, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, Tensors, form, lacks


@form("FullyConnected")
def _dense(g: Builder, c: Call) -> Tensors:
    if c.flatten or c.data.ndim == 2:
        rows = c.data if c.data.ndim == 2 else g.Flatten(c.data, axis=1)
        return g.Gemm(rows, c.weight, c.bias, transB=1)
    product = g.MatMul(c.data, g.Transpose(c.weight, perm=[1, 0]))
    return g.Add(product, c.bias) if c.bias else product


@form("linear")
def _linear(g: Builder, c: Call) -> Tensors:
    dtype = c.data.dtype
    result = g.MatMul(c.data, g.Transpose(g.cast(c.weight, dtype), perm=[1, 0]))
    if c.weight_scale:
        result = g.Mul(result, g.cast(c.weight_scale, dtype))
    return g.Add(result, g.cast(c.bias, dtype)) if c.bias else result


@form("dot")
def _dot(g: Builder, c: Call) -> Tensors:
    a = g.move(c.lhs, c.lhs.ndim, 0, -1) if c.transpose_a else c.lhs
    b = g.move(c.rhs, c.rhs.ndim, -1, 0) if c.transpose_b else c.rhs
    if c.rhs.ndim <= 2:
        return g.MatMul(a, b)
    return g.reshape(g.MatMul(a, g.Flatten(b, axis=1)), [g.Shape(a, end=-1), g.Shape(b, start=1)])


@form("batch_dot linalg_gemm2")
def _batch_dot(g: Builder, c: Call) -> Tensors:
    (a, b), axis, alpha = c.arrays.values(), c.settings.get("axis", -2), c.settings.get("alpha", 1)
    product = g.MatMul(
        g.move(a, a.ndim, axis, -1 if c.transpose_a else -2),
        g.move(b, b.ndim, axis, -1 if c.transpose_b else -2),
    )
    return g.move(product if alpha == 1 else g.Mul(product, alpha), a.ndim, -2, axis)


def _heads(g: Builder, projection: Tensor, heads: int, count: int, part: int) -> Tensor:
    """Return one of `count` interleaved parts, as (batch * heads, time, width)."""
    rows = g.Mul(g.size(projection, 1), heads)
    width = g.Div(g.size(projection, 2), heads * count)
    parts = g.reshape(projection, [g.size(projection, 0), rows, count, width])
    return g.Transpose(g.Gather(parts, g.constant(part, int64), axis=2), perm=[1, 0, 2])


def _scores(g: Builder, queries: Tensor, keys: Tensor) -> Tensor:
    scaled = g.Div(queries, g.Sqrt(g.cast(g.size(queries, 2), queries.dtype)))
    return g.MatMul(scaled, g.Transpose(keys, perm=[0, 2, 1]))


def _mixed(g: Builder, c: Call, projection: Tensor, count: int) -> Tensor:
    mixed = g.MatMul(c.attention, _heads(g, projection, c.heads, count, count - 1))
    sizes = [g.size(mixed, 1), g.size(projection, 1), g.Div(g.size(projection, 2), count)]
    return g.reshape(g.Transpose(mixed, perm=[1, 0, 2]), sizes)


@form("softmax log_softmax softmin")
def _softmax(g: Builder, c: Call) -> Tensors:
    scale = (-1 if c.op.name == "softmin" else 1) / (c.temperature or 1)
    x = c.data if scale == 1 else g.Mul(c.data, scale)
    if not c.use_length:
        return (g.LogSoftmax if c.op.name == "log_softmax" else g.Softmax)(x, axis=c.axis)
    ends = g.Unsqueeze(g.cast(c.length, int64), [c.axis])
    valid = g.Less(g.count_to(g.size(x, c.axis), c.axis, c.data.ndim), ends)
    return g.Where(valid, g.Softmax(g.Where(valid, x, -math.inf), axis=c.axis), 0)


@form("logsumexp")
def _logsumexp(g: Builder, c: Call) -> Tensors:
    axes = c.axis or range(c.data.ndim)
    largest = g.ReduceMax(c.data, axes)
    shift = g.Where(g.Less(g.Abs(largest), math.inf), largest, 0)
    result = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(c.data, shift)), axes)), shift)
    return result if c.keepdims else g.Squeeze(result, axes)


@form("SoftmaxOutput")
def _softmax_output(g: Builder, c: Call) -> Tensors:
    if c.multi_output or c.preserve_shape or c.data.ndim == 2:
        return g.Softmax(c.data, axis=1 if c.multi_output else -1)
    return g.reshape(g.Softmax(g.Flatten(c.data, axis=1), axis=1), g.Shape(c.data))


@form("BatchNorm contrib.SyncBatchNorm contrib.BatchNormWithReLU")
def _batch_norm(g: Builder, c: Call) -> Tensors:
    lacks(c, "output_mean_var")
    ndim, axis = c.data.ndim, c.settings.get("axis", 1)
    gamma = g.constant([1] * c.gamma.traced[0], c.gamma.dtype) if c.fix_gamma else c.gamma
    x = g.move(c.data, ndim, axis, 1) if ndim > 1 else g.Unsqueeze(c.data, [0])
    y = g.BatchNormalization(x, gamma, c.beta, c.moving_mean, c.moving_var, epsilon=float(c.eps))
    y = g.move(y, ndim, 1, axis) if ndim > 1 else g.Squeeze(y, [0])
    return g.Relu(y) if c.op.name.endswith("ReLU") else y


@form("LayerNorm")
def _layer_norm(g: Builder, c: Call) -> Tensors:
    lacks(c, "output_mean_var")
    x = g.move(c.data, c.data.ndim, c.axis, -1)
    y = g.LayerNormalization(x, c.gamma, c.beta, axis=-1, epsilon=float(c.eps))
    return g.move(y, c.data.ndim, -1, c.axis)


@form("RMSNorm")
def _rms_norm(g: Builder, c: Call) -> Tensors:
    squares = g.ReduceMean(g.Mul(c.data, c.data), [c.data.ndim - 1])
    return g.Mul(g.Div(c.data, g.Sqrt(g.Add(squares, c.eps))), g.cast(c.gamma, c.data.dtype))


@form("GroupNorm")
def _group_norm(g: Builder, c: Call) -> Tensors:
    lacks(c, "output_mean_var")
    rows, *rest = g.sizes(c.data)
    groups = g.reshape(c.data, [rows, c.num_groups, g.Div(g.product(rest), c.num_groups)])
    if not c.per_channel:
        y = g.InstanceNormalization(groups, c.gamma, c.beta, epsilon=float(c.eps))
        return g.reshape(y, g.Shape(c.data))
    ones, zeros = (g.constant([number] * c.num_groups, c.data.dtype) for number in (1, 0))
    unit = g.InstanceNormalization(groups, ones, zeros, epsilon=float(c.eps))
    gamma, beta = (g.along(x, 1, c.data.ndim) for x in (c.gamma, c.beta))
    return g.Add(g.Mul(g.reshape(unit, g.Shape(c.data)), gamma), beta)


@form("L2Normalization")
def _l2_normalization(g: Builder, c: Call) -> Tensors:
    axes = [1] if c.mode == "channel" else range(1 + (c.mode == "spatial"), c.data.ndim)
    squares = g.Mul(c.data, c.data)
    return g.Div(c.data, g.Sqrt(g.Add(g.ReduceSum(squares, axes) if axes else squares, c.eps)))


@form("LRN")
def _local_response_norm(g: Builder, c: Call) -> Tensors:
    if c.nsize % 2 == 0:
        raise MXNetError("ONNX needs an odd nsize")
    numbers = {"alpha": float(c.alpha), "beta": float(c.beta), "bias": float(c.knorm)}
    if c.data.ndim == 4:
        return g.LRN(c.data, size=c.nsize, **numbers)
    rows, channels, *rest = g.sizes(c.data)
    y = g.LRN(g.reshape(c.data, [rows, channels, g.product(rest), 1]), size=c.nsize, **numbers)
    return g.reshape(y, g.Shape(c.data))


FORMS |= {
    "SoftmaxActivation": lambda g, c: g.Softmax(c.data, axis=1 if c.mode == "channel" else -1),
    "InstanceNorm": lambda g, c: g.InstanceNormalization(
        c.data, c.gamma, c.beta, epsilon=float(c.eps)
    ),
    "contrib.interleaved_matmul_selfatt_qk": lambda g, c: _scores(
        g, *(_heads(g, c.queries_keys_values, c.heads, 3, part) for part in (0, 1))
    ),
    "contrib.interleaved_matmul_encdec_qk": lambda g, c: _scores(
        g, _heads(g, c.queries, c.heads, 1, 0), _heads(g, c.keys_values, c.heads, 2, 0)
    ),
    "contrib.interleaved_matmul_selfatt_valatt": lambda g, c: _mixed(
        g, c, c.queries_keys_values, 3
    ),
    "contrib.interleaved_matmul_encdec_valatt": lambda g, c: _mixed(g, c, c.keys_values, 2),
}
