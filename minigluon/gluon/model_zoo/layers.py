"""The layer that all the transformers here are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from minigluon.base import HALVES
from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.basic_layers import Projection


class WideLayerNorm(nn.LayerNorm):
    """A `LayerNorm` whose parameters may be stored in 16 bits beside float32 data."""

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        if self.gamma.dtype in HALVES:
            gamma, beta = gamma.astype("float32"), beta.astype("float32")
        return super().hybrid_forward(F, data, gamma, beta)


class TransformerLayer(HybridBlock):
    """Attention, then a two-layer network on each token. The result of each is added to its input.

    `attention` holds the options of `nn.MultiHeadAttention`, and `norm(prefix=...)` makes a norm.
    With `norm_first` a norm comes before each of the two, and else after each sum. With `gated`,
    the activation is that of a third dense layer, and multiplies the expansion.
    """

    # An instance from an older pickle lacks these.
    _norm_first = False
    gate: Projection | None = None

    def __init__(
        self,
        units: int,
        inner_units: int,
        attention: Mapping[str, Any],
        norm: Callable[..., HybridBlock],
        activation: str,
        dropout: float,
        *,
        norm_first: bool = False,
        gated: bool = False,
        use_bias: bool = True,
        prefix: str,
    ) -> None:
        super().__init__(prefix=prefix)
        self._norm_first = norm_first
        with self.name_scope():
            self.attention = nn.MultiHeadAttention(units, **attention, prefix="attention_")
            self.attention_norm = norm(prefix="attention_norm_")
            if gated:
                self.gate = Projection(inner_units, units, use_bias, prefix="gate_")
            self.expand = Projection(inner_units, units, use_bias, prefix="expand_")
            self.activation = nn.Activation(activation)
            self.contract = Projection(units, inner_units, use_bias, prefix="contract_")
            self.output_norm = norm(prefix="output_norm_")
            self.dropout = nn.Dropout(dropout)

    def hybrid_forward(self, F: Any, x: Any, mask: Any = None, **context: Any) -> Any:
        """`context` holds further arguments for the attention."""
        if self._norm_first:
            x = x + self.dropout(self.attention(self.attention_norm(x), mask, **context))
            return x + self._feed_forward(self.output_norm(x))
        x = self.attention_norm(x + self.dropout(self.attention(x, mask, **context)))
        return self.output_norm(x + self._feed_forward(x))

    def _feed_forward(self, x: Any) -> Any:
        if self.gate is None:
            inner = self.activation(self.expand(x))
        else:
            inner = self.activation(self.gate(x)) * self.expand(x)
        return self.dropout(self.contract(inner))
