"""DenseNet: Huang et al., 2016."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.contrib.nn import Identity
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import (
    Classifier,
    branches,
    chain,
    loaded,
    named,
    norm_relu,
    same_conv,
)
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

# By depth: the stem's channels, the channels that a unit adds, and the units in each stage.
densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _unit(narrow: int, growth: int, dropout: float) -> HybridBlock:
    fresh = chain(*norm_relu(), same_conv(narrow, 1), *norm_relu(), same_conv(growth, 3))
    if dropout:
        fresh.add(nn.Dropout(dropout))
    return branches(Identity(), fresh)


class DenseNet(Classifier):
    """For 224x224 images. Stage i has `block_config[i]` units that each add `growth_rate` channels.

    A unit first narrows its input to `bn_size * growth_rate` channels. Between stages, the
    channels, the height and the width are halved.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        channels = num_init_features
        with self.name_scope():
            self.features = chain(same_conv(channels, 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1))
            for number, units in enumerate(block_config, 1):
                if number > 1:
                    channels //= 2
                    self.features.add(chain(*norm_relu(), same_conv(channels, 1), nn.AvgPool2D(2)))
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                with stage.name_scope():
                    for _ in range(units):
                        stage.add(_unit(bn_size * growth_rate, growth_rate, dropout))
                self.features.add(stage)
                channels += units * growth_rate
            self.features.add(*norm_relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return the `DenseNet` of 121, 161, 169 or 201 layers. `get_model` explains the rest."""
    if num_layers not in list(densenet_spec):
        refuse("get_densenet", "num_layers", "121, 161, 169 or 201", num_layers)
    net = DenseNet(*densenet_spec[num_layers], **kwargs)
    return loaded(net, f"densenet{num_layers}", pretrained, ctx, root)


densenet121, densenet161, densenet169, densenet201 = (
    named(f"densenet{depth}", get_densenet, depth) for depth in densenet_spec
)
