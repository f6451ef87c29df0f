"""The arithmetic that a workload's matrix products and convolutions need, by their definitions.

Attention under a causal mask counts half. Backward counts as twice forward. What a framework saves,
as by Winograd's way, or spends on other operators, changes nothing here.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from benchmark import workloads
from benchmark.workloads import BOTTLENECKS, CLASSES, SEPARABLE, STAGES, Size, Workload


def _pixels(size: Size, stride: int) -> int:
    batch, _, height, width = size.shape
    return batch * math.ceil(height / stride) * math.ceil(width / stride)


def _transformer(size: Size, share_of_keys: float) -> float:
    (batch, length), width = size.shape, size.hidden
    return batch * length * size.layers * (12 * width**2 + 2 * share_of_keys * length * width)


def _lstm(size: Size, inputs: int) -> int:
    return math.prod(size.shape[:2]) * 4 * size.hidden * (inputs + size.hidden)


def _bilstm(size: Size) -> int:
    return 2 * (_lstm(size, size.shape[-1]) + (size.layers - 1) * _lstm(size, 2 * size.hidden))


def _resnet18(size: Size) -> int:
    total = _pixels(size, 1) * 27 * STAGES[0]
    for stage, (before, after) in enumerate(zip((STAGES[0], *STAGES), STAGES)):
        shortcut = before if stage else 0
        total += _pixels(size, 2**stage) * (9 * before + 27 * after + shortcut) * after
    return total


def _resnet50(size: Size) -> int:
    total, reduction = _pixels(size, 2) * 147 * STAGES[0], 4
    for before, inner, stride in BOTTLENECKS:
        reduction *= stride
        shortcut = 0 if before == 4 * inner else 4 * before
        total += _pixels(size, reduction) * (before + 13 * inner + shortcut) * inner
    return total


def _mobilenet(size: Size) -> int:
    total, reduction = _pixels(size, 2) * 27 * SEPARABLE[0][0], 2
    for before, after, stride in SEPARABLE:
        reduction *= stride
        total += _pixels(size, reduction) * before * (9 + after)
    return total


def _unet(size: Size) -> int:
    down, up = workloads.unet_stages(size)
    levels = [*enumerate(down), *enumerate(reversed(up))]
    output = _pixels(size, 1) * size.hidden * size.shape[1]
    return output + sum(_pixels(size, 2**n) * 9 * (a + b) * b for n, (a, b) in levels)


# Multiplications in a forward pass, for the models whose time goes to products.
_FORWARD: dict[str, Callable[[Size], float]] = {
    "product": lambda size: math.prod(size.shape) * size.hidden,
    "attention": lambda size: math.prod(size.shape) * size.shape[2],
    "bilstm": _bilstm,
    "cell": lambda size: _lstm(size, size.shape[-1]),
    "bert": lambda size: (
        _transformer(size, 1) + size.shape[0] * size.hidden * (size.hidden + CLASSES)
    ),
    "gpt": lambda size: _transformer(size, 0.5) + math.prod(size.shape) * size.hidden * size.words,
    "resnet18": _resnet18,
    "resnet50": _resnet50,
    "mobilenet": _mobilenet,
    "unet": _unet,
}


def of_step(workload: Workload, size: Size, training: bool) -> float | None:
    """Return the additions and multiplications of a step, or None if products do not bound it."""
    if workload.model not in _FORWARD:
        return None
    forward = 2 * sum(map(_FORWARD[workload.model], workloads.batches_of(workload, size)))
    return 3 * forward if training else forward
