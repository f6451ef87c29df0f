"""Reading CSV, LibSVM and image list files. Each fault names the file, the line and the cause."""

from __future__ import annotations

import array
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigluon import tables
from minigluon.base import DType, MXNetError

# What starts as a number, or is a spreadsheet's mark for a missing one, belongs to no header.
_DATA = re.compile(r"[^\w#]*\d|\W*(nan|inf|infinity|n/?a|null)$|#\S+[!?]$", re.IGNORECASE)
Rows = Iterator[tuple[int, list[str]]]


def _below_header(path: Any, rows: Rows) -> Rows:
    """Leave out comments, and the first rows if nothing in them is a number: titles and names."""
    started = False
    for line, fields in rows:
        if fields[0].partition(" ")[0] != "#":
            started = started or any(map(_DATA.match, fields))
            if started:
                yield line, fields
    if not started:
        raise MXNetError(f"{path} holds no row of numbers")


def _numbers(path: Any, line: int, fields: Iterable[str], read: Callable[[str], Any]) -> list[Any]:
    numbers = []
    for column, field in enumerate(fields, 1):
        try:
            numbers.append(read(field))
        except (ValueError, OverflowError):
            advice = " Write it with a decimal point, and no other mark." if "," in field else ""
            raise tables.fault(
                path, line, f"field {column} is {field!r:.60}, which is not a number.{advice}"
            ) from None
    return numbers


def _truncated(text: str) -> int:
    try:
        return int(text)  # A float would lose the low bits of an int64.
    except ValueError:
        return int(float(text))


def read_csv(path: Any, width: int, dtype: DType) -> np.ndarray:
    """Return the table of a CSV file whose rows have `width` numbers."""
    read = _truncated if dtype.kind == "i" else float
    values = array.array(dtype.char)
    for line, fields in _below_header(path, tables.rows(path)):
        numbers = _numbers(path, line, fields, read)
        if len(numbers) != width:
            raise tables.fault(path, line, f"has {len(numbers)} numbers; the shape needs {width}")
        try:
            values.extend(numbers)
        except OverflowError:
            raise tables.fault(path, line, f"has a number that is too large for {dtype}") from None
    return np.frombuffer(values, dtype).reshape(-1, width)


class SparseRows(NamedTuple):
    """The labels of a LibSVM file, and its matrix in compressed rows."""

    width: int
    labels: np.ndarray
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def read_libsvm(paths: Iterable[Any], width: int) -> SparseRows:
    """Read lines of `label index:value ...`, with indices from 0 until below `width`."""
    labels, data = array.array("f"), array.array("f")
    indices, indptr = array.array("q"), array.array("q", [0])
    for path in paths:
        words = ((line, text.partition("#")[0].split()) for line, text in tables.lines(path))
        for line, fields in _below_header(path, (row for row in words if row[1])):
            labels.extend(_numbers(path, line, fields[:1], float))
            row = _features(path, line, fields[1:], width)
            indices.extend(ascending := sorted(row))
            data.extend(map(row.__getitem__, ascending))
            indptr.append(len(indices))
    return SparseRows(width, *map(np.array, (labels, data, indices, indptr)))


def _features(path: Any, line: int, pairs: Iterable[str], width: int) -> dict[int, float]:
    row: dict[int, float] = {}
    for pair in pairs:
        name, _, text = pair.partition(":")
        if name == "qid":
            continue
        try:
            index, value = int(name), float(text)
        except ValueError:
            raise tables.fault(path, line, f"expected index:value, got {pair!r}") from None
        if index in row:
            raise tables.fault(path, line, f"has the index {index} twice")
        if not 0 <= index < width:
            cause = f"has the index {index}; the shape allows those from 0 to {width - 1}"
            raise tables.fault(path, line, cause)
        row[index] = value
    return row


def read_image_list(path: Any) -> dict[int, tuple[np.ndarray, str]]:
    """Return the labels and the file name for each key of a `.lst` file, in the file's order."""
    entries = {}
    for line, fields in _below_header(path, tables.rows(path)):
        if len(fields) < 3:
            raise tables.fault(path, line, f"expected a key, labels and a file name, got {fields}")
        (key,) = _numbers(path, line, fields[:1], _truncated)
        if key in entries:
            raise tables.fault(path, line, f"has the key {key}, as an earlier line does")
        with np.errstate(over="ignore"):
            labels = np.array(_numbers(path, line, fields[:-1], float)[1:], np.float32)
        entries[key] = labels, fields[-1]
    return entries
