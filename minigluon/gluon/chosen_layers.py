"""Finding the layers of a network that LoRA or 8-bit weights can apply to."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from minigluon.base import MXNetError
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.paths import selected
from minigluon.support.arguments import refuse

Layer = TypeVar("Layer", bound=HybridBlock)


def layers_by_path(net: Block, kinds: tuple[type[Layer], ...]) -> dict[str, Layer]:
    """Return each layer of `kinds` once, but for those of a subclass with a formula of its own."""
    layers = {}
    for path, block in net.blocks_by_path().items():
        for kind in kinds:
            if isinstance(block, kind) and _computes_as(block, kind):
                layers[path] = block
    return layers


def _computes_as(layer: HybridBlock, kind: type[HybridBlock]) -> bool:
    own = type(layer)
    return own.hybrid_forward is kind.hybrid_forward and own.forward is kind.forward


def chosen_layers(
    who: str, net: Block, select: str | None, kinds: tuple[type[Layer], ...]
) -> dict[str, Layer]:
    """Return those whose paths match `select`. There must be one."""
    if not isinstance(net, Block):
        refuse(who, "net", "a Block", type(net))
    layers = layers_by_path(net, kinds)
    if not layers:
        names = " or ".join(kind.__name__ for kind in kinds)
        raise MXNetError(f"{who}: {net.name} has no {names} layer")
    return selected(who, layers, select)


def users_of_weights(net: Block) -> dict[Parameter, list[Block]]:
    """Return, for each parameter, the blocks that have it as an attribute."""
    users = defaultdict(list)
    for block in net.blocks_by_path().values():
        for parameter in block._reg_params.values():
            users[parameter].append(block)
    return users


def new_parameter(layer: Block, name: str, **options: Any) -> Parameter:
    """Do as `layer.params.get`, but never return that of a block which shares its `params`."""
    parameter = Parameter(layer.params.prefix + name, **options)
    parameter._is_copy = True  # That block may have one of the same name.
    layer.params.update({parameter.name: parameter})
    return parameter


def unshare(weight: Parameter, layers: Sequence[Block]) -> None:
    """Give `layers` one copy of their `weight` in its place, unless no other block holds it."""
    if weight._holders == len(layers):
        return
    own = copy.deepcopy(weight)
    own._holders = 0
    for layer in layers:
        is_listed = weight.name in layer.params
        layer.weight = own
        if is_listed:
            layer.params.update({own.name: own})
