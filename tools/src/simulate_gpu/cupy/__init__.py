"""A strict double of the CuPy calls that minigluon makes. Any other name is missing."""

from __future__ import annotations

from cupy import cuda
from cupy.arrays import asarray, from_dlpack, ndarray
from cupy.cuda.memory import get_default_memory_pool, get_default_pinned_memory_pool

__all__ = [
    "asarray",
    "cuda",
    "from_dlpack",
    "get_default_memory_pool",
    "get_default_pinned_memory_pool",
    "ndarray",
]
__version__ = "14.2.0+simulated"  # Which keeps its cached cubins apart from a real card's.
