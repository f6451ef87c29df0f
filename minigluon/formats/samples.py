"""Reading CSV, LibSVM and image list files. Each fault names the file, the line and the cause."""

from __future__ import annotations

import array
import contextlib
import io
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import DType
from minigluon.formats import plain_numbers, tables
from minigluon.formats.titles import are_numbers, below_titles, is_number, without_comments

_FRACTION = re.compile(r"\.|[eE]-")
_FEATURE = re.compile(r"\d+:")


def _numbers(
    path: Any, line: int, fields: Iterable[str], read: Callable[[str], Any], advice: str = ""
) -> list[Any]:
    numbers = []
    for column, field in enumerate(fields, 1):
        try:
            numbers.append(read(field))
        except (ValueError, OverflowError):
            if "," in field:
                advice = " Write it with a decimal point, and no other mark."
            raise tables.fault(
                path, line, f"field {column} is {field!r:.60}, which is not a number.{advice}"
            ) from None
    return numbers


def _truncated(text: str) -> int:
    try:
        return int(text)  # A float would lose the low bits of an int64.
    except ValueError:
        return int(float(text))


def _csv_samples(path: Any, width: int, header: bool | None) -> tables.Rows:
    """Return the rows of a CSV file that are left below its titles and its header."""

    def is_title(fields: list[str]) -> bool:
        return len(fields) == 1 < width

    def is_sample(fields: list[str]) -> bool:
        return are_numbers(fields) and not is_title(fields)

    def may_be_sample(fields: list[str]) -> bool:
        count = sum(map(is_number, fields))
        if len(fields) == width:
            return count > 0
        return are_numbers(fields) or is_number(fields[0]) or count >= max(width, 2)

    lines = tables.lines(path)
    top = list(itertools.islice(lines, 1))
    rows = tables.rows(without_comments(itertools.chain(top, lines)), is_sample)
    if header is False:
        return below_titles(path, rows, lambda _: True, may_be_sample, lambda _: False)
    if header and not any(_is_commented_header(text, width) for _, text in top):
        for _, fields in rows:
            if not is_title(fields):
                break
    rows = below_titles(path, rows, is_sample, may_be_sample, lambda fields: len(fields) == width)
    return rows if header else _refusing_column_numbers(path, rows)


def _is_commented_header(text: str, width: int) -> bool:
    """Tell whether a line is one like "# x,y", which is how NumPy's `savetxt` writes a header."""

    def fits(fields: list[str]) -> bool:
        return len(fields) == width

    return text.startswith("# ") and any(fits(x) for _, x in tables.rows([(1, text[2:])], fits))


def _counts_columns(fields: list[str]) -> bool:
    return fields == [str(column) for column in range(len(fields))]


def _refusing_column_numbers(path: Any, rows: tables.Rows) -> tables.Rows:
    """pandas names its columns 0, 1, 2... Above fractions, such a row is hardly a sample."""
    line, first = next(rows)
    yield line, first
    is_suspect = _counts_columns(first)
    for row in rows:
        if is_suspect and any(_FRACTION.search(field) for field in row[1]):
            raise tables.fault(
                path,
                line,
                "these may be the column numbers that pandas writes. Pass header=True to leave "
                "them out, or header=False to read them as a sample.",
            )
        yield row


def read_csv(path: Any, width: int, dtype: DType, header: bool | None = None) -> np.ndarray:
    """Return the table of a CSV file whose rows have `width` numbers. See `CSVIter`."""
    samples = _csv_samples(path, width, header)
    first = next(samples)
    with contextlib.suppress(ValueError):
        return _plain_csv(path, *first, width, dtype, header)

    read = _truncated if dtype.kind == "i" else float
    values = array.array(dtype.char)
    for line, fields in itertools.chain([first], samples):
        advice = " If this row names the columns, pass header=True." if not values else ""
        numbers = _numbers(path, line, fields, read, advice if header is None else "")
        if len(numbers) != width:
            raise tables.fault(path, line, f"has {len(numbers)} numbers; the shape needs {width}")
        try:
            values.extend(numbers)
        except OverflowError:
            raise tables.fault(path, line, f"has a number that is too large for {dtype}") from None
    return np.frombuffer(values, dtype).reshape(-1, width)


def _plain_csv(
    path: Any, line: int, first: list[str], width: int, dtype: DType, header: bool | None
) -> np.ndarray:
    """Read the samples in bulk, given the `first` and its `line`. See `plain_numbers`."""
    values, separator = array.array(dtype.char), None  # It grows in place.
    is_suspect = header is None and _counts_columns(first)
    for block in tables.ascii_blocks(path, line):
        separator = separator or tables.separator_in(io.BytesIO(block).readline().decode(), first)
        if is_suspect and any(mark in block for mark in (b".", b"e-", b"E-")):
            raise ValueError("the first row may name the columns")
        values.frombytes(
            plain_numbers.matrix(block, separator, width, dtype).ravel().view("B").data
        )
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
    parts = [array.array(code) for code in "ffqq"]  # Labels, data, indices, each row's length.
    for path in paths:
        words = ((line, text.partition("#")[0].split()) for line, text in tables.lines(path))
        filled = (row for row in words if row[1])
        rows = below_titles(path, filled, _is_sparse_row, _has_features, lambda _: False)
        first, before = next(rows), [len(part) for part in parts]
        try:
            for block in tables.ascii_blocks(path, first[0]):
                for part, more in zip(parts, _plain_libsvm(block, width)):
                    part.frombytes(more.view("B").data)
        except ValueError:
            for part, length in zip(parts, before):
                del part[length:]
            _add_sparse_rows(path, itertools.chain([first], rows), width, *parts)
    labels, data, indices, lengths = (np.frombuffer(part, part.typecode) for part in parts)
    return SparseRows(width, labels, data, indices, np.append(0, np.cumsum(lengths)))


def _plain_libsvm(block: bytes, width: int) -> list[np.ndarray]:
    """Parse lines in bulk, as a table with a feature in each row. A label gets the index -1."""
    block = b"-1:" + block.rstrip()
    marked = block.replace(b"\n", b"\n-1:")
    count = 1 + (len(marked) - len(block)) // 3
    keys, values = plain_numbers.pairs(_with_blanks_as_line_ends(marked))
    is_feature = keys >= 0
    starts = np.flatnonzero(~is_feature)
    if len(starts) != count or keys.max() >= width:
        raise ValueError("an index is out of range")
    if ((keys[1:] <= keys[:-1]) & is_feature[1:]).any():
        order = np.lexsort((keys, np.cumsum(~is_feature)))
        keys, values = keys[order], values[order]
        if ((keys[1:] == keys[:-1]) & is_feature[1:]).any():
            raise ValueError("an index comes twice")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    lengths = np.diff(starts, append=len(keys)) - 1
    return [values[starts], values[is_feature], keys[is_feature], lengths]


def _with_blanks_as_line_ends(text: bytes) -> bytes:
    codes = np.frombuffer(text, np.uint8)  # `bytes.replace` would take a quarter of all the time.
    lowered = codes - (codes == ord(" ")) * np.uint8(ord(" ") - ord("\n"))
    return lowered.tobytes().replace(b"\t", b"\n")


def _add_sparse_rows(path: Any, rows: tables.Rows, width: int, *parts: array.array[Any]) -> None:
    labels, data, indices, lengths = parts
    for line, fields in rows:
        labels.extend(_numbers(path, line, fields[:1], float))
        row = _features(path, line, fields[1:], width)
        indices.extend(ascending := sorted(row))
        data.extend(map(row.__getitem__, ascending))
        lengths.append(len(row))


def _is_sparse_row(fields: list[str]) -> bool:
    label, *pairs = fields
    return is_number(label) and (are_numbers(pairs) or ":" in pairs[0])


def _has_features(fields: list[str]) -> bool:
    return any(map(_FEATURE.match, fields[:2]))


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

    def is_entry(fields: list[str]) -> bool:
        return len(fields) > 2 and are_numbers(fields[:-1])

    def may_be_entry(fields: list[str]) -> bool:
        return any(map(is_number, fields[:2]))

    rows = tables.rows(without_comments(tables.lines(path)), is_entry)
    for line, fields in below_titles(path, rows, is_entry, may_be_entry, lambda x: len(x) > 2):
        if len(fields) < 3:
            raise tables.fault(path, line, f"expected a key, labels and a file name, got {fields}")
        (key,) = _numbers(path, line, fields[:1], _truncated)
        if key in entries:
            raise tables.fault(path, line, f"has the key {key}, as an earlier line does")
        with np.errstate(over="ignore"):
            labels = np.array(_numbers(path, line, fields[:-1], float)[1:], np.float32)
        entries[key] = labels, fields[-1]
    return entries
