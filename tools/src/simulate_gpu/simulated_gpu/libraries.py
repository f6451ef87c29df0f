"""Python functions as a shared library, for code that calls NVIDIA's libraries by ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from simulated_gpu import Fault, toolchain

_FAULT = 9999
_TYPES = {"i": ctypes.c_int, "l": ctypes.c_longlong, "p": ctypes.c_size_t}


class Refusal(Exception):
    """What the real library would answer with a status."""

    def __init__(self, status: int, name: str) -> None:
        super().__init__(name)
        self.status = status


class Library:
    """`describer` is the function that names a status. That of a fault gives the fault's words."""

    def __init__(self, name: str, describer: str) -> None:
        self._name, self._message = name, ctypes.create_string_buffer(1000)
        describe = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)
        self._functions: dict[str, Any] = {
            describer: describe(lambda status: ctypes.addressof(self._message))
        }

    def export(self, name: str, parameters: str, function: Callable[..., int | None]) -> None:
        """Offer `function`. `parameters` has i for an int, l for a long long, p for a pointer."""

        def guarded(*arguments: int) -> int:
            try:
                return function(*arguments) or 0
            except Exception as error:  # ctypes would only print it.
                kind = "" if isinstance(error, Refusal | Fault) else f"{type(error).__name__}: "
                self._message.value = f"{kind}{error}".encode()[:999]
                return getattr(error, "status", _FAULT)

        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(_TYPES[letter] for letter in parameters))
        self._functions[name] = prototype(guarded)

    def load(self) -> str:
        """Return the path of a loaded library whose symbols resolve to the functions."""
        path = str(toolchain.forwarding_library(self._name, list(self._functions)))
        table = (ctypes.c_void_p * len(self._functions)).in_dll(ctypes.CDLL(path), "targets")
        table[:] = [ctypes.cast(each, ctypes.c_void_p) for each in self._functions.values()]
        return path
