"""Devices, and the one that new arrays go to by default."""

from minigluon.compiler.backend.context import Context, cpu, cpu_pinned, current_context, gpu
from minigluon.compiler.backend.context import _context as _context  # Stored pickles name it here.
from minigluon.compiler.backend.context import resolve as resolve
from minigluon.compiler.backend.cuda import driver as _driver

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


def num_gpus() -> int:
    """Return how many GPUs minigluon can use: none without CuPy or a CUDA driver."""
    return _driver.count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Return a GPU's free and total bytes. What `empty_cache` would give back is not free."""
    return _driver.memory_info(gpu(device_id).device_id)
