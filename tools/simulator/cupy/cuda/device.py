"""The double of `cupy.cuda.device`."""

from __future__ import annotations

from simulated_gpu import machine, memory

FIRST_HANDLE = 0xB1A5


class Device:
    def __init__(self, device: int | None = None) -> None:
        self.id = machine.current() if device is None else device
        self._before: list[int] = []

    def __enter__(self) -> Device:
        self._before.append(machine.thread.device)
        self.use()
        return self

    def __exit__(self, *error: object) -> None:
        machine.select(self._before.pop())

    def use(self) -> None:
        machine.select(self.id)

    @property
    def mem_info(self) -> tuple[int, int]:
        return memory.limit - memory.used[self.id], memory.limit

    def synchronize(self) -> None:
        machine.start()
        machine.counts["waits"] += 1


def get_cublas_handle() -> int:
    return FIRST_HANDLE + machine.current()
