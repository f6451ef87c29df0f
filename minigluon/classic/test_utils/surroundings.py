"""What surrounds a test: its context, environment variables, standard error and machine."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from minigluon import context
from minigluon.context import Context
from minigluon.io import DataIter
from minigluon.support.arguments import integer, refuse
from minigluon.util import setenv

__all__ = [
    "DummyIter",
    "default_context",
    "discard_stderr",
    "environment",
    "has_tvm_ops",
    "is_aarch64_run",
    "is_cd_run",
    "is_op_runnable",
    "list_gpus",
    "retry",
    "set_default_context",
]


def default_context() -> Context:
    """Return the context that tests run on."""
    return context.current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` this thread's current context, until the end of any enclosing `with ctx:`."""
    context.Context.default_ctx = ctx


def list_gpus() -> range:
    """Return the numbers of the usable GPUs."""
    return range(context.num_gpus())


def is_aarch64_run() -> bool:
    """Tell whether the processor is a 64-bit ARM."""
    return platform.machine() == "aarch64"


def is_cd_run() -> bool:
    """Tell whether the variable `CD_JOB` marks this as a run of continuous delivery."""
    return os.environ.get("CD_JOB") == "1"


def has_tvm_ops() -> bool:
    """Tell whether TVM's operators are built in. They never are."""
    return False


def is_op_runnable() -> bool:
    """Tell whether the default context runs every operator. Each context does."""
    return True


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        setenv(name, value)


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set environment variables for a `with` block or a decorated function.

    It takes a name and a value, or a dict of them. The value None removes a variable.
    """
    if len(args) != 2 and not (len(args) == 1 and isinstance(args[0], Mapping)):
        refuse("environment", "the arguments", "a name and a value, or a dict", args)
    values = {args[0]: args[1]} if len(args) == 2 else args[0]
    before = {name: os.environ.get(name) for name in values}
    try:
        _set_variables(values)
        yield
    finally:
        _set_variables(before)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Drop what the process writes to standard error in a `with` block."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that gives a test `n` tries to pass its assertions."""
    tries = integer("retry", "n", n, 1)

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def tried(*args: Any, **kwargs: Any) -> Any:
            for _ in range(tries - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return tried

    return decorate


class DummyIter(DataIter):
    """Gives the first batch of `real_iter` for ever, to time a model without its loading."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter, self.the_batch = real_iter, next(real_iter)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label

    def next(self) -> Any:
        return self.the_batch
