"""The double of `cupy.cuda`."""

from cupy.cuda import cublas, device, driver, function, memory, nvrtc, runtime
from cupy.cuda.device import Device
from cupy.cuda.function import Module
from cupy.cuda.memory import MemoryPointer, alloc

__all__ = [
    "Device",
    "MemoryPointer",
    "Module",
    "alloc",
    "cublas",
    "device",
    "driver",
    "function",
    "memory",
    "nvrtc",
    "runtime",
]
