"""Rows for the operators of layers. The references loop, as the formulas do."""

import math

import numpy as np
from op_records import B, Call, Data, Given, Index, Row, State, positive
from scipy import special

CUBE, IMAGE = Data(B, 4, 2), Data(B, 4, 5, 4)
INTEGERS = Index(2, 4, 3, high=3, dtype="int32")
FAR = Given([[-1000, -30, 0, 30, 1000]])


def softmax(x, length=None, axis=-1, temperature=1, dtype=None, use_length=False):
    if length is None:
        return special.softmax(x / temperature, axis)
    rows = np.moveaxis(x, axis, -1)
    out = np.zeros_like(rows)
    for place in np.ndindex(length.shape):
        if length[place] > 0:
            valid = (*place, slice(int(length[place])))
            out[valid] = special.softmax(rows[valid] / temperature)
    return np.moveaxis(out, -1, axis)


def log_softmax(x, axis=-1, temperature=1):
    return special.log_softmax(x / temperature, axis)


def activation(x, act_type):
    functions = {
        "relu": lambda x: np.maximum(x, 0),
        "sigmoid": special.expit,
        "tanh": np.tanh,
        "softrelu": lambda x: np.logaddexp(0, x),
        "softsign": lambda x: x / (1 + abs(x)),
        "gelu": lambda x: x * special.ndtr(x),
        "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        "silu": lambda x: x * special.expit(x),
    }
    return functions[act_type](x)


def leaky_relu(x, gamma=None, act_type="leaky", slope=0.25):
    if act_type == "gelu":
        return x * special.ndtr(x)
    if act_type == "selu":
        return 1.0507009873554805 * leaky_relu(x, None, "elu", 1.6732632423543772)
    if act_type == "prelu":
        slope = gamma[:, None]
    if act_type == "rrelu":
        slope = (0.125 + 0.334) / 2
    return np.where(x > 0, x, slope * (np.expm1(x) if act_type == "elu" else x))


def standardized(x, axes, eps):
    mean, deviation = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + eps)
    return (x - mean) / deviation, mean, deviation


def lay(vector, axis, x):
    return np.moveaxis(vector.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)


def layer_norm(x, gamma, beta, axis=-1, eps=1e-5, output_mean_var=False):
    unit, *statistics = standardized(x, axis, eps)
    result = unit * lay(gamma, axis, x) + lay(beta, axis, x)
    return [result, *statistics] if output_mean_var else result


def group_norm(x, gamma, beta, num_groups=1, output_mean_var=False, per_channel=False):
    if per_channel:
        unit = group_norm(x, np.ones(num_groups), np.zeros(num_groups), num_groups)
        return unit * lay(gamma, 1, x) + lay(beta, 1, x)
    found = [
        standardized(group, tuple(range(1, x.ndim)), 1e-5) for group in np.split(x, num_groups, 1)
    ]
    result = np.concatenate([f[0] * g + b for f, g, b in zip(found, gamma, beta)], 1)
    statistics = [np.stack([f[i].ravel() for f in found], 1) for i in (1, 2)]
    return [result, *statistics] if output_mean_var else result


def instance_norm(x, gamma, beta, eps=1e-3):
    return standardized(x, tuple(range(2, x.ndim)), eps)[0] * lay(gamma, 1, x) + lay(beta, 1, x)


def l2_normalization(x, eps=1e-10, mode="instance"):
    axes = {"instance": (1, 2), "channel": 1, "spatial": 2}[mode]
    return x / np.sqrt((x * x).sum(axes, keepdims=True) + eps)


def batch_norm(
    x, gamma, beta, mean, variance, eps=1e-3, fix_gamma=True, use_global_stats=False,
    output_mean_var=False, axis=1, training=False,
):  # fmt: skip
    if training and x.size and not use_global_stats:
        others = tuple(np.delete(np.arange(x.ndim), axis))
        mean, variance = x.mean(others), x.var(others)
    scale = (1 if fix_gamma else gamma) / np.sqrt(variance + eps)
    result = (x - lay(mean, axis, x)) * lay(scale, axis, x) + lay(beta, axis, x)
    return [result, mean, (variance + eps) ** -0.5] if output_mean_var else result


def any_layout(reference):
    def moved(*arrays, layout="", **attributes):
        if not layout.endswith("C"):
            return reference(*arrays, **attributes)
        arrays = [np.moveaxis(x, -1, 1) if x.ndim > 1 else x for x in arrays]
        return np.moveaxis(reference(*arrays, **attributes), 1, -1)

    return moved


@any_layout
def convolution(x, w, bias=None, *, kernel, stride=1, dilate=1, pad=0, num_group=1, **_):
    stride, dilate, pad = (np.broadcast_to(v, len(kernel)) for v in (stride, dilate, pad))
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)])
    sizes = (x.shape[2:] - dilate * (np.array(kernel) - 1) - 1) // stride + 1
    out = np.zeros((len(x), len(w), *sizes))
    for tap in np.ndindex(*kernel):
        seen = x[(..., *map(slice, tap * dilate, tap * dilate + sizes * stride, stride))]
        pairs = zip(np.split(seen, num_group, 1), np.split(w[(..., *tap)], num_group))
        out += np.hstack([np.einsum("nc...,fc->nf...", s, f) for s, f in pairs])
    return out if bias is None else out + lay(bias, 1, out)


@any_layout
def deconvolution(
    x, w, bias=None, *, kernel, num_filter, stride=1, dilate=1, pad=0, adj=0, target_shape=None,
    num_group=1, **_,
):  # fmt: skip
    stride, dilate = (np.broadcast_to(v, len(kernel)) for v in (stride, dilate))
    spans = (np.array(x.shape[2:]) - 1) * stride + dilate * (np.array(kernel) - 1) + 1
    if target_shape:
        adj = (spans - target_shape) % 2
        pad = (spans - target_shape + adj) // 2
    out = np.zeros((len(x), num_filter, *(spans - 2 * np.array(pad) + adj)))
    for place in np.ndindex(x.shape[2:]):
        for tap in np.ndindex(*kernel):
            target = place * stride + tap * dilate - pad
            if (target >= 0).all() and (target < out.shape[2:]).all():
                pairs = zip(
                    np.split(x[(..., *place)], num_group, 1), np.split(w[(..., *tap)], num_group)
                )
                out[(..., *target)] += np.hstack([s @ f for s, f in pairs])
    return out if bias is None else out + lay(bias, 1, out)


@any_layout
def pooling(
    x, kernel=(), pool_type="max", global_pool=False, pooling_convention="valid", stride=1, pad=0,
    p_value=None, count_include_pad=True,
):  # fmt: skip
    space = np.array(x.shape[2:])
    kernel = space if global_pool else np.array(kernel)
    steps = (space + 2 * np.array(pad) - kernel) / stride + 1
    sizes = {"valid": np.floor(steps), "full": np.ceil(steps), "same": np.ceil(space / stride)}
    out = np.zeros((*x.shape[:2], *sizes[pooling_convention].astype(int)))
    axes = tuple(range(2, x.ndim))
    for place in np.ndindex(out.shape[2:]):
        start = np.array(place) * stride - pad
        stop = np.minimum(start + kernel, space + pad)
        seen = x[(..., *map(slice, np.maximum(start, 0), stop))]
        count = math.prod(stop - start if count_include_pad else seen.shape[2:])
        if pool_type == "lp":
            out[(..., *place)] = (seen**p_value).sum(axes) ** (1 / p_value)
        else:
            found = {"max": seen.max(axes), "sum": seen.sum(axes), "avg": seen.sum(axes) / count}
            out[(..., *place)] = found[pool_type]
    return out


def batch_inputs(data, channels):
    statistics = State(channels), State(channels, low=0.5, high=2)
    return data, Data(channels), Data(channels), *statistics


def filtering(data, weight, **attributes):
    return Call(data, weight, **{"kernel": (3, 3), "num_filter": 4, "no_bias": True, **attributes})


FILTERS = Data(4, 4, 3, 3)

# fmt: off
ROWS = [
    Row("softmax", softmax,
        [Call(CUBE, axis=1), Call(FAR),
         Call(CUBE, temperature=0.5, dtype="float64", gives="float64"),
         Call(CUBE, Index(B, 2, high=6, dtype="int32"), axis=1, use_length=True)],
        {"floating dtype": Call(INTEGERS), "temperature": Call(CUBE, temperature=0),
         "length is required": Call(CUBE, use_length=True),
         "length must be left out": Call(CUBE, Data(3, 4)),
         "length must have shape (3, 4)": Call(CUBE, Data(3), use_length=True)}),
    Row("log_softmax", log_softmax, [Call(CUBE, axis=1), Call(CUBE, temperature=2), Call(FAR)],
        {"use_length": Call(CUBE, use_length=True)}),
    Row("softmin", lambda x, **attributes: softmax(-x, **attributes),
        [Call(CUBE, axis=1, temperature=2)],
        {"dtype must be a floating": Call(CUBE, dtype="int32")}),
    Row("SoftmaxActivation",
        lambda x, mode="instance": special.softmax(x, 1 if mode == "channel" else -1),
        [Call(CUBE), Call(CUBE, mode="channel")], {"2 or more": Call(Data(3), mode="channel")}),
    Row("softmax_cross_entropy",
        lambda x, label: -log_softmax(x)[np.arange(len(x)), label.astype(int)].sum(),
        [Call(Data(B, 4), Index(B, high=4))], {"label must have shape": Call(Data(3, 4), Data(4))}),
    Row("Activation", activation,
        [Call(data, act_type=kind) for data in (CUBE, FAR)
         for kind in ("softrelu", "relu", "sigmoid", "tanh", "softsign", "gelu", "gelu_tanh",
                      "silu")],
        {"act_type must be one of": Call(CUBE, act_type="swish"),
         "floating": Call(INTEGERS, act_type="tanh")}),
    Row("LeakyReLU", leaky_relu,
        [Call(CUBE, Data(4), act_type="prelu"), Call(CUBE, Data(1), act_type="prelu"),
         Call(CUBE, slope=0.1),
         *(Call(data, act_type=kind) for data in (CUBE, FAR)
           for kind in ("elu", "selu", "gelu", "rrelu"))],
        {"gamma is required": Call(CUBE, act_type="prelu"),
         "gamma must be left out": Call(CUBE, Data(4)),
         "gamma must have shape (4,)": Call(CUBE, Data(2), act_type="prelu")}),
    Row("Dropout", lambda x, p, training=False: x * (1 - p) if training else x,
        [Call(CUBE, p=0.5), Call(CUBE, p=0, training=True), Call(CUBE, p=1, training=True)],
        {"p must be from 0 to 1": Call(CUBE, p=1.5), "axes must be": Call(CUBE, axes=3)}),
    Row("LayerNorm", layer_norm,
        [Call(Data(B, 2, 5), Data(5), Data(5)),
         Call(CUBE, Data(4), Data(4), axis=1, eps=0.1, output_mean_var=True)],
        {"gamma must have shape (2,)": Call(CUBE, Data(4), Data(2)),
         "eps must not be negative": Call(CUBE, Data(2), Data(2), eps=-1),
         "beta is float64": Call(CUBE, Data(2), Index(2, high=2, dtype="float64"))}),
    Row("GroupNorm", group_norm,
        [Call(CUBE, Data(2), Data(2), num_groups=2),
         Call(CUBE, Data(4), Data(4), num_groups=2, per_channel=True),
         Call(Data(2, 2, 2, 3), Data(1), Data(1), output_mean_var=True)],
        {"num_groups must divide": Call(CUBE, Data(3), Data(3), num_groups=3)}),
    Row("InstanceNorm", instance_norm, [Call(Data(B, 2, 3, 2), Data(2), Data(2))],
        {"3 or more axes": Call(Data(3, 2), Data(2), Data(2))}),
    Row("L2Normalization", l2_normalization,
        [Call(CUBE), Call(CUBE, mode="channel"), Call(CUBE, mode="spatial", eps=0.5)],
        {"3 or more axes": Call(Data(3, 2), mode="spatial")}),
    Row("BatchNorm", batch_norm,
        [Call(*batch_inputs(CUBE, 4), fix_gamma=False, training=True),
         Call(*batch_inputs(CUBE, 4), fix_gamma=False, eps=0.1),
         Call(*batch_inputs(Data(5, 2), 2), axis=-1, output_mean_var=True, training=True),
         Call(*batch_inputs(CUBE, 4), use_global_stats=True, training=True)],
        {"moving_mean must have shape (4,)": Call(*batch_inputs(CUBE, 2)),
         "axis must be": Call(*batch_inputs(Data(4), 4))}),
    Row("Convolution", convolution,
        [Call(IMAGE, Data(2, 4, 3, 2), Data(2), kernel=(3, 2), num_filter=2, pad=(1, 0),
              stride=(2, 1)),
         Call(Data(B, 4, 7), Data(6, 2, 2), kernel=(2,), num_filter=6, num_group=2, dilate=(3,),
              no_bias=True),
         Call(IMAGE, Data(4, 1, 3, 3), Data(4), kernel=(3, 3), num_filter=4, num_group=4,
              pad=(1, 1)),
         Call(IMAGE, Data(2, 4, 1, 1), Data(2), kernel=(1, 1), num_filter=2, stride=(2, 2)),
         Call(Data(B, 2, 3, 2, 4), Data(2, 2, 2, 1, 2), Data(2), kernel=(2, 1, 2), num_filter=2,
              stride=(1, 1, 2), pad=(0, 1, 0)),
         Call(IMAGE, Data(6, 2, 3, 2), Data(6), kernel=(2, 3), num_filter=6, num_group=2,
              pad=(1, 1), layout="NHWC")],
        {"weight must have shape (4, 4, 3, 3)": filtering(IMAGE, Data(4, 3, 3, 3)),
         "num_group must divide": filtering(IMAGE, FILTERS, num_group=3),
         "stride must give": filtering(IMAGE, FILTERS, stride=(1, 0)),
         "pad must give": filtering(IMAGE, FILTERS, pad=(1,)),
         "kernel must give": filtering(CUBE, FILTERS),
         "is larger than": filtering(IMAGE, FILTERS, dilate=(3, 3)),
         "must have the axes NCW": filtering(IMAGE, FILTERS, layout="NCW")}),
    Row("Deconvolution", deconvolution,
        [Call(Data(B, 2, 3, 2), Data(2, 3, 3, 2), Data(3), kernel=(3, 2), num_filter=3,
              stride=(2, 2), pad=(1, 0), adj=(0, 1), no_bias=False),
         Call(Data(B, 4, 3), Data(4, 3, 2), kernel=(2,), num_filter=6, num_group=2, dilate=(2,)),
         Call(Data(B, 2, 3, 3), Data(2, 1, 3, 3), kernel=(3, 3), num_filter=1, stride=(2, 2),
              target_shape=(6, 5)),
         Call(Data(B, 1, 2, 2, 2), Data(1, 2, 2, 1, 2), kernel=(2, 1, 2), num_filter=2,
              stride=(1, 2, 3)),
         Call(Data(B, 3, 4), Data(4, 3, 1), kernel=(3,), num_filter=2, num_group=2, stride=(2,),
              layout="NWC")],
        {"weight must have shape (4, 2, 3, 3)": filtering(IMAGE, FILTERS, num_filter=2),
         "adj must be smaller": filtering(IMAGE, FILTERS, adj=(1, 0)),
         "leaves nothing": filtering(IMAGE, FILTERS, pad=(0, 3)),
         "target_shape must be at most": filtering(IMAGE, FILTERS, target_shape=(8, 6))}),
    Row("Pooling", pooling,
        [Call(IMAGE, kernel=(3, 2), stride=(2, 2), pad=(1, 0)),
         Call(IMAGE, kernel=(2, 3), stride=(2, 2), pooling_convention="full"),
         Call(Data(B, 2, 7), kernel=(3,), stride=(2,), pooling_convention="same"),
         *(Call(IMAGE, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg",
                pooling_convention="full", count_include_pad=counted) for counted in (True, False)),
         Call(Data(B, 1, 3, 2, 4), kernel=(2, 2, 2), pool_type="sum"),
         *(Call(positive(B, 2, 5), kernel=(2,), pool_type="lp", p_value=p) for p in (1, 2, 3)),
         Call(IMAGE, global_pool=True), Call(IMAGE, global_pool=True, pool_type="avg"),
         Call(IMAGE, kernel=(2, 2), stride=(1, 2), pool_type="avg", layout="NHWC")],
        {"kernel must give": Call(IMAGE), "is larger than": Call(IMAGE, kernel=(6, 1)),
         "p_value": Call(IMAGE, kernel=(2, 2), pool_type="lp"),
         "pad must be 0": Call(CUBE, kernel=2, pad=1, pooling_convention="same"),
         "must have the axes": Call(Data(3, 4), global_pool=True)}),
]
# fmt: on
