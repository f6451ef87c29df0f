"""ResNet-18 and 50 as PyTorch lays them out, with the weights of timm on the Hugging Face hub."""

from __future__ import annotations

import re
from typing import Any

from minigluon import ndarray as nd
from minigluon.context import cpu
from minigluon.formats import safetensors
from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.loading import load_arrays
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.vision.parts import norm_relu, same_conv
from minigluon.gluon.model_zoo.vision.resnet import BasicBlockV1, BottleneckV1, ResNetV1
from minigluon.gluon.parameter import Contexts

__all__ = ["resnet18", "resnet50"]


class _Bottleneck(BottleneckV1):
    """Unlike MXNet's, it strides in the 3x3 convolution and has no biases."""

    def _layers(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        narrow = channels // 4
        return [
            same_conv(narrow, 1, in_channels=in_channels),
            *norm_relu(),
            same_conv(narrow, 3, stride, in_channels=narrow),
            *norm_relu(),
            same_conv(channels, 1, in_channels=narrow),
            nn.BatchNorm(),
        ]


def path_of(saved_name: str) -> str:
    """Return the attribute path here of an array that PyTorch saved.

    >>> path_of("layer2.0.bn2.weight")
    'features.5.0.body.4.gamma'
    """
    name = re.sub(r"(bn\d|downsample\.1)\.weight$", r"\1.gamma", saved_name)
    name = re.sub(r"(bn\d|downsample\.1)\.bias$", r"\1.beta", name)
    # A convolution, a BatchNorm and a relu take three places in a chain.
    name = re.sub(r"(conv|bn)(\d)", lambda m: f"body.{3 * int(m[2]) - 3 + (m[1] == 'bn')}", name)
    name = re.sub(r"^layer(\d)", lambda m: f"features.{int(m[1]) + 3}", name)
    return re.sub(r"^fc", "output", re.sub(r"^body", "features", name))


def _load(net: HybridBlock, who: str, source: Source | None, ctx: Contexts | None) -> None:
    files = ModelFiles(who, "hub", source or f"timm/{who}.a1_in1k", None)
    file = files.path("model.safetensors")
    saved = safetensors.read(who, file, lambda name: "num_batches" not in name, "hub")
    weights = {path_of(name): nd.array(x, cpu()) for name, x in saved.items()}
    load_arrays(weights, [net._collect_params_with_prefix()], f"{files.name!r} into {who}", ctx)


def resnet18(
    pretrained: bool = False, ctx: Contexts | None = None, root: Source | None = None, **kwargs: Any
) -> HybridBlock:
    """Return ResNet-18. With `pretrained`, it gets the weights `timm/resnet18.a1_in1k`.

    `root` names another model on the hub, or a folder with a `model.safetensors`.
    """
    net = ResNetV1(BasicBlockV1, (2, 2, 2, 2), (64, 64, 128, 256, 512), **kwargs)
    if pretrained:
        _load(net, "resnet18", root, ctx)
    return net


def resnet50(
    pretrained: bool = False, ctx: Contexts | None = None, root: Source | None = None, **kwargs: Any
) -> HybridBlock:
    """As `resnet18`, for `timm/resnet50.a1_in1k`. Its units differ from those of `resnet50_v1`."""
    net = ResNetV1(_Bottleneck, (3, 4, 6, 3), (64, 256, 512, 1024, 2048), **kwargs)
    if pretrained:
        _load(net, "resnet50", root, ctx)
    return net
