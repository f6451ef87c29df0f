"""The double of `cupy.cuda.runtime`."""

from simulated_gpu import machine, memory

CUDARuntimeError = machine.CUDARuntimeError


def getDeviceCount() -> int:
    return machine.start()


def memcpyPeer(dst: int, dstDevice: int, src: int, srcDevice: int, size: int) -> None:
    machine.start()
    target = memory.span(dst, size, dstDevice, "the target of a copy")
    memory.copy(target, memory.span(src, size, srcDevice, "the source of a copy"))
