"""Residual networks: He et al., 2015 (version 1) and, with pre-activation, 2016 (version 2).

Attribute names and the order in which layers are made decide the keys of a checkpoint. Both are
those of MXNet's files, so neither may change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import (
    Classifier,
    chain,
    loaded,
    named,
    norm_relu,
    same_conv,
)
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse

# By depth: the units in each of the four stages, and whether they are bottlenecks.
_DEPTHS = {
    18: ((2, 2, 2, 2), False),
    34: ((3, 4, 6, 3), False),
    50: ((3, 4, 6, 3), True),
    101: ((3, 4, 23, 3), True),
    152: ((3, 8, 36, 3), True),
}


def _conv(channels: int, size: int, stride: int = 1, in_channels: int = 0) -> nn.Conv2D:
    return same_conv(channels, size, stride, in_channels=in_channels)


class _UnitV1(HybridBlock):
    """`relu(body(x) + x)`. With `downsample`, a 1x1 convolution brings `x` to the body's shape."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.body = chain(*self._layers(channels, stride, in_channels))
        self.downsample = (
            chain(_conv(channels, 1, stride, in_channels), nn.BatchNorm()) if downsample else None
        )

    def _layers(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        change = self.body(x)
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.Activation(change + shortcut, act_type="relu")


class BasicBlockV1(_UnitV1):
    """The unit of ResNet-18 and 34, version 1: two 3x3 convolutions beside a shortcut."""

    def _layers(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        return [
            _conv(channels, 3, stride, in_channels),
            *norm_relu(),
            _conv(channels, 3, in_channels=channels),
            nn.BatchNorm(),
        ]


class BottleneckV1(_UnitV1):
    """The unit of deeper ResNets, version 1: a 3x3 convolution on a quarter of the channels."""

    def _layers(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        narrow = channels // 4
        # BatchNorm cancels the biases of the 1x1 convolutions, but MXNet's checkpoints hold them.
        return [
            nn.Conv2D(narrow, 1, stride),
            *norm_relu(),
            _conv(narrow, 3, in_channels=narrow),
            *norm_relu(),
            nn.Conv2D(channels, 1),
            nn.BatchNorm(),
        ]


class _UnitV2(HybridBlock):
    """`x` plus a few steps of `conv(relu(bn(...)))`, which are `bn1`, `conv1`, `bn2` and so on.

    With `downsample`, the shortcut is a 1x1 convolution of the first step's activation.
    """

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self._steps = len(convolutions)
        for step, convolution in enumerate(convolutions, 1):
            setattr(self, f"bn{step}", nn.BatchNorm())
            setattr(self, f"conv{step}", convolution)
        self.downsample = _conv(channels, 1, stride, in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for step in range(1, self._steps + 1):
            x = F.Activation(getattr(self, f"bn{step}")(x), act_type="relu")
            if step == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{step}")(x)
        return x + shortcut


class BasicBlockV2(_UnitV2):
    """The unit of ResNet-18 and 34, version 2: BatchNorm and relu come before each convolution."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, in_channels=channels)]


class BottleneckV2(_UnitV2):
    """The unit of deeper ResNets, version 2. Unlike version 1's, it strides in the 3x3 step."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Conv2D]:
        narrow = channels // 4
        return [_conv(narrow, 1), _conv(narrow, 3, stride, narrow), _conv(channels, 1)]


class _ResNet(Classifier):
    def __init__(
        self,
        block: Callable[..., HybridBlock],
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(channels) != len(layers) + 1:
            wanted = f"{len(layers) + 1} numbers: the stem's, then one for each of layers"
            refuse(self, "channels", wanted, channels)
        with self.name_scope():
            self.features = chain(*self._first_layers(), *_stem(channels[0], thumbnail))
            for index, units in enumerate(layers):
                self.features.add(_stage(block, index, units, *channels[index : index + 2]))
            self.features.add(*self._last_layers())
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _first_layers(self) -> list[HybridBlock]:
        return []

    def _last_layers(self) -> list[HybridBlock]:
        return [nn.GlobalAvgPool2D()]


def _stem(channels: int, thumbnail: bool) -> list[HybridBlock]:
    if thumbnail:
        return [_conv(channels, 3)]
    return [_conv(channels, 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]


def _stage(
    block: Callable[..., HybridBlock], index: int, units: int, in_channels: int, channels: int
) -> nn.HybridSequential:
    """Return `units` blocks. Every stage but the first starts by halving height and width."""
    stage = nn.HybridSequential(prefix=f"stage{index + 1}_")
    stride = 2 if index else 1
    reshapes = stride > 1 or channels != in_channels
    with stage.name_scope():
        stage.add(block(channels, stride, reshapes, in_channels=in_channels, prefix=""))
        for _ in range(units - 1):
            stage.add(block(channels, 1, False, in_channels=channels, prefix=""))
    return stage


class ResNetV1(_ResNet):
    """Images (batch, channel, height, width) to `classes` scores, as `output(features(x))`.

    Stage i has `layers[i]` units of the class `block`, with `channels[i + 1]` channels; the stem
    has `channels[0]`. The stem shrinks images by four, unless `thumbnail` says they are small.
    """


class ResNetV2(_ResNet):
    """As `ResNetV1`, for the units of version 2. It standardizes its own input."""

    def _first_layers(self) -> list[HybridBlock]:
        return [nn.BatchNorm(scale=False, center=False)]

    def _last_layers(self) -> list[HybridBlock]:
        return [*norm_relu(), nn.GlobalAvgPool2D(), nn.Flatten()]


_VERSIONS = {1: (ResNetV1, BasicBlockV1, BottleneckV1), 2: (ResNetV2, BasicBlockV2, BottleneckV2)}


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return ResNet `version` 1 or 2 with 18, 34, 50, 101 or 152 layers.

    `get_model` explains the other arguments. The network also takes `thumbnail`.
    """
    if version not in list(_VERSIONS):
        refuse("get_resnet", "version", "1 or 2", version)
    if num_layers not in list(_DEPTHS):
        refuse("get_resnet", "num_layers", f"one of {', '.join(map(str, _DEPTHS))}", num_layers)
    network, basic, bottleneck = _VERSIONS[version]
    layers, is_deep = _DEPTHS[num_layers]
    channels = (64, 256, 512, 1024, 2048) if is_deep else (64, 64, 128, 256, 512)
    net = network(bottleneck if is_deep else basic, layers, channels, **kwargs)
    return loaded(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


def _named(version: int, num_layers: int) -> Callable[..., HybridBlock]:
    return named(f"resnet{num_layers}_v{version}", get_resnet, version, num_layers)


resnet18_v1, resnet18_v2 = _named(1, 18), _named(2, 18)
resnet34_v1, resnet34_v2 = _named(1, 34), _named(2, 34)
resnet50_v1, resnet50_v2 = _named(1, 50), _named(2, 50)
resnet101_v1, resnet101_v2 = _named(1, 101), _named(2, 101)
resnet152_v1, resnet152_v2 = _named(1, 152), _named(2, 152)

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]
