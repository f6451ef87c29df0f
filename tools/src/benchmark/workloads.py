"""What every framework is asked to do: the workloads, their sizes and their inputs.

A training step of a whole model is forward, the mean loss, backward and the optimizer. That of a
part is forward, then backward from a fixed gradient to its parameters and floating inputs.
A step of "generator" reads a prompt and picks each further token, with a cache that grows.
One of "decoder" reads one token, adds it to a cache of fixed length, and picks the next.
"""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

SIZES = ("tiny", "standard", "odd")
CLASSES = 10
DROPOUT = 0.1
LEARNING_RATE = 1e-4
EAGER_REPEATS = 25  # Of four operators.
GROUPS = 4  # Of the U-Net's norms.
VISCOSITY = 0.01
STAGES = (64, 128, 256, 512)  # ResNet-18's channels.
# ResNet-50's units, each with its input channels, inner channels and stride.
_INNER = [inner for inner, units in zip(STAGES, (3, 4, 6, 3)) for _ in range(units)]
BOTTLENECKS = [(64, 64, 1), *((4 * a, b, b // a) for a, b in itertools.pairwise(_INNER))]
# MobileNet's, each with its input channels, output channels and stride.
_WIDTHS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
SEPARABLE = [(32, 64, 1), *((a, b, b // a) for a, b in itertools.pairwise(_WIDTHS))]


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
    squares: bool = False  # The loss is the squared error, in place of cross-entropy.
    ragged: bool = False  # A step takes several batches, each of another length.
    forward_only: bool = False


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
    "gpt_train": Workload(
        "gpt", _BERT_TINY, Size((4, 256), 256, 4, 4, 8192), Size((3, 141), 180, 3, 5, 5003), "adam"
    ),
    # The shape is the batch and the text's final length. An eighth of the text is the prompt.
    "gpt_decode": Workload(
        "generator",
        Size((1, 17), 8, 1, 2, 30),
        Size((1, 96), 512, 6, 8, 16384),
        Size((3, 61), 360, 3, 5, 9001),
        forward_only=True,
    ),
    "ragged_bert": Workload(
        "bert",
        _BERT_TINY,
        Size((8, 96), 256, 2, 4, 8192),
        Size((5, 71), 180, 2, 5, 5003),
        "adam",
        ragged=True,
    ),
    "mobilenet": Workload(
        "mobilenet", Size((2, 3, 8, 8)), Size((8, 3, 128, 128)), Size((5, 3, 91, 77)), "sgd"
    ),
    "unet": Workload(
        "unet",
        Size((2, 3, 4, 4), 4, 2),
        Size((4, 3, 64, 64), 32, 3),
        Size((3, 3, 44, 52), 20, 3),
        "adam",
        squares=True,
    ),
    # A network of (t, x) is fitted to Burgers' equation, which takes its second derivative.
    "pinn": Workload(
        "pinn",
        Size((3, 2), 4, 2),
        Size((2048, 2), 64, 4),
        Size((1301, 2), 45, 3),
        "adam",
        whole_step=True,
        squares=True,
    ),
    # Each example reads several rows of a large table, and only those are updated.
    "recommender": Workload(
        "recommender",
        Size((2, 3), 4, words=30),
        Size((1024, 24), 32, words=1_000_000),
        Size((701, 13), 21, words=300_007),
        "sgd",
    ),
    "serve_resnet": Workload(
        "resnet50",
        Size((1, 3, 8, 8)),
        Size((1, 3, 224, 224)),
        Size((3, 3, 141, 173)),
        forward_only=True,
    ),
    "serve_bert": Workload(
        "bert",
        _BERT_TINY,
        Size((1, 128), 384, 6, 12, 30522),
        Size((3, 45), 312, 4, 6, 9001),
        forward_only=True,
    ),
}
# The machine's peak is the speed of this product in the fastest framework.
_SQUARE = Size((2048, 2048), 2048)
PRODUCT = Workload("product", Size((8, 8), 8), _SQUARE, _SQUARE, forward_only=True)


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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def sized(name: str, size: str, batch: int | None) -> tuple[Workload, Size]:
    """Return a workload for the CPU, or "product", and its sizes, perhaps with another batch."""
    workload = PRODUCT if name == "product" else WORKLOADS[name]
    sizes = getattr(workload, size)
    return workload, sizes._replace(shape=(batch or sizes.shape[0], *sizes.shape[1:]))


def batches_of(workload: Workload, size: Size) -> list[Size]:
    """Return the sizes of the batches that one step takes."""
    if not workload.ragged:
        return [size]
    batch, longest = size.shape
    lengths = [max(2, round(share * longest)) for share in (1, 0.3, 0.8, 0.45, 0.6)]
    return [size._replace(shape=(batch, length)) for length in lengths]


def in_turn(function: Callable[..., Any], batches: Iterable[Iterable[Any]]) -> Callable[[], Any]:
    """Return a step that calls `function` on the arguments of each batch."""
    calls = [functools.partial(function, *arguments) for arguments in batches]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls][-1]


def head_of(size: Size) -> Size:
    """Return the sizes of the MLP that reads a recommender's rows, side by side."""
    return Size((size.shape[0], size.shape[1] * size.hidden), 4 * size.hidden)


def unet_stages(size: Size) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Return the input and output channels of each stage on the way down, and on the way up."""
    widths = [size.hidden << level for level in range(size.layers)]
    up = [(wide + narrow, narrow) for wide, narrow in itertools.pairwise(reversed(widths))]
    return list(itertools.pairwise([size.shape[1], *widths])), up


def inputs_of(workload: Workload, size: Size) -> list[np.ndarray]:
    """Return the model's inputs: the same numbers for every framework."""
    rng, (batch, *_, last) = np.random.default_rng(0), size.shape
    lengths = rng.integers(last // 2 + 1, last + 1, (batch, 1))
    mask = (np.arange(last) < lengths).astype(np.int32)  # 0 marks padding.
    if workload.model == "decoder":
        return []
    if workload.model == "generator":
        return [rng.integers(0, size.words, (batch, last // 8), np.int32)]
    if workload.model in ("gpt", "recommender"):
        return [rng.integers(0, size.words, size.shape, np.int32)]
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
    """Return what a whole model should give, or the gradient of a part's output."""
    rng = np.random.default_rng(1)
    if workload.squares:
        return rng.standard_normal(size.shape[0] if workload.model == "pinn" else size.shape, "f")
    if workload.model == "gpt":
        return rng.integers(0, size.words, size.shape, np.int32)
    if workload.optimizer:
        return rng.integers(0, CLASSES, size.shape[0], np.int32)
    widths = {"bilstm": 2 * size.hidden, "cell": size.hidden}
    shape = (*size.shape[:-1], widths.get(workload.model, size.shape[-1]))
    return rng.standard_normal(shape, np.float32)
