"""BERT's encoder (Devlin et al., 2018), and a classifier on top of it.

No block here reads a shape while it is traced, so one trace serves every batch size and length.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from minigluon.base import MXNetError
from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.loading import load_arrays
from minigluon.gluon.model_zoo.bert.checkpoint import read_weights
from minigluon.gluon.model_zoo.bert.config import BERTConfig, config_from
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer, refuse

_HIDDEN_SCORE = -6e4  # Finite in float16 too, so that a row of nothing but padding gives no NaN.


def _dense(units: int, in_units: int, name: str, activation: str | None = None) -> nn.Dense:
    return nn.Dense(units, activation, flatten=False, in_units=in_units, prefix=f"{name}_")


def _norm(config: BERTConfig, name: str) -> nn.LayerNorm:
    size = config.hidden_size
    return nn.LayerNorm(epsilon=config.layer_norm_eps, in_channels=size, prefix=f"{name}_")


class _Embeddings(HybridBlock):
    """The sum of a vector for each token, one for its type and one for its position."""

    def __init__(self, config: BERTConfig, prefix: str) -> None:
        super().__init__(prefix=prefix)
        size = config.hidden_size
        with self.name_scope():
            self.positions = self.params.get(
                "positions_weight", shape=(config.max_position_embeddings, size)
            )
            self.words = nn.Embedding(config.vocab_size, size, prefix="words_")
            self.token_types = nn.Embedding(config.type_vocab_size, size, prefix="token_types_")
            self.norm = _norm(config, "norm")
            self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def hybrid_forward(self, F: Any, tokens: Any, token_types: Any, positions: Any) -> Any:
        x = self.words(tokens) + self.token_types(token_types)
        places = F.slice_like(positions.expand_dims(0), x, axes=(1,))
        return self.dropout(self.norm(F.broadcast_add(x, places)))


class _SelfAttention(HybridBlock):
    """For each head, softmax(query · keyᵀ / √size) · value over the `visible` tokens."""

    def __init__(self, config: BERTConfig, prefix: str) -> None:
        super().__init__(prefix=prefix)
        self._heads, size = config.num_attention_heads, config.hidden_size
        with self.name_scope():
            self.query, self.key, self.value, self.mix = (
                _dense(size, size, name) for name in ("query", "key", "value", "mix")
            )
            self.dropout = nn.Dropout(config.attention_probs_dropout_prob)

    def hybrid_forward(self, F: Any, x: Any, visible: Any) -> Any:
        query, key, value = (  # Each is (batch, heads, length, size).
            layer(x).reshape((0, 0, self._heads, -1)).transpose((0, 2, 1, 3))
            for layer in (self.query, self.key, self.value)
        )
        scores = F.batch_dot(F.contrib.div_sqrt_dim(query), key, transpose_b=True)
        if visible is not None:
            columns = F.broadcast_like(visible.expand_dims(1).expand_dims(1), scores)
            scores = F.where(columns, scores, F.ones_like(scores) * _HIDDEN_SCORE)
        mixed = F.batch_dot(self.dropout(F.softmax(scores, axis=-1)), value)
        return self.mix(mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -3)))


class _Layer(HybridBlock):
    """Attention, then a two-layer network on each token. Each is added in and normalized."""

    def __init__(self, config: BERTConfig, prefix: str) -> None:
        super().__init__(prefix=prefix)
        with self.name_scope():
            self.attention = _SelfAttention(config, "attention_")
            self.attention_norm = _norm(config, "attention_norm")
            self.expand = _dense(config.intermediate_size, config.hidden_size, "expand")
            self.activation = nn.GELU()
            self.contract = _dense(config.hidden_size, config.intermediate_size, "contract")
            self.output_norm = _norm(config, "output_norm")
            self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def hybrid_forward(self, F: Any, x: Any, visible: Any) -> Any:
        x = self.attention_norm(x + self.dropout(self.attention(x, visible)))
        return self.output_norm(x + self.dropout(self.contract(self.activation(self.expand(x)))))


class BERTModel(HybridBlock):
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
        with self.name_scope():
            self.embeddings = _Embeddings(config, "embeddings_")
            self.layers = nn.HybridSequential(prefix="")
            self.layers.add(
                *(_Layer(config, f"layer{i}_") for i in range(config.num_hidden_layers))
            )
            self.pooler = _dense(size, size, "pooler", "tanh") if use_pooler else None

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
        config = config_from(who, files.settings("config.json"))
        if dropout is not None:
            config = dataclasses.replace(
                config, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
            )
        weights = read_weights(files)
        if use_pooler and "pooler.weight" not in weights and weights:
            raise MXNetError(f"{who}: {files.name!r} has no pooler. Pass use_pooler=False.")
        if config.num_hidden_layers > max(len(weights), 1000):  # Before they are all built.
            raise MXNetError(
                f"{who}: config.json of {files.name!r} claims {config.num_hidden_layers} layers, "
                f"but there are only {len(weights)} weights"
            )
        model = cls(config, use_pooler, **kwargs)
        load_arrays(
            {path: x for path, x in weights.items() if use_pooler or "pooler" not in path},
            [model._collect_params_with_prefix()],
            f"{files.name!r} into BERTModel",
            ctx,
        )
        return model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _check_shapes(self, self.config, *args, **kwargs)
        return super().__call__(*args, **kwargs)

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


class BERTClassifier(HybridBlock):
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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _check_shapes(self, self.encoder.config, *args, **kwargs)
        return super().__call__(*args, **kwargs)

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
    limit = config.max_position_embeddings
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
