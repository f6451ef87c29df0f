"""The double of `cupy.cuda.device`."""

from __future__ import annotations

from simulated_gpu import machine, memory, streams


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
        streams.refuse_in_capture("a wait for the device")
        machine.counts["waits"] += 1
