"""Where each gate's weights lie in the one flat vector of the `RNN` operator."""

from __future__ import annotations

import math
from collections.abc import Iterator

from minigluon.base import MXNetValueError, Shape
from minigluon.ops.recurrent import Architecture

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
    network = Architecture(mode, hidden, layers, 2 if bidirectional else 1, None)
    for unit, name, shape in network.flat_order(inputs):
        source, kind = name.split("_")
        for gate in GATES[mode]:
            yield f"{network.unit_name(unit)}_{source}{gate}_{kind}", (hidden, *shape[1:])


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
