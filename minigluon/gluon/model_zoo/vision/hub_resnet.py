"""ResNet-18 and 50 as PyTorch lays them out, with the weights of timm on the Hugging Face hub."""

from __future__ import annotations

import re
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.vision.parts import norm_relu, same_conv
from minigluon.gluon.model_zoo.vision.resnet import BasicBlockV1, BottleneckV1, ResNetV1
from minigluon.gluon.model_zoo.weights import HubModel, Layout, StoredWeights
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


SHAPES: dict[str, tuple[type[HybridBlock], tuple[int, ...], tuple[int, ...]]] = {
    "resnet18": (BasicBlockV1, (2, 2, 2, 2), (64, 64, 128, 256, 512)),
    "resnet50": (_Bottleneck, (3, 4, 6, 3), (64, 256, 512, 1024, 2048)),
}


class _HubResNet(ResNetV1, HubModel):
    """One that has `save_pretrained`, and converts images to the dtype of its weights."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return super().hybrid_forward(F, x.astype(self.features[0].weight.dtype))


def _their_name(path: str) -> str:
    """Return PyTorch's name for a layer.

    >>> _their_name("features.5.0.body.4")
    'layer2.0.bn2'
    """

    def in_chain(found: re.Match[str]) -> str:
        # A convolution, a BatchNorm and a relu take three places in a chain.
        number, place = divmod(int(found[2]), 3)
        return f"{('conv', 'bn')[place]}{number + 1}"

    name = re.sub(r"(^features|body)\.(\d)$", in_chain, path)
    name = re.sub(r"^features\.(\d)", lambda found: f"layer{int(found[1]) - 3}", name)
    return "fc" if name == "output" else name


def _layout(net: HybridBlock) -> Layout:
    layers = {path.rpartition(".")[0] for path in net.params_by_path()}
    return Layout({path: _their_name(path) for path in layers}, ignored=".*num_batches_tracked$")


def from_options(options: Options) -> tuple[HybridBlock, Layout]:
    """Return the ResNet that timm's config.json describes, without values."""
    options.only(model_args={}, global_pool="avg")
    shape = SHAPES[options.choice("architecture", SHAPES)]
    net = _HubResNet(*shape, classes=options.size("num_classes", 1000))
    return net, _layout(net)


def _resnet(
    name: str, pretrained: bool, ctx: Contexts | None, root: Source | None, **kwargs: Any
) -> HybridBlock:
    net = ResNetV1(*SHAPES[name], **kwargs)
    if pretrained:
        files = ModelFiles(name, "hub", root or f"timm/{name}.a1_in1k", None)
        StoredWeights(files).load_into(net, _layout(net), ctx, keep_dtypes=False)
    return net


def resnet18(
    pretrained: bool = False, ctx: Contexts | None = None, root: Source | None = None, **kwargs: Any
) -> HybridBlock:
    """Return ResNet-18. With `pretrained`, it gets the weights `timm/resnet18.a1_in1k`.

    `root` names another model on the hub, or a folder with a `model.safetensors`.
    """
    return _resnet("resnet18", pretrained, ctx, root, **kwargs)


def resnet50(
    pretrained: bool = False, ctx: Contexts | None = None, root: Source | None = None, **kwargs: Any
) -> HybridBlock:
    """As `resnet18`, for `timm/resnet50.a1_in1k`. Its units differ from those of `resnet50_v1`."""
    return _resnet("resnet50", pretrained, ctx, root, **kwargs)
