"""VGG: Simonyan and Zisserman, 2014."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import Classifier, chain, loaded, named
from minigluon.gluon.parameter import Contexts
from minigluon.initializer import Xavier
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse

__all__ = [
    "VGG",
    "get_vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]

_STAGES = {11: [1, 1, 2, 2, 2], 13: [2, 2, 2, 2, 2], 16: [2, 2, 3, 3, 3], 19: [2, 2, 4, 4, 4]}
vgg_spec = {depth: (layers, [64, 128, 256, 512, 512]) for depth, layers in _STAGES.items()}


class VGG(Classifier):
    """Stage i has `layers[i]` 3x3 convolutions of `filters[i]` channels, then halves the image."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(filters) != len(layers):
            refuse(self, "filters", f"{len(layers)} numbers, one for each of layers", filters)
        start = Xavier(rnd_type="gaussian", factor_type="out", magnitude=2)
        with self.name_scope():
            self.features = chain()
            for count, channels in zip(layers, filters):
                for _ in range(count):
                    self.features.add(nn.Conv2D(channels, 3, padding=1, weight_initializer=start))
                    if batch_norm:
                        self.features.add(nn.BatchNorm())
                    self.features.add(nn.Activation("relu"))
                self.features.add(nn.MaxPool2D(2))
            for _ in range(2):
                self.features.add(
                    nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5)
                )
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return the `VGG` of 11, 13, 16 or 19 layers. `get_model` explains the other arguments."""
    if num_layers not in list(vgg_spec):
        refuse("get_vgg", "num_layers", "11, 13, 16 or 19", num_layers)
    name = f"vgg{num_layers}_bn" if kwargs.get("batch_norm") else f"vgg{num_layers}"
    return loaded(VGG(*vgg_spec[num_layers], **kwargs), name, pretrained, ctx, root)


vgg11, vgg13, vgg16, vgg19 = (named(f"vgg{depth}", get_vgg, depth) for depth in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    named(f"vgg{depth}_bn", get_vgg, depth, batch_norm=True) for depth in vgg_spec
)
