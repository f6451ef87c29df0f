"""What passes between the two Pythons. They share NumPy, though not its version."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    """One call of the function `action` in `actions`, on the public name `subject`."""

    action: str
    subject: str
    label: str
    arguments: dict[str, Any]
    drawn: bool = False  # Its arguments are random, so they may well be invalid.


class Failure(NamedTuple):
    """An exception, or the end of the process."""

    message: str


Outcome = dict[str, Any] | Failure  # Arrays and plain values, each under the name of its aspect.


def _array(content: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape).copy()


class _Portable(pickle.Pickler):
    """NumPy 1.x cannot read the pickles of NumPy 2."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _array, (value.tobytes(), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, np.dtype):
            return str, (value.name,)
        return NotImplemented


def packed(value: Any) -> bytes:
    stream = io.BytesIO()
    _Portable(stream).dump(value)
    return stream.getvalue()
