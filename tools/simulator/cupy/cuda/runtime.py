"""The double of `cupy.cuda.runtime`."""

from simulated_gpu import machine, memory

CUDARuntimeError = machine.CUDARuntimeError
_ATTRIBUTES = {75: 9, 76: 0}  # The two parts of the compute capability.


def getDeviceCount() -> int:
    return machine.start()


def deviceGetAttribute(attrib: int, device: int) -> int:
    if not 0 <= device < machine.start():
        raise CUDARuntimeError(101)
    return _ATTRIBUTES[attrib]


def memcpyPeer(dst: int, dstDevice: int, src: int, srcDevice: int, size: int) -> None:
    machine.start()
    target = memory.span(dst, size, dstDevice, "the target of a copy")
    memory.copy(target, memory.span(src, size, srcDevice, "the source of a copy"))
