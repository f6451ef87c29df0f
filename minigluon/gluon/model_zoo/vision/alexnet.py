"""AlexNet, with the widths of Krizhevsky's one-tower version of 2014."""

from __future__ import annotations

from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import Classifier, chain, loaded
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path

__all__ = ["AlexNet", "alexnet"]


class AlexNet(Classifier):
    """Five convolutions and three dense layers. The published weights take 224x224 images."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(
                nn.Conv2D(64, 11, strides=4, padding=2, activation="relu"),
                nn.MaxPool2D(3, 2),
                nn.Conv2D(192, 5, padding=2, activation="relu"),
                nn.MaxPool2D(3, 2),
                *(nn.Conv2D(width, 3, padding=1, activation="relu") for width in (384, 256, 256)),
                nn.MaxPool2D(3, 2),
                nn.Flatten(),
            )
            for _ in range(2):
                self.features.add(nn.Dense(4096, activation="relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(
    pretrained: bool = False, ctx: Contexts | None = None, root: Path | None = None, **kwargs: Any
) -> HybridBlock:
    """Return an `AlexNet`. `get_model` explains the arguments."""
    return loaded(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)
