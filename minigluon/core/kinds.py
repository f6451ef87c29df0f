"""The kinds of array that are defined above `core`: sparse ones, and those of `mx.np`.

`x.tostype("csr")` and `x.as_np_ndarray()` return subclasses of the very class that has those
methods, so no order of imports can serve them. The modules are named here instead, which is the
only way up from `core`. They load on first use, so a program that needs neither pays for neither.
"""

import functools
import importlib
from types import ModuleType


@functools.cache
def numpy_module(name: str) -> ModuleType:
    return importlib.import_module(f"minigluon.numpy.{name}")


@functools.cache
def sparse_module(name: str) -> ModuleType:
    return importlib.import_module(f"minigluon.ndarray.sparse.{name}")
