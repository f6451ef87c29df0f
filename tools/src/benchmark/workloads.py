"""What every framework is asked to do: the workloads, their sizes and their inputs.

A training step of a whole model is forward, mean cross-entropy, backward and the optimizer. That
of a part is forward, then backward from a fixed gradient to its parameters and floating inputs.
A step of a decoder reads one token, adds it to a cache of fixed length, and picks the next.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

SIZES = ("tiny", "standard", "odd")
CLASSES = 10
DROPOUT = 0.1
LEARNING_RATE = 1e-4
EAGER_REPEATS = 25  # Of four operators.
STAGES = (64, 128, 256, 512)  # ResNet-18's channels.


class Size(NamedTuple):
    """The shape of the first input, which starts with the batch, and the model's own sizes."""

    shape: tuple[int, ...]
    hidden: int = 0
    layers: int = 0
    heads: int = 0
    words: int = 0


class Workload(NamedTuple):
    model: str  # The key in each framework's `MODELS`.
    tiny: Size
    standard: Size
    odd: Size
    optimizer: str | None = None  # "sgd" or "adam" for a whole model, None for a part.
    eager: bool = False  # Runs one operator at a time, in every framework.
    whole_step: bool = False  # minigluon hybridizes the step, as JAX always does.


class Setup(NamedTuple):
    """Where a workload runs, and in what precision. "tf32" is float32 with rounded products."""

    device: str = "cpu"
    precision: str = "float32"

    @property
    def dtype(self) -> str:
        return "float32" if self.precision == "tf32" else self.precision


ON_CPU = Setup()


class Case(NamedTuple):
    """A workload, ready to run. `step` returns the model's output; on a CPU it waits for that."""

    step: Callable[[], Any]
    parameters: Callable[[], int]  # How many numbers are trained; known after the first step.


_BERT_TINY = Size((2, 5), 8, 1, 2, 30)
WORKLOADS = {
    "gelu_chain": Workload("gelu", Size((2, 3, 8)), Size((16, 128, 768)), Size((7, 83, 1001))),
    "dropout_add_norm": Workload(
        "dropout_add_norm", Size((2, 3, 8)), Size((16, 128, 768)), Size((11, 67, 515))
    ),
    "masked_softmax": Workload(
        "softmax", Size((2, 2, 5, 5)), Size((16, 12, 128, 128)), Size((5, 7, 151, 151))
    ),
    "layer_norm": Workload("norm", Size((2, 3, 8)), Size((8, 197, 384)), Size((13, 59, 333))),
    # The shape is the batch, the heads, the length and the width. The mask is causal.
    "long_attention": Workload(
        "attention", Size((2, 2, 5, 4)), Size((1, 8, 4096, 64)), Size((3, 5, 1101, 48))
    ),
    "mlp": Workload("mlp", Size((2, 5), 8), Size((32, 64), 128), Size((19, 47), 101), "sgd"),
    "mlp_step": Workload(
        "mlp", Size((2, 5), 8), Size((32, 64), 128), Size((19, 47), 101), "sgd", whole_step=True
    ),
    "bilstm": Workload(
        "bilstm", Size((2, 3, 5), 4, 2), Size((5, 400, 800), 100, 2), Size((7, 93, 211), 75, 2)
    ),
    "lstm_cell": Workload(
        "cell", Size((2, 3, 5), 4), Size((32, 35, 128), 128), Size((13, 11, 77), 91)
    ),
    "bert_mini": Workload(
        "bert",
        _BERT_TINY,
        Size((16, 128), 256, 4, 4, 30522),
        Size((7, 45), 180, 2, 5, 5003),
        "adam",
    ),
    "bert_base": Workload(
        "bert",
        _BERT_TINY,
        Size((4, 128), 768, 12, 12, 30522),
        Size((3, 77), 616, 3, 11, 9001),
        "adam",
    ),
    "resnet18": Workload(
        "resnet18", Size((2, 3, 8, 8)), Size((32, 3, 32, 32)), Size((5, 3, 45, 37)), "sgd"
    ),
    "eager_ops": Workload(
        "small_operators", Size((2, 3)), Size((8, 16)), Size((5, 13)), eager=True
    ),
}


def _resized(name: str, standard: Size, odd: Size) -> Workload:
    return WORKLOADS[name]._replace(standard=standard, odd=odd)


GPU_WORKLOADS = {
    "gelu_chain": _resized("gelu_chain", Size((32, 512, 3072)), Size((29, 483, 3001))),
    "dropout_add_norm": _resized("dropout_add_norm", Size((64, 512, 1024)), Size((61, 467, 1001))),
    "masked_softmax": _resized(
        "masked_softmax", Size((16, 12, 512, 512)), Size((15, 11, 451, 451))
    ),
    "layer_norm": _resized("layer_norm", Size((256, 197, 768)), Size((213, 159, 1333))),
    "mlp": _resized("mlp", Size((256, 784), 1024), Size((219, 747), 901)),
    "bilstm": _resized("bilstm", Size((32, 400, 800), 100, 2), Size((27, 293, 611), 175, 2)),
    "bert_base": _resized(
        "bert_base", Size((32, 128), 768, 12, 12, 30522), Size((23, 177), 616, 9, 11, 9001)
    ),
    "resnet50": Workload(
        "resnet50", Size((2, 3, 8, 8)), Size((64, 3, 224, 224)), Size((45, 3, 201, 173)), "sgd"
    ),
    # The shape is the batch and the cache's length.
    "gpt2_decode": Workload(
        "decoder",
        Size((1, 4), 8, 1, 2, 30),
        Size((1, 512), 768, 12, 12, 50257),
        Size((3, 301), 616, 9, 11, 9001),
    ),
}


def inputs_of(workload: Workload, size: Size) -> list[np.ndarray]:
    """Return the model's inputs: the same numbers for every framework."""
    rng, (batch, *_, last) = np.random.default_rng(0), size.shape
    lengths = rng.integers(last // 2 + 1, last + 1, (batch, 1))
    mask = (np.arange(last) < lengths).astype(np.int32)  # 0 marks padding.
    if workload.model == "decoder":
        return []
    if workload.model == "bert":
        types = rng.integers(0, 2, size.shape, np.int32)
        return [rng.integers(0, size.words, size.shape, np.int32), types, mask]
    x = rng.standard_normal(size.shape, np.float32)
    if workload.model == "softmax":
        return [x, mask[:, None, None, :]]
    if workload.model == "attention":
        return [x, *rng.standard_normal((2, *size.shape), np.float32)]
    if workload.model in ("dropout_add_norm", "small_operators"):
        return [x, rng.standard_normal(size.shape, np.float32)]
    return [x]


def target_of(workload: Workload, size: Size) -> np.ndarray:
    """Return a whole model's labels, or the gradient of a part's output."""
    rng = np.random.default_rng(1)
    if workload.optimizer:
        return rng.integers(0, CLASSES, size.shape[0], np.int32)
    widths = {"bilstm": 2 * size.hidden, "cell": size.hidden}
    shape = (*size.shape[:-1], widths.get(workload.model, size.shape[-1]))
    return rng.standard_normal(shape, np.float32)
