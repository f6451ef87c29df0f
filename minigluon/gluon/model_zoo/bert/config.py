"""The sizes of a BERT."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from minigluon.support.arguments import integer, number, refuse

# What a config.json may choose, and the one choice that is built here.
_FIXED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}


@dataclasses.dataclass(frozen=True)
class BERTConfig:
    """The sizes of a BERT, under the names in the hub's config.json. The default is BERT-base."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type == "int":
                integer(self, field.name, getattr(self, field.name), low=1)
            else:
                number(self, field.name, getattr(self, field.name), 0, 1)
        if self.hidden_size % self.num_attention_heads:
            wanted = f"a divisor of hidden_size, {self.hidden_size}"
            refuse(self, "num_attention_heads", wanted, self.num_attention_heads)


def config_from(who: str, settings: Mapping[str, Any]) -> BERTConfig:
    """Return the config in the `settings` of a config.json, if they describe a plain BERT."""
    for name, only in _FIXED.items():
        if settings.get(name, only) != only:
            refuse(who, f"{name} in config.json", repr(only), settings[name])
    names = [field.name for field in dataclasses.fields(BERTConfig)]
    return BERTConfig(**{name: settings[name] for name in names if name in settings})
