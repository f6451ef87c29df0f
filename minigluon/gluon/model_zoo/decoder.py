"""Language models that predict the next token: GPT-2, Llama and Qwen2."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import DType, computing_dtype
from minigluon.context import Context
from minigluon.gluon import nn
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.generation import Generating
from minigluon.gluon.model_zoo.layers import TransformerLayer, WideLayerNorm
from minigluon.gluon.model_zoo.options import Options
from minigluon.gluon.model_zoo.weights import Layout
from minigluon.gluon.nn.attention import count_positions
from minigluon.gluon.nn.basic_layers import Projection
from minigluon.ndarray import NDArray
from minigluon.support.arguments import refuse


class Decoder(Generating):
    """Scores each next token: `model(tokens, mask)` gives (batch, length, vocab_size).

    `tokens` is (batch, length), and `mask` is 0 at padding. `positions`, (batch, length), count up
    by default. With a `cache` from `new_cache`, the tokens continue the text in it from `offset`
    on, as in `nn.MultiHeadAttention`. `last_only` scores just the last position.

    Whatever the weights' dtype, the model computes in float32 or wider. `from_pretrained` and
    `from_config` make one.
    """

    def __init__(
        self,
        vocab_size: int,
        units: int,
        layers: int,
        layer: Callable[[int], TransformerLayer],
        norm: Callable[..., nn.LayerNorm | nn.RMSNorm],
        tied: bool,
        max_length: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.vocab_size, self.max_length = vocab_size, max_length
        with self.name_scope():
            self.words = nn.Embedding(vocab_size, units, prefix="words_")
            self.positions = None
            if max_length is not None:
                self.positions = nn.Embedding(max_length, units, prefix="positions_")
            self.dropout = nn.Dropout(dropout)
            self.layers = nn.HybridSequential(prefix="")
            self.layers.add(*map(layer, range(layers)))
            self.norm = norm(prefix="norm_")
            self.output = Projection(vocab_size, units, use_bias=False, prefix="output_")
        if tied:
            self.output.weight = self.words.weight

    @property
    def _computing_dtype(self) -> DType:
        return computing_dtype(self.norm.gamma.dtype)

    def new_cache(
        self, batch_size: int, capacity: int, ctx: Context | None = None
    ) -> list[nn.KeyValueCache]:
        """Return an empty cache for each layer, with room for `capacity` tokens."""
        dtype = self._computing_dtype
        blocks = self.layers.blocks_by_path().values()  # A layer may be wrapped in `Recompute`.
        attentions = [block for block in blocks if isinstance(block, nn.MultiHeadAttention)]
        return [each.new_cache(batch_size, capacity, ctx, dtype) for each in attentions]

    def __call__(self, tokens: Any, *args: Any, **kwargs: Any) -> Any:
        # Checked outside the trace, which then reads no shape.
        limit = self.max_length or math.inf
        if isinstance(tokens, NDArray) and (tokens.ndim != 2 or not 0 < tokens.shape[1] <= limit):
            wanted = f"of shape (batch, length) with a length from 1 to {limit}"
            refuse(self, "tokens", wanted, tokens.shape)
        return super().__call__(tokens, *args, **kwargs)

    def hybrid_forward(
        self,
        F: Any,
        tokens: Any,
        mask: Any = None,
        positions: Any = None,
        cache: Sequence[nn.KeyValueCache] | None = None,
        offset: Any = None,
        last_only: bool = False,
    ) -> Any:
        if positions is None:
            positions = count_positions(F, tokens, offset)
        x = self.words(tokens).astype(self._computing_dtype)
        if self.positions is not None:
            x = F.broadcast_add(x, self.positions(positions).astype(self._computing_dtype))
            positions = None  # The layers have no use for them.
        x = self.dropout(x)
        for number, layer in enumerate(self.layers):
            own_cache = None if cache is None else cache[number]
            x = layer(x, mask, positions=positions, cache=own_cache, offset=offset)
        if last_only:
            x = F.slice_axis(x, axis=1, begin=-1, end=None)
        return self.output(self.norm(x))


_CAUSAL = {"is_causal": True, "attention_chunk_size": None}  # Each token reads all earlier ones.

_GPT2 = Layout(
    {
        "words": "transformer.wte",
        "positions": "transformer.wpe",
        "layers.{}.attention_norm": "transformer.h.{}.ln_1",
        "layers.{}.attention.query": "transformer.h.{}.attn.c_attn",
        "layers.{}.attention.key": "transformer.h.{}.attn.c_attn",
        "layers.{}.attention.value": "transformer.h.{}.attn.c_attn",
        "layers.{}.attention.mix": "transformer.h.{}.attn.c_proj",
        "layers.{}.output_norm": "transformer.h.{}.ln_2",
        "layers.{}.expand": "transformer.h.{}.mlp.c_fc",
        "layers.{}.contract": "transformer.h.{}.mlp.c_proj",
        "norm": "transformer.ln_f",
        "output": "lm_head",
    },
    base="transformer.",
    ignored=r"h\.\d+\.attn\.(masked_)?bias$",  # Stored causal masks.
    transposed=r"h\.",
)

_LLAMA = Layout(
    {
        "words": "model.embed_tokens",
        "layers.{}.attention_norm": "model.layers.{}.input_layernorm",
        "layers.{}.attention.query": "model.layers.{}.self_attn.q_proj",
        "layers.{}.attention.key": "model.layers.{}.self_attn.k_proj",
        "layers.{}.attention.value": "model.layers.{}.self_attn.v_proj",
        "layers.{}.attention.mix": "model.layers.{}.self_attn.o_proj",
        "layers.{}.output_norm": "model.layers.{}.post_attention_layernorm",
        "layers.{}.gate": "model.layers.{}.mlp.gate_proj",
        "layers.{}.expand": "model.layers.{}.mlp.up_proj",
        "layers.{}.contract": "model.layers.{}.mlp.down_proj",
        "norm": "model.norm",
        "output": "lm_head",
    },
    base="model.",
    ignored=r".*rotary_emb\.inv_freq$",
)


def gpt2(options: Options) -> tuple[HybridBlock, Layout]:
    """Return the GPT-2 that `options` describe, without values."""
    options.head("GPT2", ["LMHeadModel"])
    options.only(add_cross_attention=False, sliding_window=None, **_CAUSAL)
    units, heads = options.size("n_embd", 768), options.size("n_head", 12)
    options.same(hidden_size="n_embd", num_attention_heads="n_head")
    options.same(num_hidden_layers="n_layer", max_position_embeddings="n_positions")
    epsilon = options.number("layer_norm_epsilon", 1e-5)
    norm = functools.partial(WideLayerNorm, epsilon=epsilon, in_channels=units)

    def layer(number: int) -> TransformerLayer:
        scale = math.sqrt(heads / units) if options.flag("scale_attn_weights", True) else 1
        if options.flag("scale_attn_by_inverse_layer_idx", False):
            scale /= number + 1
        dropout = options.rate("attn_pdrop", 0.1)
        return TransformerLayer(
            units,
            options.size("n_inner", 4 * units),
            {"num_heads": heads, "causal": True, "scale": scale, "dropout": dropout},
            norm,
            options.activation("activation_function", "gelu_new"),
            options.rate("resid_pdrop", 0.1),
            norm_first=True,
            prefix=f"layer{number}_",
        )

    model = Decoder(
        options.size("vocab_size", 50257),
        units,
        options.layers("n_layer", 12),
        layer,
        norm,
        tied=options.flag("tie_word_embeddings", True),
        max_length=options.size("n_positions", 1024),
        dropout=options.rate("embd_pdrop", 0.1),
    )
    return model, _GPT2


def llama(options: Options) -> tuple[HybridBlock, Layout]:
    """Return the Llama that `options` describe, without values."""
    options.head("Llama", ["ForCausalLM"])
    options.only(sliding_window=None)
    biases = {"use_bias": options.flag("attention_bias", False)}
    return _with_rotary_positions(options, biases, options.flag("mlp_bias", False)), _LLAMA


def qwen2(options: Options) -> tuple[HybridBlock, Layout]:
    """Return a Qwen2, which is a Llama with biases for its queries, keys and values."""
    options.head("Qwen2", ["ForCausalLM"])
    options.only(use_sliding_window=False, use_mrope=False)
    return _with_rotary_positions(options, {"use_bias": True, "mix_bias": False}, False), _LLAMA


def _with_rotary_positions(options: Options, biases: dict[str, bool], mlp_bias: bool) -> Decoder:
    layers = options.layers("num_hidden_layers", 32)
    options.only(layer_types=["full_attention"] * layers, **_CAUSAL)
    units, heads = options.size("hidden_size", 4096), options.size("num_attention_heads", 32)
    head_size = options.size("head_dim", units // heads)
    norm = functools.partial(nn.RMSNorm, units, options.number("rms_norm_eps", 1e-6))
    attention = {
        "num_heads": heads,
        "num_key_heads": options.size("num_key_value_heads", heads),
        "head_size": head_size,
        "causal": True,
        "rotary": _rotary(options, head_size),
        "dropout": options.rate("attention_dropout", 0),
        **biases,
    }

    def layer(number: int) -> TransformerLayer:
        return TransformerLayer(
            units,
            options.size("intermediate_size"),
            attention,
            norm,
            options.activation("hidden_act", "silu"),
            dropout=0,
            norm_first=True,
            gated=True,
            use_bias=mlp_bias,
            prefix=f"layer{number}_",
        )

    tied = options.flag("tie_word_embeddings", False)
    return Decoder(options.size("vocab_size"), units, layers, layer, norm, tied)


def _rotary(options: Options, head_size: int) -> nn.RotaryPositions:
    # Before version 5, transformers wrote "rope_scaling", and the base outside it.
    rope = options.part("rope_scaling" if options.get("rope_scaling") else "rope_parameters")
    options.only(rope_interleaved=False, partial_rotary_factor=1)
    rope.only(partial_rotary_factor=1)
    base = rope.number("rope_theta", options.number("rope_theta", 10000))
    kinds = ("default", "linear", "llama3")
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", kinds, "default")
    if kind == "default":
        return nn.RotaryPositions(head_size, base)
    if kind == "linear":
        return nn.RotaryPositions(head_size, base, rope.number("factor"))
    name = "original_max_position_embeddings"
    trained = options.size(name, rope.size(name, options.get("max_position_embeddings")))
    high, low = rope.number("high_freq_factor"), rope.number("low_freq_factor")
    if not 0 < low < high:
        rope.refuse("low_freq_factor", "between 0 and high_freq_factor")
    return nn.RotaryPositions(
        head_size, base, rope.number("factor"), (trained / high, trained / low)
    )
