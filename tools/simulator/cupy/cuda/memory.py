"""The double of `cupy.cuda.memory`."""

from __future__ import annotations

import gc
import operator

from simulated_gpu import Fault, machine, memory


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(
            f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes)."
        )


class MemoryPointer:
    def __init__(self, owner: object, ptr: int, device_id: int) -> None:
        self.mem, self.ptr, self.device_id = owner, ptr, device_id

    def __add__(self, offset: int) -> MemoryPointer:
        if offset and not self.ptr:
            raise Fault("an offset from the null pointer, which CuPy refuses")
        return MemoryPointer(self.mem, self.ptr + operator.index(offset), self.device_id)

    def __reduce__(self) -> str:
        raise Fault("a device pointer was copied or pickled, which would not copy its memory")

    def span(self, size: int, what: str) -> slice:
        """Not CuPy's: return where the bytes lie, which must be on the current device."""
        return memory.span(self.ptr, size, machine.current(), what)

    def memset_async(self, value: int, size: int) -> None:
        span = self.span(size, "the target of a memset")
        memory.data[span], memory.stamps[span] = value, memory.SET

    def copy_from_device_async(self, src: MemoryPointer, size: int) -> None:
        memory.copy(self.span(size, "the target of a copy"), src.span(size, "the source of a copy"))


def alloc(size: int) -> MemoryPointer:
    device, size = machine.current(), operator.index(size)
    if size < 0:
        raise OverflowError("can't convert negative value to size_t")
    if size == 0:
        return MemoryPointer(None, 0, device)
    if memory.used[device] + size > memory.limit:
        gc.collect()
    if memory.used[device] + size > min(memory.limit, memory.CAPACITY):
        raise OutOfMemoryError(size, memory.used[device])
    block = memory.Block(device, size)
    return MemoryPointer(block, block.ptr, device)


class MemoryPool:
    def used_bytes(self) -> int:
        return memory.used[machine.current()]

    def free_all_blocks(self) -> None:
        """Wait, as cudaFree does. No block is held back here, so there is none to return."""
        machine.start()
        machine.counts["waits"] += 1


def get_default_memory_pool() -> MemoryPool:
    return MemoryPool()


class PinnedMemoryPool:
    def free_all_blocks(self) -> None:
        """Return nothing: uploads are not staged here."""


def get_default_pinned_memory_pool() -> PinnedMemoryPool:
    return PinnedMemoryPool()
