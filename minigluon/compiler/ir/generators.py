"""The primitives that read no array."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigluon.base import DType, Shape, int32, int64
from minigluon.compiler.ir import philox
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Value, cast, constant_of, number_of

PRIMITIVES["input"] = Primitive("input", rebuild=lambda y: y)
PRIMITIVES["constant"] = Primitive(
    "generator", rebuild=lambda y: constant_of(y.attrs.bits, y.dtype), numpy=number_of
)


def iota(length: int, dtype: DType = int64) -> Value:
    """Return 0, 1, ..., `length` - 1."""
    narrow = length < 2**31  # Narrow integers fill twice as many vector lanes.
    return cast(Value("iota", (), (length,), int32 if narrow else int64), dtype)


PRIMITIVES["iota"] = Primitive(
    "generator",
    rebuild=lambda y: iota(y.size, y.dtype),
    numpy=lambda y: np.arange(y.size, dtype=y.dtype),
)


class Random(NamedTuple):
    draw: int


def random_bits(key: Value, draw: int, shape: Shape) -> Value:
    """Return uniform int32 bits: a pure function of `key` (seed, offset), `draw` and position."""
    return Value("random", (key,), shape, int32, Random(draw))


def _random(y: Value, key: np.ndarray) -> np.ndarray:
    seed, offset = key.tolist()
    return philox.random_bits(seed % 2**64, offset + y.attrs.draw, y.size).reshape(y.shape)


PRIMITIVES["random"] = Primitive(
    "generator",
    rebuild=lambda y, key: random_bits(key, y.attrs.draw, y.shape),
    numpy=_random,
    cost=8,
)
