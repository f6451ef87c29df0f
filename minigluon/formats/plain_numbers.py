"""Parsing text that holds nothing but numbers, with Arrow if it is installed and else with NumPy.

Anything else raises `ValueError`. The caller then reads line by line, which takes all that a
spreadsheet may write, and can say what is wrong.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon.base import DType, float64, int64
from minigluon.support.extras import optional

# What one of Arrow's threads takes. Less than one is not worth its import.
_ARROW_BLOCK_BYTES = 1 << 19
_OLDEST_ARROW = 17  # As in the extra. Another package may have brought an older one.
_MOST_ARROW_COLUMNS = 2000  # It has much to set up for each.


def matrix(text: bytes, separator: str, width: int, dtype: DType) -> np.ndarray:
    """Return rows of `width` numbers. Floats are rounded to float64 first, as Python's are.

    >>> matrix(b"1;2\\n3;4e1\\n", ";", 2, float64).tolist()
    [[1.0, 2.0], [3.0, 40.0]]
    """
    wide = float64 if dtype.kind == "f" else int64
    table = _arrow_table(text, separator, [wide] * width)
    if table is None:
        values = _loaded(text, separator, wide, ndmin=2)
    else:
        values = np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])
    with np.errstate(over="ignore"):
        result = values.astype(dtype, copy=False)
    if result.shape[1] != width or (dtype.kind == "i" and (result != values).any()):
        raise ValueError("the numbers do not fit")
    return result


def pairs(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the int64 and the float64 column of lines like `7:0.5`."""
    table = _arrow_table(text, ":", [int64, float64])
    if table is not None:
        return table.column(0).to_numpy(), table.column(1).to_numpy()
    records = _loaded(text, ":", np.dtype([("key", int64), ("value", float64)]), ndmin=1)
    return records["key"], records["value"]


def _loaded(text: bytes, separator: str, dtype: DType, ndmin: Any) -> np.ndarray:
    delimiter = None if separator == " " else separator
    with warnings.catch_warnings():
        # Before 2.3, NumPy only warns of a fraction in place of an integer.
        warnings.filterwarnings("error", "loadtxt", DeprecationWarning)
        return np.loadtxt(io.BytesIO(text), dtype, comments=None, delimiter=delimiter, ndmin=ndmin)


def _arrow_table(text: bytes, separator: str, dtypes: Sequence[DType]) -> Any:
    """Return Arrow's table of the text, or None if NumPy is to try."""
    if len(text) < _ARROW_BLOCK_BYTES or len(dtypes) > _MOST_ARROW_COLUMNS:
        return None
    arrow, csv = optional("pyarrow"), optional("pyarrow.csv")
    if arrow is None or csv is None or int(arrow.__version__.split(".")[0]) < _OLDEST_ARROW:
        return None
    if any(mark in text for mark in b"xX("):  # Unlike Python, it reads 0x1F and nan(1).
        return None
    types = {str(i): arrow.from_numpy_dtype(dtype) for i, dtype in enumerate(dtypes)}
    try:
        return csv.read_csv(
            arrow.BufferReader(text),
            csv.ReadOptions(column_names=list(types), block_size=_ARROW_BLOCK_BYTES),
            csv.ParseOptions(delimiter=separator, quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=[]),
        )
    except arrow.ArrowInvalid:
        return None
