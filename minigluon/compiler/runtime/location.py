"""Finding the user's own line, and the blocks that are being called, on Python's stack."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

from minigluon import base
from minigluon.base import MXNetError
from minigluon.compiler.ir import Origin

Method = TypeVar("Method", bound=Callable[..., Any])

# How the file names of our own code begin, with what we generate and our `with` blocks' frames.
_OURS = (os.path.dirname(base.__file__) + os.sep, "<minigluon ", contextlib.__file__)
_block_calls: set[CodeType] = set()


def calls_a_block(method: Method) -> Method:
    """Mark a method whose frames stand for a call of `self`, which has a `_place_in`."""
    _block_calls.add(method.__code__)
    return method


def user_line() -> tuple[str, int]:
    """Return the file and line of the innermost call from outside minigluon."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def block_path() -> str:
    """Return the path of the block that is being called, from the outermost one on."""
    return _path(traceback.walk_stack(sys._getframe()))


def here(operator: str) -> Origin:
    """Return the origin of a call of `operator` that is being made now."""
    return Origin(operator, block_path(), *user_line())


def _path(frames: Iterable[tuple[FrameType, int]]) -> str:
    place = None
    for block in reversed([x.f_locals["self"] for x, _ in frames if x.f_code in _block_calls]):
        place = block._place_in(place)
    return "" if place is None else str(place)


def add_to(error: MXNetError) -> None:
    """End the message of an error that is being handled with the block's path and the user's line,
    as far as it lacks them. Handlers cost nothing until there is an error, unlike keeping track."""
    if error.located or len(error.args) != 1 or not isinstance(message := error.args[0], str):
        return
    error.located = True
    inner = list(traceback.walk_tb(error.__traceback__))
    frames = [*reversed(inner[1:]), *traceback.walk_stack(inner[0][0])]
    files = ((frame.f_code.co_filename, line) for frame, line in frames)
    line = next((f" at {file}:{n}" for file, n in files if not file.startswith(_OURS)), "")
    path = f" in {path}" if (path := _path(frames)) else ""
    if missing := "".join(part for part in (path, line) if part not in message):
        error.args = (f"{message}\n {missing}",)


def locating(function: Method) -> Method:
    """Give the errors of a function that works like an operator, but is none, their place."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except MXNetError as error:
            add_to(error)
            raise

    return cast(Method, wrapper)
