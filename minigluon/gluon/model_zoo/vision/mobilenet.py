"""MobileNet: Howard et al., 2017, and version 2: Sandler et al., 2018."""

from __future__ import annotations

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

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# For each stage: the channels, the number of units, and the stride of the first.
_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_STAGES_V2 = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def _units(stages: list[tuple[int, int, int]], multiplier: float) -> list[tuple[int, int, int]]:
    """Return each unit's input channels, output channels and stride, after a stem of 32."""
    widths = [int(32 * multiplier)]
    widths += [int(channels * multiplier) for channels, count, _ in stages for _ in range(count)]
    strides = [1 if i else stride for _, count, stride in stages for i in range(count)]
    return list(zip(widths, widths[1:], strides))


class MobileNet(Classifier):
    """Depthwise and 1x1 convolutions in turn. `multiplier` scales every width."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(same_conv(int(32 * multiplier), 3, 2), *norm_relu())
            for before, after, stride in _units(_STAGES, multiplier):
                self.features.add(same_conv(before, 3, stride, groups=before), *norm_relu())
                self.features.add(same_conv(after, 1), *norm_relu())
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class RELU6(HybridBlock):
    """Clips to the range from 0 to 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(HybridBlock):
    """Widens `t` times, convolves depthwise and narrows. Adds the input where the shapes allow."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = stride == 1 and in_channels == channels
        wide = in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(same_conv(wide, 1), nn.BatchNorm(), RELU6())
            self.out.add(same_conv(wide, 3, stride, groups=wide), nn.BatchNorm(), RELU6())
            self.out.add(same_conv(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNetV2(Classifier):
    """Seventeen `LinearBottleneck` units. `multiplier` scales their widths."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = nn.HybridSequential(prefix="features_")
            with self.features.name_scope():
                self.features.add(same_conv(int(32 * multiplier), 3, 2), nn.BatchNorm(), RELU6())
                for index, (before, after, stride) in enumerate(_units(_STAGES_V2, multiplier)):
                    self.features.add(LinearBottleneck(before, after, 6 if index else 1, stride))
                last = same_conv(int(1280 * max(multiplier, 1)), 1)
                self.features.add(last, nn.BatchNorm(), RELU6(), nn.GlobalAvgPool2D())
            output = nn.HybridSequential(prefix="output_")
            with output.name_scope():
                output.add(same_conv(classes, 1, prefix="pred_"), nn.Flatten())
            self.output = output


def get_mobilenet(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return a `MobileNet`. There are weights for the multipliers 0.25, 0.5, 0.75 and 1."""
    net = MobileNet(multiplier, **kwargs)
    return loaded(net, f"mobilenet{float(multiplier)}", pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts | None = None,
    root: Path | None = None,
    **kwargs: Any,
) -> HybridBlock:
    """Return a `MobileNetV2`. There are weights for the multipliers 0.25, 0.5, 0.75 and 1."""
    net = MobileNetV2(multiplier, **kwargs)
    return loaded(net, f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root)


_WIDTHS = {"0_25": 0.25, "0_5": 0.5, "0_75": 0.75, "1_0": 1.0}
mobilenet0_25, mobilenet0_5, mobilenet0_75, mobilenet1_0 = (
    named(f"mobilenet{name}", get_mobilenet, width) for name, width in _WIDTHS.items()
)
mobilenet_v2_0_25, mobilenet_v2_0_5, mobilenet_v2_0_75, mobilenet_v2_1_0 = (
    named(f"mobilenet_v2_{name}", get_mobilenet_v2, width) for name, width in _WIDTHS.items()
)
