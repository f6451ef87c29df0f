"""Low-rank adaptation (Hu et al., 2021): training a small update to frozen `Dense` layers.

An adapted layer computes with `weight + lora_scale * lora_b @ lora_a`. Those three are further
parameters of the layer, so every other parameter keeps its path.

>>> from minigluon.gluon import nn
>>> net = nn.HybridSequential()
>>> net.add(nn.Dense(64, in_units=64), nn.Dense(2, in_units=64))
>>> net.initialize()
>>> list(add(net, "0", rank=4))
['0.lora_a', '0.lora_b']
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from minigluon import autograd, initializer
from minigluon import ndarray as nd
from minigluon.base import FLOATS, MXNetError, as_dtype, computing_dtype
from minigluon.gluon.block import Block
from minigluon.gluon.chosen_layers import (
    chosen_layers,
    layers_by_path,
    new_parameter,
    unshare,
    users_of_weights,
)
from minigluon.gluon.errors import MismatchError
from minigluon.gluon.loading import read_named_arrays
from minigluon.gluon.nn import Dense
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.paths import joined
from minigluon.ndarray.files import Path
from minigluon.support.arguments import integer, number

__all__ = ["add", "load", "merge", "save"]

_PARTS = ("lora_a", "lora_b", "lora_scale")


def add(
    net: Block, select: str | None = None, rank: int = 8, alpha: float | None = None
) -> ParameterDict:
    """Freeze `net`, give its `Dense` layers adapters, and return the parameters to train.

    `select` is a regular expression that a layer's path must match from its start, such as
    ".*(query|value)". By default it is every layer that shares its weight with no other.
    The update is scaled by `alpha / rank`, and `alpha` is `rank` by default. It starts at zero.
    A new classifier, from `from_pretrained(num_classes=...)`, is trained in full.
    """
    who = "lora.add"
    integer(who, "rank", rank, low=1)
    scale = 1.0 if alpha is None else number(who, "alpha", alpha) / rank
    layers, users = chosen_layers(who, net, select, (Dense,)), users_of_weights(net)
    if select is None:
        layers = {path: layer for path, layer in layers.items() if len(users[layer.weight]) == 1}
    if not layers:
        raise MXNetError(f"{who}: every Dense layer shares its weight with another layer")
    for path, layer in layers.items():
        if len(users[layer.weight]) > 1:
            raise MXNetError(
                f"{who}: {path!r} shares its weight with another layer, and merging its adapter "
                "would untie them. Leave it out of select."
            )
        if hasattr(layer, "lora_a"):
            raise MXNetError(f"{who}: {path!r} has an adapter already. Merge it first.")
        layer.weight.list_data()  # This raises if there are no values yet.

    for layer in layers.values():
        _attach(layer, rank, scale)
    return _train_only_adapters(net)


def _attach(layer: Dense, rank: int, scale: float) -> None:
    units, inputs = layer.weight.list_data()[0].shape
    dtype = "float64" if layer.weight.dtype == "float64" else "float32"
    parts: dict[str, dict[str, Any]] = {
        "lora_a": {"shape": (rank, inputs), "init": initializer.Uniform(1 / math.sqrt(inputs))},
        "lora_b": {"shape": (units, rank), "init": "zeros"},
        "lora_scale": {"shape": (1,), "init": initializer.Constant(scale), "differentiable": False},
    }
    for name, options in parts.items():
        parameter = new_parameter(layer, name, dtype=dtype, **options)
        parameter.initialize(ctx=layer.weight.list_ctx())
        setattr(layer, name, parameter)


def _train_only_adapters(net: Block, others: Collection[str] = ()) -> ParameterDict:
    """Freeze all but the adapters, a new head and the paths in `others`, and return those."""
    trained = net.params_by_path(r"(.*\.)?lora_[ab]$")
    for path, parameter in net.params_by_path().items():
        if (parameter._is_new or path in others) and parameter._differentiable:
            trained.update({path: parameter})
            if parameter.grad_req == "null":
                parameter.grad_req = "write"
    kept = set(trained.values())
    for parameter in net.collect_params().values():
        if parameter not in kept:
            parameter.grad_req = "null"
    return trained


def _adapted(who: str, net: Block) -> dict[str, Dense]:
    layers = {path: x for path, x in layers_by_path(net, (Dense,)).items() if hasattr(x, "lora_a")}
    if not layers:
        raise MXNetError(f"{who}: {net.name} has no adapter. Call lora.add first.")
    return layers


def save(net: Block, filename: Path) -> None:
    """Write the adapters by their paths, with a new classifier and whatever else is not frozen.

    The name may end in .safetensors.
    """
    parameters = ParameterDict()
    for path, layer in _adapted("lora.save", net).items():
        parameters.update({joined(path, part): getattr(layer, part) for part in _PARTS})
    for path, parameter in net.params_by_path().items():
        if parameter._is_new or parameter.grad_req != "null":
            parameters.update({path: parameter})
    parameters.save(filename)


def load(net: Block, filename: Path) -> ParameterDict:
    """Give `net` the adapters that `save` wrote, in place of any that it has. Return as `add`.

    If the file does not fit, nothing changes.
    """
    arrays, layers = read_named_arrays(filename), layers_by_path(net, (Dense,))
    ranks, shapes = {}, {}
    for path, layer in layers.items():
        if (first := arrays.get(joined(path, "lora_a"))) is not None and first.size:
            units, inputs = layer.weight.list_data()[0].shape
            rank = ranks[path] = len(first)
            expected = (rank, inputs), (units, rank), (1,)
            shapes.update({joined(path, part): shape for part, shape in zip(_PARTS, expected)})
    others = {}  # What was trained beside the adapters.
    for path, parameter in net.params_by_path().items():
        if path not in arrays or path.rpartition(".")[2] in _PARTS:
            continue
        if (as_dtype(arrays[path].dtype) in FLOATS) == (parameter.dtype in FLOATS):
            others[path], shapes[path] = parameter, parameter.list_data()[0].shape
    saved = {key: array.shape for key, array in arrays.items()}
    if saved != shapes or not ranks:
        misfits = sorted({key for key, _ in saved.items() ^ shapes.items()})
        raise MismatchError(
            f"lora.load: {filename} holds no adapters for {net.name}. These are missing, have no "
            f"layer, or have the wrong shape or dtype: {misfits!s:.300}"
        )

    for path, layer in layers.items():
        if hasattr(layer, "lora_a"):
            _detach(layer)
        if path in ranks:
            _attach(layer, ranks[path], 1.0)
            for part in _PARTS:
                getattr(layer, part).set_data(arrays[joined(path, part)])
    for path, parameter in others.items():
        parameter.set_data(arrays[path])
    return _train_only_adapters(net, others)


def _detach(layer: Dense) -> None:
    for part in _PARTS:
        delattr(layer, part)


def merge(net: Block) -> None:
    """Add each adapter's update to its layer's weight, and remove it. The weights stay frozen.

    The sum is rounded to the weight's dtype, so cast a 16-bit net to float32 first to keep it all.
    A layer that shares its weight gets one of its own, so that no other block's results change.
    """
    layers = _adapted("lora.merge", net)
    for path, layer in layers.items():
        if hasattr(layer, "weight_scale"):
            raise MXNetError(
                f"lora.merge: {path!r} has an 8-bit weight. Save the adapters, load them into the "
                "original network, and merge them there."
            )
    with autograd.pause():
        for layer in layers.values():
            unshare(layer.weight, [layer])
            dtype = computing_dtype(layer.weight.dtype)
            weight, a, b, scale = (
                getattr(layer, name).list_data()[0].astype(dtype) for name in ("weight", *_PARTS)
            )
            layer.weight.set_data(weight + nd.dot(b * scale, a))
            _detach(layer)
