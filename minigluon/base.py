"""Errors and dtypes: what every other module builds on."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import ml_dtypes
import numpy as np

VERSION = "0.1.0"


class MXNetError(RuntimeError):
    """A wrong shape, dtype, device, argument or file. The message names the cause."""

    located = False  # Whether the message has been given the block's path and the user's line.


class MXNetIndexError(MXNetError, IndexError):
    """An index out of range. Python's iteration and MXNet's scripts expect an `IndexError`."""


class MXNetValueError(MXNetError, ValueError):
    """A wrong argument to a class for which MXNet's scripts expect a `ValueError`."""


class MXNetTypeError(MXNetError, TypeError):
    """An argument of the wrong kind, for which MXNet's scripts expect a `TypeError`."""


class NeedsValues(MXNetError):
    """No graph can hold this call, as a rule since its result's shape depends on values.

    A hybridized block that meets one runs imperatively.
    """


class Untraceable(NeedsValues):
    """The traced code does something in Python that running its graph again would skip."""


class NotImplementedForSymbol(MXNetError):
    """A symbol was asked for what only an array has, such as its values."""


Shape = tuple[int, ...]
DType = np.dtype[Any]

float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
int8: DType = np.dtype(np.int8)
uint8: DType = np.dtype(np.uint8)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
boolean: DType = np.dtype(np.bool_)

HALVES = frozenset({float16, bfloat16})
FLOATS = frozenset({*HALVES, float32, float64})
INTEGERS = frozenset({int8, uint8, int32, int64})
DTYPES = {
    dtype.name: dtype
    for dtype in (float16, bfloat16, float32, float64, int8, uint8, int32, int64, boolean)
}

STYPES = ("default", "row_sparse", "csr")  # A storage type's position is its code in MXNet's files.
GRAD_REQS = ("write", "add", "null")

MAX_AXES = 32  # NumPy 1.x holds no more.
MAX_ELEMENTS = 2**48


def as_dtype(spelling: Any) -> DType:
    """Return the dtype that a name, a class or a NumPy dtype stands for; None means float32.

    One of our arrays stands for its own dtype.
    """
    if spelling is None:
        return float32
    if hasattr(type(spelling), "asnumpy"):
        spelling = spelling.dtype
    try:
        return DTYPES[np.dtype(spelling).name]
    except (TypeError, ValueError, KeyError, SyntaxError):
        raise MXNetError(f"dtype must be one of {', '.join(DTYPES)}, got {spelling!r}") from None


def computing_dtype(dtype: DType) -> DType:
    """Return the dtype in which arithmetic on `dtype` runs: float32 for the 16-bit floats."""
    return float32 if dtype in HALVES else dtype


# What programs import from MXNet's `base`.

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
NDArrayHandle = ctypes.c_void_p


def py_str(x: bytes | str) -> str:
    """Return `x` as text. MXNet's callbacks get names as bytes, and ours as text."""
    return x if isinstance(x, str) else x.decode()


def _as_list(obj: Any) -> Any:
    return obj if isinstance(obj, list | tuple) else [obj]


def data_dir() -> str:
    """Return the folder for datasets and pretrained models: `MXNET_HOME`, or `~/.mxnet`."""
    return os.environ.get("MXNET_HOME") or os.path.expanduser("~/.mxnet")
