"""What the classifiers share: chains of layers, and the way from a name to a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.contrib.nn import HybridConcurrent
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo import model_store
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path

Builder = Callable[..., HybridBlock]


class Classifier(HybridBlock):
    """Turns images (batch, channel, height, width) into scores, as `output(features(x))`."""

    features: nn.HybridSequential
    output: HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*layers: HybridBlock) -> nn.HybridSequential:
    """Return `layers` in a row, under no prefix of their own."""
    block = nn.HybridSequential(prefix="")
    block.add(*layers)
    return block


def branches(*paths: HybridBlock) -> HybridConcurrent:
    """Return `paths` side by side, with their channels joined."""
    block = HybridConcurrent(axis=1, prefix="")
    block.add(*paths)
    return block


def norm_relu(**settings: Any) -> tuple[HybridBlock, HybridBlock]:
    return nn.BatchNorm(**settings), nn.Activation("relu")


def same_conv(channels: int, size: int, stride: int = 1, **settings: Any) -> nn.Conv2D:
    """Return a convolution without bias that, at stride 1, keeps height and width."""
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=False, **settings)


def loaded(
    net: HybridBlock, name: str, pretrained: bool, ctx: Contexts | None, root: Path | None
) -> HybridBlock:
    """Return `net`, which with `pretrained` gets the weights that MXNet published as `name`."""
    if pretrained:
        net.load_parameters(model_store.find_checkpoint(name, root), ctx)
    return net


def named(name: str, general: Builder, *args: Any, **fixed: Any) -> Builder:
    """Return the function `name`, which calls `general` with some arguments settled."""

    def build(**kwargs: Any) -> HybridBlock:
        return general(*args, **{**kwargs, **fixed})

    call = ", ".join([*map(repr, args), *(f"{key}={value}" for key, value in fixed.items())])
    build.__name__ = build.__qualname__ = name
    build.__module__ = general.__module__
    build.__doc__ = f"Return `{general.__name__}({call}, **kwargs)`."
    return build
