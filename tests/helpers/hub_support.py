"""Tiny random models that `transformers` saves, and our own without it."""

import numpy as np
import pytest

import minigluon as mx
from minigluon.gluon import model_zoo

SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
    "max_position_embeddings": 32,
}
TINY_LLAMA = {"model_type": "llama", "num_key_value_heads": 2, **SIZES}
TINY_GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 40,
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 4,
    "n_positions": 32,
}


def tiny(settings=TINY_LLAMA, **changes):
    model = model_zoo.from_config(settings | changes)
    model.initialize(mx.init.Normal(0.5))
    return model


def peers():
    transformers = pytest.importorskip("transformers", reason="the `peers` extra is not installed")
    return transformers, pytest.importorskip("torch")


def theirs(kind, **options):
    """Return a model of `transformers` in which no parameter is left at 0 or 1."""
    transformers, torch = peers()
    model_class = getattr(transformers, kind)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**options)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3)
    return model


def relative_error(got, expected):
    got, expected = (np.asarray(x, np.float64) for x in (got, expected))
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def save_tiny_decoder(folder, **tokenizer_settings):
    """Write a Llama whose tokenizer has a token for each byte, and "<end>"."""
    import tokenizers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE(dict(zip(alphabet, range(256))), []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    bytewise.add_special_tokens(["<end>"])
    model_zoo.Tokenizer(bytewise, tokenizer_settings).save_pretrained(folder)
    tiny(vocab_size=257, num_hidden_layers=1, eos_token_id=256).save_pretrained(folder)
    return folder
