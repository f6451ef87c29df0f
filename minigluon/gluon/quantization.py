"""8-bit weights for a trained network."""

from __future__ import annotations

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import FLOATS, MXNetError, as_dtype, computing_dtype
from minigluon.gluon.block import Block
from minigluon.gluon.chosen_layers import chosen_layers, new_parameter, unshare, users_of_weights
from minigluon.gluon.nn import Dense, Embedding
from minigluon.gluon.parameter import Parameter
from minigluon.ndarray import NDArray

_LARGEST = 127
_ELEMENTS_AT_ONCE = 1 << 17


def quantize(net: Block, select: str | None = None) -> None:
    """Store the weights of the `Dense` and `Embedding` layers as int8, with a scale for each row.

    `select` is a regular expression that a layer's path must match from its start. Each `weight`
    becomes int8 and frozen, and its layer gains the parameter `weight_scale`. The layers take and
    give what they did. If a weight cannot be converted, none is. A block outside `net` that shares
    a weight keeps it as it was.

    >>> layer = Dense(1, in_units=2, use_bias=False)
    >>> layer.load_parameters({"weight": nd.array([[0.5, -2]])})
    >>> quantize(layer)
    >>> layer.weight.data().tolist()
    [[32, -127]]
    """
    who = "quantize"
    layers: dict[str, Dense | Embedding] = chosen_layers(who, net, select, (Dense, Embedding))
    users, chosen = users_of_weights(net), set(layers.values())
    waiting = {}
    for path, layer in layers.items():
        if layer.weight.dtype not in FLOATS or hasattr(layer, "weight_scale"):
            raise MXNetError(f"{who}: {path!r} has 8-bit or integer weights already")
        if not chosen.issuperset(users[layer.weight]):
            raise MXNetError(
                f"{who}: {path!r} shares its weight with a block that is not chosen, or is no "
                "plain Dense or Embedding. Make select match both or neither."
            )
        if not nd.all_finite(layer.weight.list_data()[0].as_nd_ndarray()):
            raise MXNetError(f"{who}: the weight of {path!r} holds NaN or infinity")
        waiting[layer.weight] = layer
    for weight, layer in waiting.items():
        unshare(weight, users[weight])
        scale = _convert(layer.weight, layer)
        for user in users[weight]:
            user.weight_scale = scale


def _convert(weight: Parameter, layer: Block) -> Parameter:
    """Make `weight` int8, and return its scales, which have the dtype that it had."""
    dtype, contexts = weight.dtype, weight.list_ctx()
    integers, scales = _rounded(weight.list_data()[0])
    weight.grad_req = "null"
    weight._differentiable = False  # So that unfreezing a whole network leaves it alone.
    weight._load_init(integers, contexts, cast_dtype=True, dtype_source="saved")
    del integers
    for context in contexts:
        context.device.empty_cache()  # Or the next weight would take a block of twice its size.
    scale = new_parameter(
        layer, "weight_scale", shape=scales.shape, dtype=dtype, differentiable=False
    )
    scale._load_init(nd.array(scales, contexts[0], dtype), contexts)
    scale._is_new = weight._is_new
    return scale


def _rounded(weight: NDArray) -> tuple[NDArray, np.ndarray]:
    """Return the int8 values and the scales. A few rows at a time are widened to compute them."""
    dtype, (rows, columns) = as_dtype(weight.dtype), weight.shape
    integers, scales = np.empty((rows, columns), np.int8), np.empty(rows, dtype)
    step = max(_ELEMENTS_AT_ONCE // columns, 1)
    for part in (slice(start, start + step) for start in range(0, rows, step)):
        values = weight[part].asnumpy().astype(computing_dtype(dtype), copy=False)
        scales[part] = np.abs(values).max(axis=1) / _LARGEST
        # The weights are rounded for the scales as those are stored.
        values /= np.where(scales[part] == 0, 1, scales[part].astype(values.dtype))[:, None]
        integers[part] = np.rint(values, out=values).clip(-_LARGEST, _LARGEST, out=values)
    return nd.array(integers, weight.context, "int8"), scales
