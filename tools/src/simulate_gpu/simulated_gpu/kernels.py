"""Compiling CUDA source for the host, and launching its kernels there."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simulated_gpu import Fault, memory, toolchain

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+\d+\s+)?\.([a-z])(\d+)[^,\[]*(?:\[(\d+)\])?")
_DYNAMIC = re.compile(r"extern\s+__shared__\s+(?:__align__\(.*?\)\s+)?([^;]*?)(\w+)\s*\[\s*\]\s*;")
_STATIC = re.compile(r"(?:static\s+)?__shared__(?:\s+static\b)?")
_VARIABLE = re.compile(r"^(?:\.\w+ )?\.global [^=\n]*$", re.MULTILINE)
# The inline PTX that is simulated. device.h has a function for each instruction.
_ASSEMBLY = re.compile(r'asm\("([\w.]+) [^"]*" : "=\w"\((\w+)\) : ([^;]*)\);')
_OPTIMIZE_AFTER = 0.3  # Seconds of running, by when the slower compilation pays.
_FOOTER = """
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
extern "C" { char *sim_image[] = {__ehdr_start, __bss_start, _end}; }
"""

order = os.environ.get("SIMULATED_GPU_ORDER") or "alternate"
if order not in ("forward", "backward", "alternate"):
    raise Fault(f"SIMULATED_GPU_ORDER must be forward, backward or alternate, got {order!r}")


class Description(NamedTuple):
    """What NVRTC was given and what it made. A simulated cubin ends with this."""

    source: str
    options: list[str]
    names: dict[str, str]  # The C++ expression for each mangled name.
    ptx: str


class _Launch(ctypes.Structure):
    """As in runtime.cpp."""

    _fields_ = (("words", ctypes.c_size_t * 13), ("dimensions", ctypes.c_uint * 6))


@functools.cache
def _runtime() -> Any:
    # A PyDLL holds the interpreter's lock, so that launches from several threads take turns.
    path = toolchain.runtime(portable=bool(os.environ.get("SIMULATED_GPU_PORTABLE")))
    library = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)
    library.sim_launch.restype = ctypes.c_char_p
    return library


def _as_call(statement: re.Match[str]) -> str:
    instruction, result, operands = statement.groups()
    operands = re.sub(r'"\w"', "", operands)
    return f"{result} = sim_{instruction.replace('.', '_')}({operands});"


class Image:
    """The kernels of one source. They are compiled when the first of them is launched."""

    def __init__(self, description: Description) -> None:
        self.description, self.seconds = description, 0.0
        entries = _ENTRY.findall(description.ptx)
        self.kernels = {name: Kernel(self, name, *rest) for name, *rest in entries}
        # Shared variables are told from others by lying in .bss, as __device__ ones also do.
        self.has_variables = bool(_VARIABLE.search(description.ptx))
        self._libraries: dict[bool, ctypes.CDLL] = {}

    def library(self) -> ctypes.CDLL:
        optimized = self.seconds > _OPTIMIZE_AFTER and not self.has_variables
        if optimized not in self._libraries:
            options = [x for x in self.description.options if x.startswith(("-D", "-U", "-I"))]
            options = [x for x in options if str(toolchain.toolkit()) not in x]
            path = toolchain.kernel_library(self._host_source(), options, optimized)
            _runtime()
            self._libraries[optimized] = ctypes.CDLL(str(path))
        return self._libraries[optimized]

    def _host_source(self) -> str:
        text = _DYNAMIC.sub(r"\1* const \2 = (\1*)sim_dynamic_shared;", self.description.source)
        text = _ASSEMBLY.sub(_as_call, text)
        text = _STATIC.sub("static", text) + _FOOTER
        for name in self.kernels:
            kernel = self.description.names.get(name, name)
            if not kernel.startswith("_Z"):
                text += f'extern "C" void sim_run_{name}(void **a) {{ sim_call({kernel}, a); }}\n'
        return text


class Kernel:
    """A kernel, with the parameters and the launch bounds that its PTX states."""

    def __init__(self, image: Image, name: str, parameters: str, directives: str) -> None:
        self.image, self.name, self._launches = image, name, itertools.count()
        self._parameters = [
            (kind, int(bits) // 8 * int(count or 1))
            for kind, bits, count in _PARAMETER.findall(parameters)
        ]
        bound = re.search(r"\.maxntid (\d+)", directives)
        self.most_threads = int(bound[1]) if bound else 1024

    def read_arguments(self, table: int) -> list[np.ndarray]:
        """Return a copy of the values that `table`, an array of their addresses, points to."""
        places = (ctypes.c_void_p * len(self._parameters)).from_address(table)
        return [
            np.frombuffer(ctypes.string_at(place, width), f"f{width}" if kind == "f" else np.uint8)
            for place, (kind, width) in zip(places, self._parameters)
        ]

    def _check(self, arguments: Sequence[np.ndarray]) -> None:
        if len(arguments) != len(self._parameters):
            raise Fault(f"{self.name} has {len(self._parameters)} parameters, got {len(arguments)}")
        for i, (given, (kind, width)) in enumerate(zip(arguments, self._parameters)):
            what = f"parameter {i} of {self.name}"
            if given.nbytes != width:
                raise Fault(f"{what} has a width of {width} bytes, got {given.dtype}")
            if kind != "b" and (kind == "f") != (given.dtype.kind == "f"):
                wanted = "a float" if kind == "f" else "an integer or a pointer"
                raise Fault(f"{what} is {wanted}, got {given.dtype}")

    def launch(
        self, device: int, dimensions: Sequence[int], arguments: Sequence[np.ndarray], shared: int
    ) -> None:
        """Run every thread. `dimensions` are the grid's three and the block's three."""
        self._check(arguments)
        pieces = [x.tobytes().ljust(-(-x.nbytes // 16) * 16, b"\0") for x in arguments]
        block = ctypes.create_string_buffer(b"".join(pieces))
        places = list(itertools.accumulate(map(len, pieces), initial=ctypes.addressof(block)))
        pointers = (ctypes.c_size_t * len(places))(*places)
        library, runtime = self.image.library(), _runtime()
        start, statics, end = (ctypes.c_size_t * 3).in_dll(library, "sim_image")
        clock = ctypes.c_uint32.in_dll(runtime, "sim_clock")
        if clock.value > 2**31:
            memory.settle()
            clock.value = memory.SET
        backward = next(self._launches) % 2 if order == "alternate" else order == "backward"
        words = (
            ctypes.cast(library[f"sim_run_{self.name}"], ctypes.c_void_p).value,
            ctypes.addressof(pointers),
            *(memory.BASE, memory.stamps.ctypes.data, memory.ARENA, device, backward, shared),
            *(start, end if self.image.has_variables else statics, end, places[0], places[-1]),
        )
        began = time.thread_time()
        fault = runtime.sim_launch(ctypes.byref(_Launch(words, tuple(dimensions))))
        self.image.seconds += time.thread_time() - began
        if fault:
            raise Fault(f"kernel {self.name}: {fault.decode()}")
