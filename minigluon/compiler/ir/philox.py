"""Counter-based random bits, Philox4x32-10 (Salmon et al., 2011), as every back end draws them.

A stream is named by a 64-bit seed, which is the key, and a 64-bit offset, which is the upper half
of the counter. The lower half counts groups of four words. Element `i` is word `i // 16 % 4` of
group `i // 64 * 16 + i % 16`, so that sixteen neighbours come out of one vector of counters.
"""

from __future__ import annotations

import numpy as np

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


def random_bits(seed: int, offset: int, count: int) -> np.ndarray:
    """Return the first `count` elements of a stream, as int32.

    >>> [hex(word) for word in random_bits(0, 0, 64).view(np.uint32)[::16]]
    ['0x6627e8d5', '0xe169c58d', '0xbc57ac4c', '0x9b00dbd8']
    """
    groups = np.arange(-(-count // 64) * 16, dtype=np.uint64)
    a, b = groups & _LOW, groups >> _HALF
    c, d = (np.full_like(groups, offset >> shift & 0xFFFFFFFF) for shift in (0, 32))
    for round_number in range(10):
        low_key = np.uint64((seed + round_number * 0x9E3779B9) & 0xFFFFFFFF)
        high_key = np.uint64(((seed >> 32) + round_number * 0xBB67AE85) & 0xFFFFFFFF)
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = (second >> _HALF) ^ b ^ low_key, (first >> _HALF) ^ d ^ high_key
        b, d = second & _LOW, first & _LOW
    words = np.stack([word.astype(np.uint32).reshape(-1, 16) for word in (a, b, c, d)], axis=1)
    return words.reshape(-1)[:count].view(np.int32)
