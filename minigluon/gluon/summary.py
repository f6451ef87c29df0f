"""The table that `Block.summary` prints: each layer's output shape and parameter count."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minigluon.gluon.parameter import Parameter
from minigluon.ndarray import NDArray

_WIDTH = 80


class Call(NamedTuple):
    layer: str
    output_shapes: str
    parameters: set[Parameter]


def table(inputs: Sequence[object], calls: Sequence[Call]) -> str:
    rows = [_row("Input", shapes(inputs), 0)]
    used: list[Parameter] = []
    for number, call in enumerate(calls, start=1):
        rows.append(_row(f"{call.layer}-{number}", call.output_shapes, _count(call.parameters)))
        used += call.parameters
    total, unique = _count(used), _count(set(used))
    frozen = _count(parameter for parameter in used if parameter.grad_req == "null")
    return "\n".join(
        [
            "-" * _WIDTH,
            _row("Layer (type)", "Output Shape", "Param #"),
            "=" * _WIDTH,
            *rows,
            "=" * _WIDTH,
            "Parameters in forward computation graph, duplicate included",
            f"   Total params: {total}",
            f"   Trainable params: {total - frozen}",
            f"   Non-trainable params: {frozen}",
            f"Shared params in forward computation graph: {total - unique}",
            f"Unique parameters in model: {unique}",
            "-" * _WIDTH,
        ]
    )


def shapes(value: object) -> str:
    """Return the text for an array, or for nested lists of them: "(2, 3), [(4,), (4,)]"."""
    if isinstance(value, list | tuple):
        parts = (f"[{shapes(x)}]" if isinstance(x, list | tuple) else shapes(x) for x in value)
        return ", ".join(parts)
    return str(value.shape) if isinstance(value, NDArray) else type(value).__name__


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(each.shape or ()) for each in parameters if each._is_shaped())


def _row(layer: str, shapes: str, count: int | str) -> str:
    return f"{layer:>20}  {shapes:>42} {count:>15}"
