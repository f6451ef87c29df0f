"""Text files of rows, as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import os
from collections.abc import Iterator
from typing import Any

from minigluon.base import MXNetError


def fault(path: Any, line: int, cause: str) -> MXNetError:
    """Return the error for one line of a file."""
    return MXNetError(f"{os.fspath(path)}, line {line}: {cause:.400}")


def lines(path: Any, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number and without its ending.

    By default the text is UTF-8, or UTF-16 behind a byte-order mark. Other bytes are kept as they
    are in file names.
    """
    try:
        with open(path, "rb") as stream:
            is_wide = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        usual, errors = ("utf-16", "replace") if is_wide else ("utf-8-sig", "surrogateescape")
        with open(path, encoding=encoding or usual, errors=errors) as text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise fault(path, number, "this is not text. Save the file as UTF-8.")
                if line.strip():
                    yield number, line.rstrip("\n")
    except OSError as error:
        raise MXNetError(f"cannot open {os.fspath(path)!r}: {error.strerror}") from None
    except UnicodeError as error:
        raise MXNetError(f"cannot read {os.fspath(path)!r} as {encoding}: {error}") from None


def rows(path: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that has any, without empty last ones.

    A line's separator is the first of tab, semicolon, bar and comma that occurs, or else a space.
    Quotes are read as in CSV.
    """
    for number, line in lines(path):
        separator = next((mark for mark in "\t;|," if mark in line.strip()), None)
        if separator is None:
            fields = [field.strip('"') for field in line.split()]
        elif '"' in line:
            try:
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise fault(path, number, str(error)) from None
        else:
            fields = line.split(separator)
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield number, fields
