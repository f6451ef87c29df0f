"""The double of `cupy.cuda.runtime`."""

import ctypes

from simulated_gpu import Fault, machine, memory, streams

CUDARuntimeError = machine.CUDARuntimeError
memcpyHostToDevice, streamCaptureModeRelaxed = 1, 2
_MOST_WITHOUT_WAITING = 64 << 10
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


def deviceCanAccessPeer(device: int, peerDevice: int) -> int:
    return int(device != peerDevice)


def deviceEnablePeerAccess(peerDevice: int) -> None:
    if (machine.current(), peerDevice) in machine.peers:
        raise CUDARuntimeError(704)
    machine.peers.add((machine.current(), peerDevice))


def memcpyAsync(dst: int, src: int, size: int, kind: int, stream: int) -> None:
    streams.refuse_in_capture("a copy from the host")
    if kind != memcpyHostToDevice or size > _MOST_WITHOUT_WAITING:
        raise Fault("only small copies from the host are simulated; a larger one would wait")
    span = memory.span(dst, size, machine.current(), "the target of a copy")
    machine.counts["copies"] += 1
    ctypes.memmove(dst, src, size)
    memory.stamps[span] = memory.SET


def streamBeginCapture(stream: int, mode: int) -> None:
    streams.begin_capture(stream)


def streamEndCapture(stream: int) -> int:
    return streams.end_capture(stream)


def graphInstantiate(graph: int) -> int:
    handle = streams.new_handle()
    streams.graphs[handle] = streams.graphs[graph]
    return handle


def graphLaunch(graphExec: int, stream: int) -> None:
    streams.submit(stream, "graphs", streams.graphs[graphExec].run)


def graphDestroy(graph: int) -> None:
    del streams.graphs[graph]


graphExecDestroy = graphDestroy
