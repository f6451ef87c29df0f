"""`mx.engine`: MXNet's hints on how many operators to queue at once. Nothing is queued here."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from minigluon.support.arguments import integer

__all__ = ["bulk", "set_bulk_size"]

_hint = threading.local()


def set_bulk_size(size: int) -> int:
    """Note `size` for this thread, and return the size before. To merge operators, hybridize."""
    before = getattr(_hint, "size", 0)
    _hint.size = integer("set_bulk_size", "size", size)
    return before


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    """Call `set_bulk_size` for the length of a `with` block."""
    before = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(before)
