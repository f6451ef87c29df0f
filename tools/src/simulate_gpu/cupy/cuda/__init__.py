"""The double of `cupy.cuda`."""

from cupy.cuda import device, driver, function, memory, nvrtc, runtime
from cupy.cuda.device import Device
from cupy.cuda.function import Module
from cupy.cuda.memory import MemoryPointer, UnownedMemory, alloc
from cupy.cuda.stream import Event, Stream, get_current_stream

__all__ = [
    "Device",
    "Event",
    "MemoryPointer",
    "Module",
    "Stream",
    "UnownedMemory",
    "alloc",
    "device",
    "driver",
    "function",
    "get_current_stream",
    "memory",
    "nvrtc",
    "runtime",
]
