"""Loading NVIDIA's libraries, to call them by ctypes.

CuPy has no cuDNN, and refuses its own cuBLAS calls while a CUDA graph is captured.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

from minigluon.compiler.backend.cuda import driver


class LibraryError(RuntimeError):
    """A call failed. Like CuPy's errors it has a `status`, and `driver.using` rewords it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class SharedLibrary:
    """`name` is the library's own, and `describer` its function that names a status."""

    def __init__(self, title: str, name: str, describer: str) -> None:
        try:
            found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
            self._library = ctypes.CDLL(found.abs_path)
        except (ImportError, OSError, RuntimeError) as error:
            raise driver.missing(title, str(error).splitlines()[0]) from None
        self._describe = self.function(describer)
        self._describe.restype = ctypes.c_char_p

    def function(self, name: str) -> Any:
        """Return a function. It takes a Python int as a C int; wrap any other argument."""
        return getattr(self._library, name)

    def check(self, status: int, name: str) -> None:
        if status:
            raise LibraryError(status, f"{self._describe(status).decode()} in {name}")

    def call(self, name: str, *arguments: Any) -> None:
        self.check(self.function(name)(*arguments), name)

    def create(self, name: str) -> ctypes.c_void_p:
        """Return the handle or descriptor that the function `name` makes."""
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle))
        return handle


def integers(*numbers: int) -> ctypes.Array[ctypes.c_int]:
    return (ctypes.c_int * len(numbers))(*numbers)


def factors(is_double: bool) -> tuple[Any, Any]:
    """Return the addresses of 1 and 0, which scale a result and what its memory held before."""
    kind: Callable[[float], Any] = ctypes.c_double if is_double else ctypes.c_float
    return ctypes.byref(kind(1)), ctypes.byref(kind(0))
