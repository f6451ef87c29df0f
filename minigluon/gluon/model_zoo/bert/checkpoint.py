"""Reading the weights that `transformers` saves, under the paths that `BERTModel` gives them."""

from __future__ import annotations

import re

from minigluon import ndarray as nd
from minigluon.context import cpu
from minigluon.formats import safetensors
from minigluon.gluon.model_zoo.hub import ModelFiles
from minigluon.ndarray import NDArray

# Replacements in a saved name, in order.
_RENAMINGS = [
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"^embeddings\.word_embeddings", "embeddings.words"),
    (r"^embeddings\.token_type_embeddings", "embeddings.token_types"),
    (r"^embeddings\.position_embeddings\.weight", "embeddings.positions"),
    (r"^embeddings\.LayerNorm", "embeddings.norm"),
    (r"^encoder\.layer", "layers"),
    (r"attention\.self", "attention"),
    (r"attention\.output\.dense", "attention.mix"),
    (r"attention\.output\.LayerNorm", "attention_norm"),
    (r"intermediate\.dense", "expand"),
    (r"output\.dense", "contract"),
    (r"output\.LayerNorm", "output_norm"),
    (r"^pooler\.dense", "pooler"),
]


def path_of(saved_name: str) -> str | None:
    """Return the attribute path of a saved array, or None if it is no weight of the encoder.

    >>> path_of("bert.encoder.layer.3.attention.output.LayerNorm.weight")
    'layers.3.attention_norm.gamma'
    """
    name = saved_name.removeprefix("bert.")
    if not name.startswith(("embeddings.", "encoder.", "pooler.")) or name.endswith("_ids"):
        return None  # A task's head, or a table of counting numbers.
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def read_weights(files: ModelFiles) -> dict[str, NDArray]:
    """Return the encoder's weights in float32. A safetensors file holds no code."""
    saved = safetensors.read(files.who, files.path("model.safetensors"), path_of, "bert")
    return {path: nd.array(x, cpu()) for name, x in saved.items() if (path := path_of(name))}
