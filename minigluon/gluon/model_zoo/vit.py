"""The vision transformer (Dosovitskiy et al., 2020)."""

from __future__ import annotations

import functools
from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.layers import TransformerLayer
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.weights import HubModel, Layout
from minigluon.ndarray import NDArray
from minigluon.support.arguments import refuse

_BODY = {
    "first_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "patches": "embeddings.patch_embeddings.projection",
    "layers.{}.attention_norm": "encoder.layer.{}.layernorm_before",
    "layers.{}.attention.query": "encoder.layer.{}.attention.attention.query",
    "layers.{}.attention.key": "encoder.layer.{}.attention.attention.key",
    "layers.{}.attention.value": "encoder.layer.{}.attention.attention.value",
    "layers.{}.attention.mix": "encoder.layer.{}.attention.output.dense",
    "layers.{}.output_norm": "encoder.layer.{}.layernorm_after",
    "layers.{}.expand": "encoder.layer.{}.intermediate.dense",
    "layers.{}.contract": "encoder.layer.{}.output.dense",
    "norm": "layernorm",
    "pooler": "pooler.dense",
}


class ViT(HubModel):
    """Reads images (batch, channels, height, width) as a row of patches, after one learned token.

    With `classes`, it gives that many scores. Without, it gives the tokens' states and, if it has
    a pooler, that layer's result on the first.
    """

    def __init__(self, options: Options, classes: int | None) -> None:
        super().__init__()
        units, channels = options.size("hidden_size", 768), options.size("num_channels", 3)
        image, patch = _sides(options, "image_size", 224), _sides(options, "patch_size", 16)
        self.image_shape = (channels, *image)
        tokens = 1 + (image[0] // patch[0]) * (image[1] // patch[1])
        epsilon = options.number("layer_norm_eps", 1e-12)
        norm = functools.partial(nn.LayerNorm, epsilon=epsilon, in_channels=units)
        dropout = options.rate("hidden_dropout_prob", 0)
        attention = {
            "num_heads": options.size("num_attention_heads", 12),
            "head_size": options.get("head_dim"),
            "dropout": options.rate("attention_probs_dropout_prob", 0),
            "use_bias": options.flag("qkv_bias", True),
            "mix_bias": True,
        }
        layer = functools.partial(
            TransformerLayer,
            units,
            options.size("intermediate_size", 3072),
            attention,
            norm,
            options.activation("hidden_act", "gelu"),
            dropout,
            norm_first=True,
        )
        with self.name_scope():
            self.first_token = self.params.get("first_token_weight", shape=(1, 1, units))
            self.positions = self.params.get("positions_weight", shape=(1, tokens, units))
            self.patches = nn.Conv2D(units, patch, patch, in_channels=channels, prefix="patches_")
            self.dropout = nn.Dropout(dropout)
            self.layers = nn.HybridSequential(prefix="")
            for number in range(options.layers("num_hidden_layers", 12)):
                self.layers.add(layer(prefix=f"layer{number}_"))
            self.norm = norm(prefix="norm_")
            self.classifier = self.pooler = None
            if classes is not None:
                self.classifier = nn.Dense(classes, in_units=units, prefix="classifier_")
            elif options.has_pooler():
                size = options.size("pooler_output_size", units)
                activation = options.activation("pooler_act", "tanh")
                self.pooler = nn.Dense(size, activation, in_units=units, prefix="pooler_")

    def __call__(self, images: Any) -> Any:
        if isinstance(images, NDArray) and images.shape[1:] != self.image_shape:
            refuse(self, "images", f"a batch of shape {self.image_shape}", images.shape)
        return super().__call__(images)

    def hybrid_forward(self, F: Any, images: Any, first_token: Any, positions: Any) -> Any:
        patches = self.patches(images.astype(self.positions.dtype))
        x = patches.reshape((0, 0, -3)).transpose((0, 2, 1))
        first = F.broadcast_like(first_token, x, lhs_axes=(0,), rhs_axes=(0,))
        x = self.dropout(F.broadcast_add(F.concat(first, x, dim=1), positions))
        x = self.norm(self.layers(x))
        first = F.slice_axis(x, axis=1, begin=0, end=1)
        if self.classifier is not None:
            return self.classifier(first)
        return x if self.pooler is None else (x, self.pooler(first))


def _sides(options: Options, name: str, default: int) -> tuple[int, int]:
    """Return a height and a width, which may be given as one number."""
    given = options.get(name, default)
    sides = given if isinstance(given, list | tuple) else [given, given]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        options.refuse(name, "a positive integer, or two")
    return sides[0], sides[1]


def vit(options: Options) -> tuple[HybridBlock, Layout]:
    """Return the ViT that `options` describe, without values."""
    if options.head("ViT", ["Model", "ForImageClassification"]) == "Model":
        return ViT(options, None), Layout(_BODY, "vit.")
    names = {ours: f"vit.{theirs}" for ours, theirs in _BODY.items()}
    layout = Layout(names | {"classifier": "classifier"}, "vit.", ignored=r"pooler\.")
    return ViT(options, options.classes()), layout
