"""SqueezeNet: Iandola et al., 2016."""

from __future__ import annotations

from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import Classifier, branches, chain, loaded, named
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path
from minigluon.support.arguments import choice

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The stem's channels and kernel, then each unit's narrow width, in stages that pool first.
_VERSIONS = {
    "1.0": (96, 7, [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": (64, 3, [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


def _conv(channels: int, size: int) -> HybridBlock:
    return chain(nn.Conv2D(channels, size, padding=size // 2), nn.Activation("relu"))


def _fire(narrow: int) -> HybridBlock:
    return chain(_conv(narrow, 1), branches(_conv(4 * narrow, 1), _conv(4 * narrow, 3)))


class SqueezeNet(Classifier):
    """For 224x224 images. `version` is "1.0", or "1.1", which pools earlier and is cheaper."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels, size, stages = _VERSIONS[choice(self, "version", version, _VERSIONS)]
        with self.name_scope():
            self.features = chain(nn.Conv2D(channels, size, strides=2), nn.Activation("relu"))
            for widths in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, widths))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(
                nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten()
            )


def get_squeezenet(
    version: str,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return `SqueezeNet` "1.0" or "1.1". `get_model` explains the other arguments."""
    return loaded(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0 = named("squeezenet1_0", get_squeezenet, "1.0")
squeezenet1_1 = named("squeezenet1_1", get_squeezenet, "1.1")
