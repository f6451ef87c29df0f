"""The double of `cupy.cuda.function`: loading cubins, and launching their kernels."""

from __future__ import annotations

import functools
import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from simulated_gpu import Fault, kernels, machine, streams

from cupy.cuda.driver import CUDADriverError, functions
from cupy.cuda.memory import MemoryPointer
from cupy.cuda.nvrtc import MARK

_LIMITS = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
_MOST_SHARED = 48 * 1024


class Module:
    def load(self, cubin: bytes) -> None:
        self._device = machine.current()
        elf, _, trailer = cubin.partition(MARK)
        if not elf.startswith(b"\x7fELF") or not trailer.endswith(b"\0"):
            raise CUDADriverError(
                200,
                "CUDA_ERROR_INVALID_IMAGE: the cubin is cut short, or was not compiled under the "
                "simulator",
            )
        description = kernels.Description(*json.loads(zlib.decompress(trailer[:-1])))
        if "\n.target sm_90" not in description.ptx:
            raise CUDADriverError(209, "CUDA_ERROR_NO_BINARY_FOR_GPU: the device is sm_90")
        self._image = kernels.Image(description)

    def get_function(self, name: str) -> Function:
        if name not in self._image.kernels:
            raise CUDADriverError(500, "CUDA_ERROR_NOT_FOUND: named symbol not found")
        return Function(self._image.kernels[name], self._device)


class Function:
    def __init__(self, kernel: kernels.Kernel, device: int) -> None:
        self.kernel, self._device, self.ptr = kernel, device, streams.new_handle()
        functions[self.ptr] = self

    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], args: Any, shared_mem: int = 0
    ) -> None:
        if not all(type(x) is tuple for x in (grid, block, args)):
            raise TypeError("the grid, the block and the arguments must be tuples")
        dimensions = (*grid, 1, 1, 1)[:3] + (*block, 1, 1, 1)[:3]
        self.start(dimensions, [self._passed(x) for x in args], shared_mem, 0)

    def start(
        self, dimensions: Sequence[int], arguments: list[np.ndarray], shared_mem: int, stream: int
    ) -> None:
        """Not CuPy's: check a launch, and run or record it."""
        name, device = self.kernel.name, machine.current()
        if device != self._device:
            raise Fault(f"{name} was loaded on device {self._device}, but runs on {device}")
        if min(dimensions) < 1:
            raise Fault(f"{name} got an empty grid or block")
        if (
            any(n > limit for n, limit in zip(dimensions, _LIMITS))
            or math.prod(dimensions[3:]) > self.kernel.most_threads
            or not 0 <= shared_mem <= _MOST_SHARED
        ):
            raise CUDADriverError(1, "CUDA_ERROR_INVALID_VALUE: invalid argument")
        work = functools.partial(self.kernel.launch, device, dimensions, arguments, shared_mem)
        streams.submit(stream, "launches", work)

    def _passed(self, argument: Any) -> np.ndarray:
        if isinstance(argument, MemoryPointer):
            if argument.ptr and argument.device_id != self._device:
                raise Fault(f"{self.kernel.name} was passed another device's memory")
            return np.array(argument.ptr, np.uint64)
        if argument is None:
            return np.array(0, np.uint64)
        if isinstance(argument, int | float | np.generic | np.ndarray) and np.size(argument) == 1:
            return np.asarray(argument)
        raise TypeError(f"Unsupported type {type(argument)}")
