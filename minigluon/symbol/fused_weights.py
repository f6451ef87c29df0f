"""Where each gate's weights lie in the one flat vector of the `RNN` operator."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from minigluon.base import MXNetValueError, Shape

GATES = {
    "rnn_relu": ("",),
    "rnn_tanh": ("",),
    "lstm": ("_i", "_f", "_c", "_o"),
    "gru": ("_r", "_z", "_o"),
}


def part_shapes(
    inputs: int, hidden: int, layers: int, mode: str, bidirectional: bool
) -> Iterator[tuple[str, Shape]]:
    """Yield names such as "l0_i2h_f_weight" and their shapes, in the vector's order."""
    sides = "lr" if bidirectional else "l"
    for kind, layer, side, source, gate in itertools.product(
        ("weight", "bias"), range(layers), sides, ("i2h", "h2h"), GATES[mode]
    ):
        width = hidden if source == "h2h" else hidden * len(sides) if layer else inputs
        shape = (hidden, width) if kind == "weight" else (hidden,)
        yield f"{side}{layer}_{source}{gate}_{kind}", shape


def part_places(
    size: int, hidden: int, layers: int, mode: str, bidirectional: bool
) -> Iterator[tuple[str, slice, Shape]]:
    """Yield each part's name, place and shape in a vector of `size` elements."""
    layout = hidden, layers, mode, bidirectional
    without, with_one = (sum(math.prod(x) for _, x in part_shapes(n, *layout)) for n in (0, 1))
    inputs, rest = divmod(size - without, with_one - without)
    if inputs < 1 or rest:
        raise MXNetValueError(
            f"{size} parameters do not fit {layers} {mode} layer(s) of {hidden} units, with "
            f"bidirectional={bidirectional}"
        )
    start = 0
    for name, shape in part_shapes(inputs, *layout):
        yield name, slice(start, start + math.prod(shape)), shape
        start += math.prod(shape)
