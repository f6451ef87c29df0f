"""A plan as something that runs on arrays of one GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigluon.backend.cuda import driver, faults
from minigluon.backend.cuda.array import DeviceArray
from minigluon.backend.cuda.steps import Steps
from minigluon.base import MXNetError
from minigluon.config import settings
from minigluon.fuse.plan import Plan


class Executable:
    """Starts a plan's kernels, and returns its results while they are still being computed.

    An input may be a dense NumPy array, which is sent along. That is how numbers, random keys and
    learning rates arrive.
    """

    def __init__(self, plan: Plan, device: int) -> None:
        self._steps, self._device = Steps(plan, device), device
        self._results = [
            (*kind, math.prod(kind.shape) * kind.dtype.itemsize) for kind in plan.results
        ]
        self.sources = self._steps.sources

    def __call__(self, arrays: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        device = self._device
        with driver.using(device):
            results = [
                DeviceArray(driver.allocate(size), device, shape, dtype) if given is None else given
                for (shape, dtype, size), given in zip(
                    self._results, into or [None] * len(self._results)
                )
            ]
            self._steps.run([self._memory_of(array) for array in (*arrays, *results)])
        if settings.locates:
            wait_for([device])
        return results

    def _memory_of(self, array: Any) -> driver.Memory:
        if type(array) is not DeviceArray:
            assert array.flags.c_contiguous
            return driver.upload(array)
        if array.device != self._device:  # CuPy would not notice.
            raise MXNetError(
                f"an array on gpu({array.device}) reached a kernel on gpu({self._device}). "
                "Move it with .as_in_context()."
            )
        return array.memory


def wait_for(devices: Sequence[int]) -> None:
    """Wait until `devices` are idle, and raise what any kernel has found wrong."""
    for device in devices:
        driver.synchronize(device)
    faults.raise_pending()
