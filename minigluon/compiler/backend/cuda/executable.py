"""A plan as something that runs on arrays of one GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.backend.cuda import driver, faults, queues, replay
from minigluon.compiler.backend.cuda.array import Argument, DeviceArray
from minigluon.compiler.backend.cuda.queues import Queue
from minigluon.compiler.backend.cuda.steps import Leaf, Steps, Variants, padded
from minigluon.compiler.fuse.plan import Plan
from minigluon.support.config import settings


class Executable:
    """Starts a plan's kernels, and returns its results while they are still being computed.

    An input may be a dense NumPy array, which is sent along. That is how numbers, random keys and
    learning rates arrive.
    """

    def __init__(self, plan: Plan, device: int) -> None:
        self.plan, self._device, self._variants = plan, device, Variants(plan, device)
        self._replays: dict[Steps, replay.Replay | None] = {}
        visible = len(plan.results) - len(plan.saved)
        self._results = [DeviceArray(None, device, *kind) for kind in plan.results[:visible]]
        # What is saved for the backward pass lives and dies together, and so takes one block.
        self._saved: list[tuple[DeviceArray, int]] = []
        self._saved_bytes = 0
        for (shape, dtype), access in zip(plan.results[visible:], plan.saved):
            steps = access.strides(shape) if math.prod(shape) else None
            strides = None if steps is None else [step * dtype.itemsize for step in steps]
            self._saved.append(
                (DeviceArray(None, device, shape, dtype, strides), self._saved_bytes)
            )
            self._saved_bytes += padded(math.prod(shape) * dtype.itemsize)

    @property
    def sources(self) -> list[tuple[Leaf, str]]:
        """Each step that has code, with its source."""
        return [(leaf, work.source) for leaf, work in self._variants.steps_for([]).works]

    def __call__(self, arrays: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        with driver.using(self._device):
            queue, uploads = queues.current(self._device), list[driver.Memory]()
            results = self._new_results(into)
            arrays = [*arrays, *results]
            self._start(self._addresses_of(arrays, queue, uploads), arrays, queue)
        if settings.locates:
            wait_for([self._device])
        return results

    def in_parts(
        self, arrays: Sequence[Any], into: Sequence[Any], done: Callable[[int], None]
    ) -> list[Any]:
        """Do as a call, with no graph. `done` gets the position of each array of `into`, once all
        the work on that has been started."""
        first = len(arrays)
        watched = [first + at for at, given in enumerate(into) if given is not None]
        with driver.using(self._device):
            queue, uploads = queues.current(self._device), list[driver.Memory]()
            results = self._new_results(into)
            addresses = self._addresses_of([*arrays, *results], queue, uploads)
            steps = self._variants.steps_for(addresses)
            start = functools.partial(
                steps.sequencer.run_in_parts, watched=watched, done=lambda x: done(x - first)
            )
            steps.run(addresses, queue, start)
        return results

    def _new_results(self, into: Sequence[DeviceArray | None]) -> list[DeviceArray]:
        if into:
            results = [
                like.at(driver.allocate(like.nbytes)) if given is None else given
                for like, given in zip(self._results, into)
            ]
        else:
            results = [like.at(driver.allocate(like.nbytes)) for like in self._results]
        if self._saved:
            block = driver.allocate(self._saved_bytes)
            results += [like.at(block + start if start else block) for like, start in self._saved]
        return results

    def _addresses_of(
        self, arrays: Sequence[Argument], queue: Queue, uploads: list[driver.Memory]
    ) -> list[int]:
        """Return where each array lies, after sending those of the host. `uploads` keeps them."""
        addresses, device, sent = [], self._device, 0
        for array in arrays:
            if isinstance(array, DeviceArray):
                if array.device != device:  # CUDA would not notice.
                    raise MXNetError(
                        f"an array on gpu({array.device}) reached a kernel on gpu({device}). "
                        "Move it with .as_in_context()."
                    )
                addresses.append(array.memory.ptr)
            elif sent + array.nbytes <= queues.INBOX_BYTES:
                addresses.append(queue.inbox() + sent)
                driver.send(addresses[-1], array)
                sent += padded(array.nbytes)
            else:
                uploads.append(driver.upload(array))
                addresses.append(uploads[-1].ptr)
        return addresses

    def _start(self, addresses: list[int], arrays: Sequence[Argument], queue: Queue) -> None:
        steps = self._variants.steps_for(addresses)
        if steps not in self._replays:
            self._replays[steps] = replay.Replay(steps) if replay.pays_off(steps) else None
        replayer = self._replays[steps]
        if replayer is not None and settings.cuda_graphs:
            replayer.run(addresses, arrays, queue)
        else:
            steps.run(addresses, queue)


def wait_for(devices: Sequence[int]) -> None:
    """Wait until `devices` are idle, and raise what any kernel has found wrong."""
    for device in devices:
        driver.synchronize(device)
    faults.raise_pending()
