"""`cupy.cuda.nvrtc`, on the real NVRTC. A cubin also carries its source, for the simulator."""

from __future__ import annotations

import ctypes
import functools
import json
import zlib
from collections.abc import Sequence
from typing import Any

from simulated_gpu import toolchain

MARK = b"\0simulated source\0"
_programs: dict[int, tuple[str, list[str], list[str]]] = {}  # Source, options and names.


class NVRTCError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"{_library().nvrtcGetErrorString(status).decode()} ({status})")
        self.status = status


@functools.cache
def _library() -> Any:
    folder = toolchain.toolkit() / "lib"
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.13.0"))  # NVRTC asks for it by name alone.
    library = ctypes.CDLL(str(folder / "libnvrtc.so.13"))
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"nvrtc{name}")(*arguments):
        raise NVRTCError(status)


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _fetch(what: str, prog: int) -> bytes:
    size = ctypes.c_size_t()
    _call(f"Get{what}Size", ctypes.c_void_p(prog), ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(f"Get{what}", ctypes.c_void_p(prog), buffer)
    return buffer.raw


def getVersion() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("Version", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def getSupportedArchs() -> tuple[int, ...]:
    count = ctypes.c_int()
    _call("GetNumSupportedArchs", ctypes.byref(count))
    architectures = (ctypes.c_int * count.value)()
    _call("GetSupportedArchs", architectures)
    return tuple(architectures)


def createProgram(src: str, name: str, headers: Sequence[str], include_names: Sequence[str]) -> int:
    handle = ctypes.c_size_t()
    files = len(headers), _strings(headers), _strings(include_names)
    _call("CreateProgram", ctypes.byref(handle), src.encode(), name.encode(), *files)
    _programs[handle.value] = src, [], []
    return handle.value


def destroyProgram(prog: int) -> None:
    del _programs[prog]
    _call("DestroyProgram", ctypes.byref(ctypes.c_void_p(prog)))


def addNameExpression(prog: int, name: str) -> None:
    _call("AddNameExpression", ctypes.c_void_p(prog), name.encode())
    _programs[prog][2].append(name)


def compileProgram(prog: int, options: Sequence[str]) -> None:
    _programs[prog][1][:] = options
    _call("CompileProgram", ctypes.c_void_p(prog), len(options), _strings(options))


def getLoweredName(prog: int, name: str) -> str:
    lowered = ctypes.c_char_p()
    _call("GetLoweredName", ctypes.c_void_p(prog), name.encode(), ctypes.byref(lowered))
    return (lowered.value or b"").decode()


def getPTX(prog: int) -> bytes:
    return _fetch("PTX", prog)[:-1]


def getProgramLog(prog: int) -> str:
    return _fetch("ProgramLog", prog)[:-1].decode()


def getCUBIN(prog: int) -> bytes:
    """Return the cubin without its last byte, a zero, as CuPy does."""
    source, options, names = _programs[prog]
    lowered = {getLoweredName(prog, name): name for name in names}
    description = json.dumps([source, options, lowered, getPTX(prog).decode()])
    return _fetch("CUBIN", prog) + MARK + zlib.compress(description.encode())
