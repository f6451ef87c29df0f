"""The double of `cupy.cuda.memory`."""

from __future__ import annotations

import gc
import operator

from simulated_gpu import Fault, machine, memory, streams


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(
            f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes)."
        )


class UnownedMemory:
    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        self.ptr, self._owner = ptr, owner
        self.device_id = machine.current() if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem: memory.Block | UnownedMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset: int) -> MemoryPointer:
        if offset and not self.ptr:
            raise Fault("an offset from the null pointer, which CuPy refuses")
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))

    def __reduce__(self) -> str:
        raise Fault("a device pointer was copied or pickled, which would not copy its memory")

    def span(self, size: int, what: str) -> slice:
        """Not CuPy's: return where the bytes lie, which must be on the current device."""
        return memory.span(self.ptr, size, machine.current(), what)

    def memset_async(self, value: int, size: int) -> None:
        span = self.span(size, "the target of a memset")
        memory.data[span], memory.stamps[span] = value, memory.SET

    def copy_from_device_async(self, src: MemoryPointer, size: int) -> None:
        machine.counts["copies"] += 1
        memory.copy(self.span(size, "the target of a copy"), src.span(size, "the source of a copy"))


def alloc(size: int) -> MemoryPointer:
    device, size = machine.current(), operator.index(size)
    if size < 0:
        raise OverflowError("can't convert negative value to size_t")
    if size == 0:
        return MemoryPointer(UnownedMemory(0, 0, None), 0)
    limit = min(memory.limit, memory.CAPACITY) if memory.is_watched else memory.ARENA // 4
    if memory.used[device] + size > limit:
        gc.collect()
    if memory.used[device] + size > limit:
        raise OutOfMemoryError(size, memory.used[device])
    streams.refuse_in_capture("an allocation")
    return MemoryPointer(memory.Block(device, size), 0)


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
