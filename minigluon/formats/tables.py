"""Text files of rows, as editors and spreadsheets save them."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minigluon.base import MXNetError

Lines = Iterator[tuple[int, str]]  # Each with its number in the file.
Rows = Iterator[tuple[int, list[str]]]

_SEPARATORS = "\t;|, "
_BLOCK_CHARACTERS = 1 << 22
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def fault(path: Any, line: int, cause: str) -> MXNetError:
    """Return the error for one line of a file."""
    return MXNetError(f"{os.fspath(path)}, line {line}: {cause:.400}")


@contextlib.contextmanager
def _opened(path: Any, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    with (
        open(path, "rb") as stream,
        io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek(4))) as text,
    ):
        yield text


def ascii_blocks(path: Any, first: int) -> Iterator[bytes]:
    """Yield the lines from number `first` on, a few megabytes at a time, or raise `ValueError`."""
    if not os.path.isfile(path):
        raise ValueError("a pipe cannot be read a second time")
    with _opened(path, None) as text:
        for _ in range(first - 1):
            text.readline()
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            if not block.isspace():
                yield block.encode("ascii")


def separator_in(line: str, fields: list[str]) -> str:
    """Return the separator that splits a line into `fields`, or raise `ValueError`."""
    separator = _separator_of(line, lambda found: found == fields)
    if separator is None:
        raise ValueError("the fields are not those of the line")
    return separator


def lines(path: Any, encoding: str | None = None, remedy: str = "Save it as UTF-8") -> Lines:
    """Yield each line that is not blank, with its number and without its ending.

    By default the text is UTF-8, or the kind of Unicode that its byte-order mark names.
    """
    number = 0
    try:
        with _opened(path, encoding) as text:
            for number, line in enumerate(text, 1):
                if line.strip():
                    yield number, line.rstrip("\n")
    except OSError as error:
        raise MXNetError(f"cannot open {os.fspath(path)!r}: {error.strerror}") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # Decoding runs some lines ahead of reading.
            number += error.object.count(b"\n", 0, error.start)
        cause = f"the file is not text in {encoding or 'UTF-8'}. {remedy}."
        raise fault(path, number + 1, cause) from None


def rows(source: Iterable[tuple[int, str]], is_data: Callable[[list[str]], bool]) -> Rows:
    """Yield the number and the fields of each line that has any.

    One separator serves the whole file: the first of tab, semicolon, bar, comma and space that
    turns a line into fields that are data. So a title has no say.

    >>> text = enumerate(["Sales, in all", "1;2", "3,4;5"])
    >>> [fields for _, fields in rows(text, lambda fields: fields[0].isdigit())]
    [['Sales, in all'], ['1', '2'], ['3,4', '5']]
    """
    rest, top, separator = iter(source), [], None
    for number, line in rest:
        top.append((number, line))
        if separator := _separator_of(line, is_data):
            break
    if top and not separator:  # The reader will refuse the file, and can then name a field.
        separator = _separator_of(top[-1][1], lambda fields: len(fields) > 1)
    for number, line in itertools.chain(top, rest):
        if fields := _split(line, separator or " "):
            yield number, fields


def _separator_of(line: str, is_data: Callable[[list[str]], bool]) -> str | None:
    for separator in _SEPARATORS:
        if separator in line or separator == " ":
            fields = _split(line, separator)
            if fields and is_data(fields):
                return separator
    return None


def _split(line: str, separator: str) -> list[str]:
    """Return a line's fields, without empty last ones."""
    if '"' in line:
        fields = _split_with_quotes(line, separator)
    else:
        fields = line.split(None if separator == " " else separator)
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _split_with_quotes(line: str, separator: str) -> list[str]:
    """Quotes around a whole field are read as in CSV. Others are part of it, as of a file name."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        fields = [field.strip() for field in line.split(None if separator == " " else separator)]
    return [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in fields]
