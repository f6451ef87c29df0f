"""The double of `cupy.cuda.driver`."""

from typing import Any

from simulated_gpu import machine, streams

functions: dict[int, Any] = {}  # By their `ptr`.


class CUDADriverError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def ctxGetCurrent() -> int:
    return machine.thread.device + 1 if machine.thread.has_context else 0


def launchKernel(f: int, *rest: int) -> None:
    """Start the function whose `ptr` is `f`. The rest are the arguments of `cuLaunchKernel`."""
    if streams.skips(rest[-3], "launches"):
        return
    *dimensions, shared_bytes, stream, parameters, extra = rest
    if len(dimensions) != 6 or extra:
        raise TypeError("launchKernel takes a grid, a block, shared bytes, a stream and parameters")
    function = functions[f]
    function.start(dimensions, function.kernel.read_arguments(parameters), shared_bytes, stream)
