"""BERT's encoder (Devlin et al., 2018), and a classifier on top of it.

No block here reads a shape while it is traced, so one trace serves every batch size and length.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from minigluon.base import MXNetError
from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.bert.config import (
    FAMILIES,
    BERTConfig,
    config_from,
    family_of,
    layout_of,
)
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.layers import TransformerLayer
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.weights import Description, HubModel, StoredWeights
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer, refuse

_Layer, _SelfAttention = TransformerLayer, nn.MultiHeadAttention  # Stored pickles name these.


def _norm(config: BERTConfig, prefix: str) -> nn.LayerNorm:
    size = config.hidden_size
    return nn.LayerNorm(epsilon=config.layer_norm_eps, in_channels=size, prefix=prefix)


class _Embeddings(HybridBlock):
    """The sum of a vector for each token, one for its type and one for its position."""

    _positions_after: int | None = None
    token_types: nn.Embedding | None = None

    def __init__(self, config: BERTConfig, prefix: str) -> None:
        super().__init__(prefix=prefix)
        size, self._positions_after = config.hidden_size, config.positions_after
        with self.name_scope():
            self.positions = self.params.get(
                "positions_weight", shape=(config.max_position_embeddings, size)
            )
            self.words = nn.Embedding(config.vocab_size, size, prefix="words_")
            if config.type_vocab_size:
                self.token_types = nn.Embedding(config.type_vocab_size, size, prefix="token_types_")
            self.norm = _norm(config, "norm_")
            self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def hybrid_forward(self, F: Any, tokens: Any, token_types: Any, positions: Any) -> Any:
        x = self.words(tokens)
        if self.token_types is not None:
            x = x + self.token_types(token_types)
        if self._positions_after is None:
            places = F.slice_like(positions.expand_dims(0), x, axes=(1,))
        else:
            counts = tokens.astype("int32") != self._positions_after
            places = F.take(positions, F.cumsum(counts, axis=1) * counts + self._positions_after)
        return self.dropout(self.norm(F.broadcast_add(x, places)))


class Encoding(HubModel):
    """The base of `BERTModel`, and of the models that have one as their `encoder`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        encoder: Any = getattr(self, "encoder", self)
        _check_shapes(self, encoder.config, *args, **kwargs)
        return super().__call__(*args, **kwargs)


class BERTModel(Encoding):
    """Encodes tokens: `states, pooled = model(tokens, token_types, valid_length, mask)`.

    `tokens`, `token_types` (by default zeros) and `mask` are (batch, length), and `valid_length`
    is (batch,). No token attends to one at or past `valid_length`, or to one whose `mask` is 0.
    `states` is (batch, length, hidden_size), and `pooled` is a tanh layer on the first token's
    state. Without `use_pooler`, the only result is `states`.

    >>> from minigluon import init, nd
    >>> model = BERTModel(BERTConfig(100, 8, 1, 2, 16))
    >>> model.initialize(init.Normal(0.02))
    >>> tokens = nd.array([[5, 9, 7], [5, 3, 0]], dtype="int32")
    >>> [result.shape for result in model(tokens, valid_length=nd.array([3, 2]))]
    [(2, 3, 8), (2, 8)]
    """

    def __init__(self, config: BERTConfig, use_pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(config, BERTConfig):
            refuse(self, "config", "a BERTConfig (from_pretrained takes a name)", config)
        self.config, size = config, config.hidden_size
        layer = functools.partial(
            TransformerLayer,
            size,
            config.intermediate_size,
            {
                "num_heads": config.num_attention_heads,
                "dropout": config.attention_probs_dropout_prob,
            },
            functools.partial(_norm, config),
            config.hidden_act,
            config.hidden_dropout_prob,
        )
        with self.name_scope():
            self.embeddings = _Embeddings(config, "embeddings_")
            self.layers = nn.HybridSequential(prefix="")
            for number in range(config.num_hidden_layers):
                self.layers.add(layer(prefix=f"layer{number}_"))
            self.pooler = None
            if use_pooler:
                self.pooler = nn.Dense(size, config.pooler_act, in_units=size, prefix="pooler_")

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        ctx: Contexts | None = None,
        use_pooler: bool = True,
        dropout: float | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> BERTModel:
        """Load config.json and model.safetensors from a folder, or by name from the hub.

        `dropout` replaces both of the config's rates. `revision` is a branch, tag or commit on the
        hub. The weights become float32, and those of a task's head are left out.
        """
        who = "BERTModel.from_pretrained"
        files = ModelFiles(who, "bert", source, revision)
        settings = files.settings("config.json")
        family = family_of(Options(who, settings))
        stored = StoredWeights(files)
        options = Options(who, settings, stored.tensors)
        config = config_from(options)
        if dropout is not None:
            config = dataclasses.replace(
                config, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
            )
        if use_pooler and not options.has_pooler():
            raise MXNetError(f"{who}: {files.name!r} has no pooler. Pass use_pooler=False.")
        model, layout = cls(config, use_pooler, **kwargs), layout_of(family)
        stored.load_into(model, layout, ctx, keep_dtypes=False)
        settings |= {"model_type": family, "architectures": [f"{FAMILIES[family]}Model"]}
        model._description = Description.of(model, layout, {"config.json": settings})
        return model

    def hybrid_forward(
        self,
        F: Any,
        tokens: Any,
        token_types: Any = None,
        valid_length: Any = None,
        mask: Any = None,
    ) -> Any:
        visible = _visible(F, tokens, valid_length, mask)
        x = self.embeddings(tokens, F.zeros_like(tokens) if token_types is None else token_types)
        for layer in self.layers:
            x = layer(x, visible)
        if self.pooler is None:
            return x
        return x, self.pooler(F.slice_axis(x, axis=1, begin=0, end=1).reshape((0, -3)))


class BERTClassifier(Encoding):
    """Scores sentences: takes the inputs of `encoder`, and gives (batch, num_classes).

    A dense layer, `classifier`, reads the encoder's pooled output or, if it has no pooler, the
    mean state of the tokens that are not padding. After `from_pretrained`, only that layer needs
    initializing: `net.classifier.initialize()`.
    """

    def __init__(
        self, encoder: BERTModel, num_classes: int = 2, dropout: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(encoder, BERTModel):
            refuse(self, "encoder", "a BERTModel", type(encoder))
        self.encoder = encoder
        with self.name_scope():
            self.dropout = nn.Dropout(dropout)
            self.classifier = nn.Dense(
                integer(self, "num_classes", num_classes, low=1),
                in_units=encoder.config.hidden_size,
                dtype=encoder.embeddings.positions.dtype,
                prefix="classifier_",
            )

    def hybrid_forward(
        self,
        F: Any,
        tokens: Any,
        token_types: Any = None,
        valid_length: Any = None,
        mask: Any = None,
    ) -> Any:
        encoded = self.encoder(tokens, token_types, valid_length, mask)
        if self.encoder.pooler is not None:
            return self.classifier(self.dropout(encoded[1]))
        visible = _visible(F, tokens, valid_length, mask)
        if visible is None:
            return self.classifier(self.dropout(encoded.mean(axis=1)))
        shares = F.broadcast_div(visible, F.maximum(visible.sum(axis=1, keepdims=True), 1))
        shares = shares.astype(self.classifier.weight.dtype).expand_dims(2)
        return self.classifier(self.dropout(F.broadcast_mul(encoded, shares).sum(axis=1)))


def _visible(F: Any, tokens: Any, valid_length: Any, mask: Any) -> Any:
    """Return float32 (batch, length): 1 for a token and 0 for padding. None if there is none."""
    visible = None if mask is None else mask.astype("float32") != 0
    if valid_length is None:
        return visible
    places = F.contrib.arange_like(tokens.astype("float32"), axis=1).expand_dims(0)
    before_end = F.broadcast_lesser(places, valid_length.astype("float32").expand_dims(1))
    return before_end if visible is None else visible * before_end


def _check_shapes(
    owner: HybridBlock,
    config: BERTConfig,
    tokens: Any,
    token_types: Any = None,
    valid_length: Any = None,
    mask: Any = None,
) -> None:
    """Refuse arrays that do not fit. This runs outside the trace, which then reads no shape."""
    if not isinstance(tokens, NDArray):
        return
    limit = config.max_length
    if tokens.ndim != 2 or not 0 < tokens.shape[1] <= limit:
        wanted = f"of shape (batch, length) with a length from 1 to {limit} (see max_length)"
        refuse(owner, "tokens", wanted, tokens.shape)
    for name, array, shape in (
        ("token_types", token_types, tokens.shape),
        ("valid_length", valid_length, tokens.shape[:1]),
        ("mask", mask, tokens.shape),
    ):
        if isinstance(array, NDArray) and array.shape != shape:
            refuse(owner, name, f"of shape {shape}", array.shape)
