"""BERT, RoBERTa and DistilBERT with the heads that `transformers` gives them."""

from __future__ import annotations

from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.bert.config import FAMILIES, config_from, family_of, layout_of
from minigluon.gluon.model_zoo.bert.model import BERTClassifier, BERTModel, Encoding
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.weights import Layout
from minigluon.gluon.nn.basic_layers import Projection

_HEADS = ("Model", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM")
# Every family classifies by two dense layers on the first token. Our pooler is the first.
_SEQUENCE_NAMES = {
    "bert": {"classifier": "classifier"},
    "roberta": {"encoder.pooler": "classifier.dense", "classifier": "classifier.out_proj"},
    "distilbert": {"encoder.pooler": "pre_classifier", "classifier": "classifier"},
}
# The dense layer, the norm and the output layer, and the latter's bias if its weight is tied.
_MASKED_NAMES = {
    "bert": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.decoder",
        "cls.predictions.bias",
    ),
    "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"),
    "distilbert": (
        "vocab_transform",
        "vocab_layer_norm",
        "vocab_projector",
        "vocab_projector.bias",
    ),
}


class TokenScorer(Encoding):
    """Takes the inputs of `encoder`, and gives `head` of each token's state."""

    def __init__(self, encoder: BERTModel) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.HybridSequential(prefix="")

    def hybrid_forward(self, F: Any, tokens: Any, *args: Any, **kwargs: Any) -> Any:
        return self.head(self.encoder(tokens, *args, **kwargs))


def encoder_with_head(options: Options) -> tuple[HybridBlock, Layout]:
    """Return the model that `options` describe, without values."""
    family, config = family_of(options), config_from(options)
    head = options.head(FAMILIES[family], _HEADS)
    if head == "Model":
        use_pooler = family != "distilbert" and options.has_pooler()
        return BERTModel(config, use_pooler), layout_of(family)

    dropout = options.rate("classifier_dropout", config.hidden_dropout_prob)
    if head == "ForSequenceClassification":
        if family == "distilbert":
            dropout = options.rate("seq_classif_dropout", 0.2)
        classifier = BERTClassifier(BERTModel(config), options.classes(), dropout)
        return classifier, layout_of(family, _SEQUENCE_NAMES[family])

    model, units = TokenScorer(BERTModel(config, use_pooler=False)), config.hidden_size
    if head == "ForTokenClassification":
        with model.name_scope():
            model.head.add(nn.Dropout(dropout), Projection(options.classes(), units))
        return model, layout_of(family, {"head.1": "classifier"})

    with model.name_scope():
        model.head.add(
            Projection(
                units, units, activation="gelu" if family == "roberta" else config.hidden_act
            ),
            nn.LayerNorm(epsilon=config.layer_norm_eps, in_channels=units),
            Projection(config.vocab_size, units),
        )
    names = dict(zip(("head.0", "head.1", "head.2", "head.2.bias"), _MASKED_NAMES[family]))
    if options.flag("tie_word_embeddings", True):
        model.head[2].weight = model.encoder.embeddings.words.weight
    else:
        del names["head.2.bias"]
    return model, layout_of(family, names)
