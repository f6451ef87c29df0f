"""What a back end is given to run: buffers, and steps that read and write them."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from minigluon.base import DType, Shape
from minigluon.ir import Origin, Value
from minigluon.ir.access import Access


class Operand(NamedTuple):
    """A value as it lies in one of a plan's buffers."""

    buffer: int
    access: Access
    shape: Shape
    dtype: DType


@dataclasses.dataclass
class LibraryCall:
    """One primitive of `ir.primitives.LIBRARY`. No operand is empty, and none has `through`.

    The operands of a `matmul`, its result too, split into their three axes, each of which may have
    several factors. Other primitives get one stride for each axis, and a dense row-major result.
    """

    node: Value
    inputs: list[Operand]
    result: Operand
    origins: list[Origin]
