"""Counter-based random bits, Philox4x32-10 (Salmon et al., 2011), as every back end draws them.

A stream is named by a 64-bit seed, which is the key, and a 64-bit offset, which is the upper half
of the counter. The lower half counts groups of four words. Element `i` is word `i // 16 % 4` of
group `i // 64 * 16 + i % 16`, so that sixteen neighbours come out of one vector of counters.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

Keys = list[tuple[int, int]]  # Two words for each round.

_LOW = 0xFFFFFFFF
_MOST_PACKED = 256  # Groups, up to which Python's integers are quicker than calls of NumPy.


def random_bits(seed: int, offset: int, count: int) -> np.ndarray:
    """Return the first `count` elements of a stream, as int32.

    >>> [hex(word) for word in random_bits(0, 0, 64).view(np.uint32)[::16]]
    ['0x6627e8d5', '0xe169c58d', '0xbc57ac4c', '0x9b00dbd8']
    """
    width = min(count, 16)  # Fewer elements are all first words of their groups.
    groups = -(-count // 64) * width
    low, high = offset & _LOW, offset >> 32 & _LOW
    if groups <= _MOST_PACKED:
        # One long integer serves as a vector, with 64 bits for each group.
        ones, counters = _packed(groups)
        keys = _packed_keys(seed, groups)
        packed = _rounds(counters, 0, low * ones, high * ones, _LOW * ones, keys)
        if count <= 16:
            return np.frombuffer(packed[0].to_bytes(8 * count, "little"), "<i4")[::2].copy()
        joined = b"".join([word.to_bytes(8 * groups, "little") for word in packed])
        words = np.frombuffer(joined, "<u8")
    else:
        numbers = np.arange(groups, dtype=np.uint64)
        c, d = np.full_like(numbers, low), np.full_like(numbers, high)
        words = np.stack(_rounds(numbers & _LOW, numbers >> 32, c, d, _LOW, _keys(seed)))
    in_order = words.reshape(4, -1, 16).transpose(1, 0, 2).astype(np.uint32, order="C")
    return in_order.reshape(-1)[:count].view(np.int32)


def _rounds(a: Any, b: Any, c: Any, d: Any, low: int, keys: Keys) -> list[Any]:
    """Mix four vectors of 32-bit words in 64-bit lanes. `low` masks the word in each lane."""
    for low_key, high_key in keys:
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = ((second >> 32) ^ b ^ low_key) & low, ((first >> 32) ^ d ^ high_key) & low
        b, d = second, first
    return [a, b & low, c, d & low]


def _keys(seed: int) -> Keys:
    return [
        ((seed + turn * 0x9E3779B9) & _LOW, ((seed >> 32) + turn * 0xBB67AE85) & _LOW)
        for turn in range(10)
    ]


@functools.cache
def _packed(groups: int) -> tuple[int, int]:
    """Return the vectors 1, 1, 1... and 0, 1, 2..."""
    return sum(1 << 64 * i for i in range(groups)), sum(i << 64 * i for i in range(groups))


@functools.lru_cache(maxsize=32)
def _packed_keys(seed: int, groups: int) -> Keys:
    ones = _packed(groups)[0]
    return [(low * ones, high * ones) for low, high in _keys(seed)]
