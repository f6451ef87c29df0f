"""Telling the titles and column names at the top of a file from its samples.

A row that might be a damaged sample is never passed over: it goes to the reader, which refuses it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

from minigluon.base import MXNetError
from minigluon.formats.tables import Lines, Rows

Test = Callable[[list[str]], bool]

# Digits with any marks but no word, such as "1,5" or "$2", or a spreadsheet's missing number.
_NUMBER = re.compile(
    r"[^\w#]*\d[\d\W]*(e[+-]?\d+)?|\W*(nan|inf|infinity|n/?a|null|none)|#\S+[!?]|[-?]",
    re.IGNORECASE,
)


def is_number(field: str) -> bool:
    """Tell whether a field is meant as a number, though it may not be read as one.

    >>> [is_number(field) for field in ("-1e3", "1,5", "n/a", "1stFloor", "Sales in 2019")]
    [True, True, True, False, False]
    """
    return _NUMBER.fullmatch(field) is not None


def are_numbers(fields: list[str]) -> bool:
    """Tell whether there is no word among the fields."""
    return all(is_number(field) for field in fields if field)


def without_comments(lines: Lines) -> Lines:
    return ((n, text) for n, text in lines if text.lstrip(' \t"')[:2].rstrip() != "#")


def below_titles(path: Any, rows: Rows, is_sample: Test, may_be_sample: Test, names: Test) -> Rows:
    """Return the rows from the first sample on.

    Those above it are titles, unless one `may_be_sample`. All that is above a row of column `names`
    is a title.
    """
    kept: list[tuple[int, list[str]]] = []
    for line, fields in rows:
        if is_sample(fields):
            return itertools.chain(kept, [(line, fields)], rows)
        if may_be_sample(fields):
            kept.append((line, fields))
        elif names(fields):
            kept.clear()
    if not kept:
        raise MXNetError(f"{path} holds no row of numbers")
    return iter(kept)
