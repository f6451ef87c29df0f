"""The double of `cupy.cuda.driver`."""

from simulated_gpu import machine


class CUDADriverError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def ctxGetCurrent() -> int:
    return machine.thread.device + 1 if machine.thread.has_context else 0
