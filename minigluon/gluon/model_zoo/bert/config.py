"""The sizes of a BERT, a RoBERTa or a DistilBERT, and the names under which they are stored."""

from __future__ import annotations

import dataclasses

from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.weights import Layout
from minigluon.support.arguments import integer, number, refuse

# By model_type, how the names of the classes in `transformers` begin.
FAMILIES = {"bert": "Bert", "roberta": "Roberta", "distilbert": "DistilBert"}


@dataclasses.dataclass(frozen=True)
class BERTConfig:
    """The sizes of a BERT, under the names in the hub's config.json. The default is BERT-base.

    `hidden_act` and `pooler_act` are names that `nn.Activation` takes. A `type_vocab_size` of 0
    leaves token types out. `positions_after` numbers positions as RoBERTa does: it is the padding
    token, which has that position too, and the other tokens count on from there.
    """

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
    hidden_act: str = "gelu"
    pooler_act: str = "tanh"
    positions_after: int | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            if field.type == "int":
                integer(self, field.name, given, low=0 if field.name == "type_vocab_size" else 1)
            elif field.type == "float":
                number(self, field.name, given, 0, 1)
        if self.positions_after is not None:
            integer(
                self, "positions_after", self.positions_after, 0, self.max_position_embeddings - 2
            )
        if self.hidden_size % self.num_attention_heads:
            wanted = f"a divisor of hidden_size, {self.hidden_size}"
            refuse(self, "num_attention_heads", wanted, self.num_attention_heads)

    @property
    def max_length(self) -> int:
        """How many tokens the model can read."""
        if self.positions_after is None:
            return self.max_position_embeddings
        return self.max_position_embeddings - self.positions_after - 1


def family_of(options: Options) -> str:
    return options.choice("model_type", FAMILIES, "bert")


def config_from(options: Options) -> BERTConfig:
    """Return the config for the `options` of a model of one of the `FAMILIES`."""
    options.only(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    family = family_of(options)
    if family == "distilbert":
        options.same(hidden_size="dim", num_attention_heads="n_heads", num_hidden_layers="n_layers")
        return BERTConfig(
            options.size("vocab_size", 30522),
            options.size("dim", 768),
            options.layers("n_layers", 6),
            options.size("n_heads", 12),
            options.size("hidden_dim", 3072),
            options.size("max_position_embeddings", 512),
            type_vocab_size=0,
            hidden_dropout_prob=options.rate("dropout", 0.1),
            attention_probs_dropout_prob=options.rate("attention_dropout", 0.1),
            hidden_act=options.activation("activation", "gelu"),
            pooler_act="relu",
        )
    return BERTConfig(
        options.size("vocab_size", 30522),
        options.size("hidden_size", 768),
        options.layers("num_hidden_layers", 12),
        options.size("num_attention_heads", 12),
        options.size("intermediate_size", 3072),
        options.size("max_position_embeddings", 512),
        options.size("type_vocab_size", 2),
        options.rate("hidden_dropout_prob", 0.1),
        options.rate("attention_probs_dropout_prob", 0.1),
        options.number("layer_norm_eps", 1e-12),
        options.activation("hidden_act", "gelu"),
        positions_after=options.size("pad_token_id", 1, low=0) if family == "roberta" else None,
    )


_EMBEDDINGS = {
    "embeddings.words": "embeddings.word_embeddings",
    "embeddings.token_types": "embeddings.token_type_embeddings",
    "embeddings.positions": "embeddings.position_embeddings.weight",
    "embeddings.norm": "embeddings.LayerNorm",
}
_BERT = _EMBEDDINGS | {
    "layers.{}.attention.query": "encoder.layer.{}.attention.self.query",
    "layers.{}.attention.key": "encoder.layer.{}.attention.self.key",
    "layers.{}.attention.value": "encoder.layer.{}.attention.self.value",
    "layers.{}.attention.mix": "encoder.layer.{}.attention.output.dense",
    "layers.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "layers.{}.expand": "encoder.layer.{}.intermediate.dense",
    "layers.{}.contract": "encoder.layer.{}.output.dense",
    "layers.{}.output_norm": "encoder.layer.{}.output.LayerNorm",
    "pooler": "pooler.dense",
}
_DISTILBERT = _EMBEDDINGS | {
    "layers.{}.attention.query": "transformer.layer.{}.attention.q_lin",
    "layers.{}.attention.key": "transformer.layer.{}.attention.k_lin",
    "layers.{}.attention.value": "transformer.layer.{}.attention.v_lin",
    "layers.{}.attention.mix": "transformer.layer.{}.attention.out_lin",
    "layers.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
    "layers.{}.expand": "transformer.layer.{}.ffn.lin1",
    "layers.{}.contract": "transformer.layer.{}.ffn.lin2",
    "layers.{}.output_norm": "transformer.layer.{}.output_layer_norm",
}
# Whatever is outside the encoder, such as another task's head, and tables of counting numbers.
_IGNORED = r"(?!(embeddings|encoder|transformer)\.)|.*_ids$"


def layout_of(family: str, head: dict[str, str] | None = None) -> Layout:
    """Return the layout of a `BERTModel`, or with the names of a `head`, of a model around one."""
    names = _DISTILBERT if family == "distilbert" else _BERT
    if head is not None:
        names = {f"encoder.{ours}": f"{family}.{theirs}" for ours, theirs in names.items()} | head
    return Layout(names, f"{family}.", _IGNORED)
