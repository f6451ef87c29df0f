"""The one module that imports CuPy, on first use.

Memory is a CuPy `MemoryPointer`: `memory + n` is `n` bytes further on, and keeps the block alive.
All work goes to each device's current stream, in order. Only `download` and `synchronize` wait.
Functions that take no device index must be called inside `with using(index):`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import DType, MXNetError, Shape
from minigluon.support import forking
from minigluon.support.extras import install_command

Memory = Any
Function = Any
Stream = Any

_NOT_STARTED, _NO_DEVICE, _PEERS_ALREADY, _CAPTURE_SPOILED = 3, 100, 704, 901
# By name, since each library numbers its own errors: 2 is no memory to CUDA, but not to NCCL.
_NO_MEMORY = (
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
)
_CAPABILITY = (75, 76)  # The device attributes that hold its major and minor number.
_OLDEST_ARCHITECTURE = 70  # That has the `__grid_constant__` of transfers.py.
_STICKY = (700, 702, 710, 714, 715, 716, 717, 718, 719)  # A kernel has faulted or timed out.


class OutOfMemoryError(MXNetError, MemoryError):
    """A GPU has no room for an array. Nothing is damaged, so work can go on."""


class CompileError(MXNetError):
    """NVRTC refused a source. The message holds its log."""


def missing(what: str, error: object) -> MXNetError:
    return MXNetError(
        f"a GPU needs {what}, which cannot be loaded ({error}). Use mx.cpu(), or install it "
        f"with:\n  {install_command('gpu')}"
    )


@functools.cache
def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise missing("CuPy", error) from None


class _Census(NamedTuple):
    devices: int
    reason: str  # Why there are no more.


_census: _Census | None = None
_forked = False
_used: set[int] = set()
_loading_nvrtc = threading.Lock()
# One thread at a time starts work on a GPU, since plans and queues have state that a call fills in.
_locks: dict[int, threading.RLock] = {}
releasers: list[Callable[[int], None]] = []  # Each gives back what it has cached on a device.


def _after_fork() -> None:
    global _forked, _loading_nvrtc
    _loading_nvrtc = threading.Lock()
    _forked = _census is not None and _census.devices > 0
    _used.clear()


forking.at_fork(after_in_child=_after_fork)


def _take_census() -> _Census:
    hidden = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        count = _cupy().cuda.runtime.getDeviceCount()
    except MXNetError as error:
        return _Census(0, str(error))
    except RuntimeError as error:
        status = getattr(error, "status", None)
        if status == _NOT_STARTED:
            remedy = 'If this process was forked after a library had used CUDA, use "spawn".'
            return _Census(0, f"CUDA cannot start ({error}). {remedy}")
        if status != _NO_DEVICE:
            remedy = "Install an NVIDIA driver for your CUDA (580 for CUDA 13), or use mx.cpu()."
            return _Census(0, f"there is no working CUDA driver ({error}). {remedy}")
        count = 0
    if not count:
        return _Census(0, f"the CUDA driver sees no GPU. {hidden}, or use mx.cpu().")
    return _Census(count, f"the last GPU is gpu({count - 1}). {hidden}, or choose a lower id.")


def count() -> int:
    """Return how many GPUs there are: none without CuPy or a driver."""
    global _census
    if _census is None:
        _census = _take_census()
    return _census.devices


def check(index: int) -> None:
    """Raise, with the cause and the remedy, unless this process can use GPU `index`."""
    if _forked:
        raise MXNetError(
            f"gpu({index}) cannot be used in a process that was forked after CUDA had started. "
            "Keep DataLoader workers to CPU arrays and move each batch in the main process, or "
            'start processes with multiprocessing.get_context("spawn").'
        )
    if index >= count():
        assert _census is not None
        raise MXNetError(f"gpu({index}) is not available: {_census.reason}")


def lacks_memory(error: BaseException) -> bool:
    """Tell whether CUDA or one of its libraries found no memory for itself, outside the pool."""
    return hasattr(error, "status") and str(error).startswith(_NO_MEMORY)


class using:
    """Make a GPU the thread's current one for a while, and put CuPy's errors into our words.

    No other thread starts work on it meanwhile, unless this one only `reads` results.
    """

    def __init__(self, index: int, reads: bool = False) -> None:
        check(index)
        self._index, self._device = index, _cupy().cuda.Device(index)
        self._lock = None
        if not reads:
            self._lock = _locks.get(index) or _locks.setdefault(index, threading.RLock())

    def __enter__(self) -> Any:
        try:
            # Making a GPU current takes memory on it, the first time. So a thread that had none
            # keeps this one: else leaving would take memory on gpu(0), or fail if that is busy.
            if not _cupy().cuda.driver.ctxGetCurrent():
                self._device.use()
            self._device.__enter__()
        except RuntimeError as error:
            self._translate(error)
            raise
        _used.add(self._index)
        if self._lock:
            self._lock.acquire()
        return self._device

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._lock:
            self._lock.release()
        try:
            self._device.__exit__(kind, error, trace)
        except RuntimeError as late:  # Any call may report an earlier kernel's fault.
            self._translate(late)
            raise
        if error is not None and not isinstance(error, MXNetError):
            self._translate(error)

    def _translate(self, error: BaseException) -> None:
        status = getattr(error, "status", None) if isinstance(error, RuntimeError) else None
        if isinstance(error, _cupy().cuda.memory.OutOfMemoryError):
            raise OutOfMemoryError(
                f"gpu({self._index}) is out of memory ({error}) Use a smaller batch, or drop "
                "arrays and recorded graphs that are no longer needed; then work can go on."
            ) from None
        if lacks_memory(error):
            raise OutOfMemoryError(
                f"gpu({self._index}) is out of memory for CUDA's own needs ({error}). Drop some "
                f"arrays and call mx.gpu({self._index}).empty_cache(), or see in nvidia-smi what "
                "else is using it."
            ) from None
        if status is not None:
            remedy = ""
            if status in _STICKY:
                remedy = " Only a new process recovers. CUDA_LAUNCH_BLOCKING=1 finds the kernel."
            raise MXNetError(f"gpu({self._index}): CUDA reported {error}.{remedy}") from error


# Devices


@functools.cache
def architecture(index: int) -> str:
    """Return the compute capability: "90" on an H100. Asking takes no memory on the device."""
    check(index)
    major, minor = (_cupy().cuda.runtime.deviceGetAttribute(x, index) for x in _CAPABILITY)
    oldest = max(min(_nvrtc().getSupportedArchs()), _OLDEST_ARCHITECTURE)
    if 10 * major + minor < oldest:
        raise MXNetError(
            f"gpu({index}) has compute capability {major}.{minor}, and {compiler_version()[0]} "
            f"needs {oldest / 10} or later. Use a newer card, or mx.cpu()."
        )
    return f"{major}{minor}"


def memory_info(index: int) -> tuple[int, int]:
    """Return the free and the total bytes."""
    with using(index) as device:
        free, total = device.mem_info
    return int(free), int(total)


def empty_cache(index: int) -> None:
    """Give back graphs, the pool's unused blocks, and the pinned memory that uploads have used."""
    with using(index):
        for release in releasers:
            release(index)
        _cupy().get_default_memory_pool().free_all_blocks()
        _cupy().get_default_pinned_memory_pool().free_all_blocks()


def used() -> list[int]:
    """Return the GPUs that this process has given work to."""
    return sorted(_used)


def synchronize(index: int) -> None:
    with using(index) as device:
        device.synchronize()


# Memory


def allocate(size: int) -> Memory:
    """Return `size` bytes from the pool, at a multiple of 256. They hold anything."""
    return _making_room(_cupy().cuda.alloc, size)


def upload(host: np.ndarray) -> Memory:
    """Return new memory with the bytes of a dense array. They pass through pinned memory."""
    return _making_room(_cupy().asarray, host.reshape(-1).view(np.uint8)).data


def _making_room(take_memory: Callable[[Any], Any], argument: Any) -> Any:
    """Return `take_memory(argument)`. If the pool is short, give back our caches and try again."""
    try:
        return take_memory(argument)
    except MemoryError:
        for release in releasers:
            release(_cupy().cuda.Device().id)
    return take_memory(argument)


def send(address: int, host: np.ndarray) -> None:
    """Start to copy a small, dense array to `address`. It may change once this returns."""
    runtime = _cupy().cuda.runtime
    if host.size:
        source, kind = host.__array_interface__["data"][0], runtime.memcpyHostToDevice
        runtime.memcpyAsync(address, source, host.nbytes, kind, current_stream())


def read_byte(address: int) -> int:
    """Wait for the device, and return the byte at `address`."""
    cuda = _cupy().cuda
    return int(download(cuda.MemoryPointer(cuda.UnownedMemory(address, 1, None), 0), 1)[0])


def download(memory: Memory, size: int) -> np.ndarray:
    """Wait for the device, and return `size` bytes."""
    return _cupy().ndarray((size,), np.uint8, memory).get()


def clear(memory: Memory, size: int) -> None:
    memory.memset_async(0, size)


def copy(target: Memory, source: Memory, size: int) -> None:
    """Copy bytes. Between two devices, the copy takes its turn in the work of both."""
    if target.device_id == source.device_id:
        target.copy_from_device_async(source, size)
    else:
        _make_peers(target.device_id, source.device_id)
        runtime = _cupy().cuda.runtime
        runtime.memcpyPeer(target.ptr, target.device_id, source.ptr, source.device_id, size)


@functools.cache
def _make_peers(current: int, other: int) -> None:
    """Let the current device read another's memory, if it can. Else copies go through the host."""
    runtime = _cupy().cuda.runtime
    if runtime.deviceCanAccessPeer(current, other):
        try:
            runtime.deviceEnablePeerAccess(other)
        except RuntimeError as error:
            if getattr(error, "status", None) != _PEERS_ALREADY:
                raise


def exporter(memory: Memory, shape: Shape, strides: Sequence[int], dtype: DType) -> Any:
    """Return an object with `__dlpack__` and `__cuda_array_interface__` for that memory."""
    return _cupy().ndarray(shape, dtype, memory, tuple(strides))


def adopt(foreign: Any) -> tuple[Memory, Shape, tuple[int, ...], DType]:
    """Return the memory, shape, strides and dtype of an object that has `__dlpack__`."""
    array = _cupy().from_dlpack(foreign)
    return array.data, array.shape, array.strides, array.dtype


# Kernels


def _nvrtc() -> Any:
    """Return NVRTC, loaded. If threads race to CuPy's first call, it cannot find its built-ins."""
    nvrtc = _cupy().cuda.nvrtc
    try:
        with _loading_nvrtc:
            nvrtc.getVersion()
    except RuntimeError as error:
        raise missing("NVRTC", error) from None
    return nvrtc


def compiler_version() -> tuple[str, ...]:
    """Return the versions of all that has a hand in a cubin's bytes."""
    return "NVRTC {}.{}".format(*_nvrtc().getVersion()), f"CuPy {_cupy().__version__}"


def header_folders() -> list[str]:
    """Return where CUDA's own headers are, such as cuda_fp16.h, as far as they are installed."""
    find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    return list(dict.fromkeys(filter(None, map(find, ("cudart", "cccl")))))


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str
    symbols: dict[str, str]  # The name in the cubin of each of the `exports`.


def compile_source(source: str, options: Sequence[str], exports: Sequence[str] = ()) -> Compiled:
    """Compile with NVRTC, which needs no GPU. `exports` are C++ names, such as "scale<float>"."""
    nvrtc = _nvrtc()
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        for name in exports:
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, list(options))
        ptx = nvrtc.getPTX(program)
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the file's last byte.
        symbols = {name: nvrtc.getLoweredName(program, name) for name in exports}
        text = ptx if isinstance(ptx, str) else ptx.decode()
        return Compiled(cubin, text, nvrtc.getProgramLog(program), symbols)
    except RuntimeError as error:  # A bare one says that the options asked for no cubin.
        raise CompileError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def load(cubin: bytes, names: Sequence[str]) -> dict[str, Function]:
    """Load a cubin on the current device. Its functions keep it loaded."""
    module = _cupy().cuda.Module()
    module.load(cubin)
    return {name: module.get_function(name) for name in names}


def launch(
    function: Function, grid: Shape, block: Shape, arguments: tuple[Any, ...], shared_bytes: int = 0
) -> None:
    """Start a kernel. An argument is memory, a NumPy scalar, or a struct as an array of size 1."""
    function(grid, block, arguments, shared_bytes)


@functools.cache
def raw_launcher() -> Callable[..., None]:
    """Return `cuLaunchKernel`, which takes a function's `ptr` and converts no parameter."""
    return _cupy().cuda.driver.launchKernel


# Streams and graphs


def current_stream() -> int:
    return int(_cupy().cuda.get_current_stream().ptr)


def current() -> Stream:
    """Return the current stream itself, for `mark` and `wait_event`."""
    return _cupy().cuda.get_current_stream()


def new_stream() -> Stream:
    """Return a stream that the default stream does not wait for. It has `ptr` and `wait_event`."""
    return _cupy().cuda.Stream(non_blocking=True)


def mark(stream: Stream) -> Any:
    """Return an event that stands for the work on `stream` so far."""
    return stream.record(_cupy().cuda.Event(disable_timing=True))


class Graph:
    """Captured work, ready to start. It holds bare addresses, and keeps no memory alive."""

    def __init__(self, captured: int) -> None:
        runtime = _cupy().cuda.runtime
        try:
            self._pointer = runtime.graphInstantiate(captured)
        finally:
            runtime.graphDestroy(captured)
        self._launch = runtime.graphLaunch
        weakref.finalize(self, destroy, runtime.graphExecDestroy, self._pointer)

    def launch(self, stream: int) -> None:
        self._launch(self._pointer, stream)


def capture(stream: Stream, record: Callable[[], None]) -> Graph | None:
    """Return what `record` starts on `stream`, and on the streams that wait for it, as a graph.

    Return None if another library's thread spoils the capture, by waiting for the whole device.
    """
    runtime, captured = _cupy().cuda.runtime, 0
    runtime.streamBeginCapture(stream.ptr, runtime.streamCaptureModeRelaxed)
    try:
        try:
            record()
        finally:
            captured = runtime.streamEndCapture(stream.ptr)
    except RuntimeError as error:
        if getattr(error, "status", None) != _CAPTURE_SPOILED:
            raise
    return Graph(captured) if captured else None


def destroy(destroyer: Callable[[Any], Any], handle: Any) -> None:
    """Free something of CUDA's, unless this is a forked child, in which CUDA does not work."""
    if not _forked:
        with contextlib.suppress(RuntimeError):  # After a kernel's fault every call fails.
            destroyer(handle)


# Sums across processes


def has_nccl() -> bool:
    """Tell whether NCCL is installed beside CuPy."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # CuPy warns that it is missing.
            return bool(_nccl().available)
    except ImportError:
        return False


def _nccl() -> Any:
    return importlib.import_module("cupy.cuda.nccl")


def bus_id(index: int) -> str:
    """Return what tells a GPU from the machine's others, whatever CUDA_VISIBLE_DEVICES says."""
    with using(index):
        return str(_cupy().cuda.runtime.deviceGetPCIBusId(index))


def nccl_token() -> Any:
    """Return a new token, which one process makes and all pass to `nccl_join`."""
    return _nccl().get_unique_id()


def nccl_join(size: int, token: Any, rank: int) -> Any:
    """Return a communicator for the current device, once all `size` processes have called."""
    return _nccl().NcclCommunicator(size, token, rank)


def nccl_sum(
    peers: Any, memory: Memory, count: int, dtype: DType, stream: Stream | None = None
) -> None:
    """Start to replace `count` elements with their sums over the communicator `peers`."""
    kind = getattr(_nccl(), f"NCCL_{dtype.name.upper()}")
    peers.allReduce(
        memory.ptr, memory.ptr, count, kind, _nccl().NCCL_SUM, (stream or current()).ptr
    )
