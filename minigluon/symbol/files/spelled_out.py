"""Operators and options that are newer than MXNet, written with the nodes that it has.

Each rule emits the nodes for one call, and the last of them is the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from minigluon.base import FLOATS, INTEGERS, DType, MXNetError, computing_dtype, float16, float32
from minigluon.ops.activations import GELU_CUBIC, GELU_SLOPE

if TYPE_CHECKING:
    from minigluon.symbol.files.rewriting import Call, Link


def _dtype(call: Call, key: str) -> DType:
    return call.types[key].dtype if call.types else float32


def _as(call: Call, key: str, dtype: DType) -> Link:
    """Return an input in `dtype`. A graph without types is taken to have one throughout."""
    if _dtype(call, key) == dtype:
        return call.arguments[key]
    return call.emit("Cast", call.arguments[key], dtype=dtype)


def _finish(call: Call, result: Link, key: str) -> None:
    """Go back from the dtype that was computed in to that of the input `key`."""
    if computing_dtype(_dtype(call, key)) != _dtype(call, key):
        call.emit("Cast", result, dtype=_dtype(call, key))


def _with_axes(call: Call, x: Link, count: int) -> Link:
    """Put `count` axes of size 1 first."""
    for _ in range(count):
        x = call.emit("expand_dims", x, axis=0)
    return x


def _activation(call: Call) -> None:
    x, kind = call.arguments["data"], call.settings["act_type"]
    if kind == "gelu":
        call.emit("LeakyReLU", x, act_type="gelu")
    elif kind == "silu":
        call.emit("elemwise_mul", x, call.emit("sigmoid", x))
    elif kind == "gelu_tanh":
        cubic = call.emit("_mul_scalar", call.emit("_power_scalar", x, scalar=3), scalar=GELU_CUBIC)
        inner = call.emit("_mul_scalar", call.emit("elemwise_add", x, cubic), scalar=GELU_SLOPE)
        call.emit("elemwise_mul", x, call.emit("sigmoid", inner))
    else:
        call.emit("Activation", x, act_type=kind)


def _linear(call: Call) -> None:
    emit, dtype = call.emit, _dtype(call, "data")
    is_scaled = "weight_scale" in call.arguments
    if is_scaled:
        dtype = computing_dtype(dtype)
    data, weight = _as(call, "data", dtype), _as(call, "weight", dtype)
    if (units := call.settings["num_hidden"]) is None:
        call.ndim("weight")  # This raises if there are no types.
        units = call.types["weight"].shape[0]
    if is_scaled and not call.types:
        weight = emit("Cast", weight, dtype=dtype)
    result = emit("FullyConnected", data, weight, num_hidden=units, no_bias=True, flatten=False)
    if is_scaled:
        result = emit("broadcast_mul", result, _as(call, "weight_scale", dtype))
    if "bias" in call.arguments:
        result = emit("broadcast_add", result, _as(call, "bias", dtype))
    if is_scaled:
        _finish(call, result, "data")


def _rms_norm(call: Call) -> None:
    emit, dtype = call.emit, computing_dtype(_dtype(call, "data"))
    x = _as(call, "data", dtype)
    squares = emit("mean", emit("square", x), axis=-1, keepdims=True)
    scale = emit("rsqrt", emit("_plus_scalar", squares, scalar=call.settings["eps"]))
    unit = emit("broadcast_mul", x, scale)
    _finish(call, emit("broadcast_mul", unit, _as(call, "gamma", dtype)), "data")


def _group_norm(call: Call) -> None:
    emit, attributes = call.emit, dict(call.attributes)
    if not attributes.pop("per_channel", False):
        emit("GroupNorm", *call.arguments.values(), **attributes)
        return
    if call.settings["output_mean_var"]:
        raise MXNetError("MXNet has no scale for each channel beside output_mean_var")
    dtype, groups = computing_dtype(_dtype(call, "data")), call.settings["num_groups"]
    x, gamma, beta = (_as(call, key, dtype) for key in ("data", "gamma", "beta"))
    ones = emit("ones_like", emit("slice_axis", gamma, axis=0, begin=0, end=groups))
    unit = emit("GroupNorm", x, ones, emit("zeros_like", ones), **attributes)
    by_channel = emit("Reshape", emit("expand_dims", unit, axis=-1), shape=(0, 0, -1))
    scaled = emit("broadcast_mul", by_channel, emit("Reshape", gamma, shape=(1, -1, 1)))
    shifted = emit("broadcast_add", scaled, emit("Reshape", beta, shape=(1, -1, 1)))
    _finish(call, emit("reshape_like", shifted, x), "data")


def _logsumexp(call: Call) -> None:
    emit, x = call.emit, _as(call, "data", computing_dtype(_dtype(call, "data")))
    axis = {"axis": call.settings["axis"]} if call.settings["axis"] else {}
    largest = emit("max", x, keepdims=True, **axis)
    is_finite = emit("_lesser_scalar", emit("abs", largest), scalar=math.inf)
    shift = emit("BlockGrad", emit("where", is_finite, largest, emit("zeros_like", largest)))
    total = emit("sum", emit("exp", emit("broadcast_sub", x, shift)), keepdims=True, **axis)
    result = emit("elemwise_add", emit("log", total), shift)
    if not call.settings["keepdims"]:
        result = emit("sum", result, **axis)
    _finish(call, result, "data")


def _where(call: Call) -> None:
    emit = call.emit
    arrays = [key for key in ("x", "y") if isinstance(call.arguments[key], tuple)]  # Links.
    shapes = [kind.shape for kind in call.types.values()]
    if len(arrays) == 2 and (not shapes or _needs_no_broadcast(*shapes)):
        emit("where", *call.arguments.values())
        return
    ndim = max(map(call.ndim, ["condition", *arrays]))
    dtype = _dtype(call, arrays[0] if arrays else "condition")
    if not arrays and dtype not in FLOATS:
        dtype = float32
    given = {key: _with_axes(call, call.arguments[key], ndim - call.ndim(key)) for key in arrays}
    truths = emit("_not_equal_scalar", call.arguments["condition"], scalar=0)
    condition = emit("Cast", truths, dtype=float32)
    if call.ndim("condition") == 1:
        condition = emit("Reshape", condition, shape=(-1, *[1] * (ndim - 1)))
    else:
        condition = _with_axes(call, condition, ndim - call.ndim("condition"))
    for x in given.values():  # This gives the condition the result's shape.
        zeros = emit("Cast", emit("zeros_like", x), dtype=float32)
        condition = emit("broadcast_add", condition, zeros)
    choices = []
    for key in ("x", "y"):
        if key in given:
            choices.append(emit("broadcast_like", given[key], condition))
        else:
            zeros = emit("Cast", emit("zeros_like", condition), dtype=dtype)
            choices.append(emit("_plus_scalar", zeros, scalar=call.arguments[key] + 0))
    emit("where", condition, *choices)


def _needs_no_broadcast(condition: tuple[int, ...], x: tuple[int, ...], y: tuple[int, ...]) -> bool:
    return x == y and condition in (x, x[:1])


def _logical(name: str) -> Callable[[Call], None]:
    """For `&`, `|` and `^`."""

    def rule(call: Call) -> None:
        if call.types and all(kind.dtype in INTEGERS for kind in call.types.values()):
            raise MXNetError(
                f"MXNet has no bitwise {name}. For masks, use broadcast_logical_{name}."
            )
        first, *others = (key for key, x in call.arguments.items() if isinstance(x, tuple))
        if not others:
            (number,) = (x for key, x in call.arguments.items() if key != first)
            call.emit(f"_logical_{name}_scalar", call.arguments[first], scalar=number + 0)
            return
        truths = call.emit("_not_equal_scalar", call.arguments["rhs"], scalar=0)
        if call.types:
            truths = call.emit("Cast", truths, dtype=_dtype(call, "lhs"))
        call.emit(f"broadcast_logical_{name}", call.arguments["lhs"], truths)

    return rule


def _rotary_embedding(call: Call) -> None:
    emit, dtype = call.emit, computing_dtype(_dtype(call, "data"))
    halves = emit("SliceChannel", _as(call, "data", dtype), num_outputs=2, axis=-1)
    first, second = halves, halves._replace(position=1)
    angles = _as(call, "angles", dtype)
    cos, sin = emit("cos", angles), emit("sin", angles)
    turned = (
        emit("elemwise_sub", emit("broadcast_mul", first, cos), emit("broadcast_mul", second, sin)),
        emit("elemwise_add", emit("broadcast_mul", second, cos), emit("broadcast_mul", first, sin)),
    )
    _finish(call, emit("Concat", *turned, dim=-1, num_args=2), "data")


def _attention(call: Call) -> None:
    emit, settings, dtype = call.emit, call.settings, _dtype(call, "query")
    query, key, value = (call.arguments[name] for name in ("query", "key", "value"))
    group = call.types["query"].shape[1] // call.types["key"].shape[1] if call.types else 1
    if group > 1:
        key, value = (emit("repeat", x, repeats=group, axis=1) for x in (key, value))
    if settings["scale"] is None:
        query = emit("_contrib_div_sqrt_dim", query)
    else:
        query = emit("_mul_scalar", query, scalar=settings["scale"])
    scores = emit("batch_dot", query, key, transpose_b=True)
    if "bias" in call.arguments:
        scores = emit("broadcast_add", scores, _as(call, "bias", dtype))

    if settings["causal"] or call.arguments.keys() & {"mask", "bias"}:
        visible = _visible(call, scores)
        # It is finite, so that a row of nothing but padding gives no NaN.
        lowest = -6e4 if dtype == float16 or not call.types else -3e38
        hidden = emit("_mul_scalar", emit("ones_like", scores), scalar=lowest)
        weights = emit("softmax", emit("where", visible, scores, hidden), axis=-1)
        weights = emit("where", visible, weights, emit("zeros_like", weights))
    else:
        weights = emit("softmax", scores, axis=-1)
    if settings["dropout"]:
        weights = emit("Dropout", weights, p=settings["dropout"])
    emit("batch_dot", weights, value)


def _visible(call: Call, scores: Link) -> Link:
    """Return float32 in the shape of `scores`, which is 0 for those that do not count."""
    emit = call.emit
    visible = emit("_not_equal_scalar", emit("Cast", scores, dtype=float32), scalar=-math.inf)
    if "mask" in call.arguments:
        mask = emit(
            "_not_equal_scalar", emit("Cast", call.arguments["mask"], dtype=float32), scalar=0
        )
        visible = emit("broadcast_mul", visible, emit("Reshape", mask, shape=(0, 1, 1, -1)))
    if call.settings["causal"]:
        queries, keys = (emit("_contrib_arange_like", visible, axis=axis) for axis in (2, 3))
        if "offset" in call.arguments:
            offset = emit("Cast", call.arguments["offset"], dtype=float32)
            queries = emit("broadcast_add", queries, offset)
        queries = emit("Reshape", queries, shape=(1, 1, -1, 1))
        keys = emit("Reshape", keys, shape=(1, 1, 1, -1))
        visible = emit("broadcast_mul", visible, emit("broadcast_lesser_equal", keys, queries))
    return visible


def _update_slice(call: Call) -> None:
    raise MXNetError("MXNet cannot write at an offset that is an array")


RULES: dict[str, Callable[[Call], object]] = {
    "Activation": _activation,
    "GroupNorm": _group_norm,
    "RMSNorm": _rms_norm,
    "_not": lambda call: call.emit("logical_not", call.arguments["data"]),
    "attention": _attention,
    "linear": _linear,
    "logsumexp": _logsumexp,
    "rotary_embedding": _rotary_embedding,
    "update_slice": _update_slice,
    "where": _where,
    **{f"_{name}": _logical(name) for name in ("and", "or", "xor")},
}
