"""`mx.contrib.autograd`: MXNet's first interface to the tape, where training also records."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigluon import autograd
from minigluon.autograd import mark_variables
from minigluon.ndarray import NDArray
from minigluon.support.arguments import refuse

__all__ = [
    "backward",
    "compute_gradient",
    "grad",
    "grad_and_loss",
    "mark_variables",
    "set_is_training",
    "test_section",
    "train_section",
]

Positions = int | Sequence[int] | None


def set_is_training(is_train: bool) -> bool:
    """Turn training and recording on or off together, and return whether training was on."""
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


def train_section() -> contextlib.AbstractContextManager[Any]:
    """The older name of `autograd.record()`."""
    return autograd.record()


def test_section() -> contextlib.AbstractContextManager[Any]:
    """The older name of `autograd.pause()`."""
    return autograd.pause()


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    """Do as `autograd.backward`."""
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    """Do as `backward`, with head gradients of ones."""
    backward(outputs)


def grad_and_loss(func: Callable[..., Any], argnum: Positions = None) -> Callable[..., Any]:
    """Return a function that gives the gradients of `func`, and its result.

    The gradients are a list, for the arguments at `argnum` or else for all.
    """

    @functools.wraps(func)
    def both(*args: Any) -> tuple[list[NDArray], Any]:
        positions = [argnum] if isinstance(argnum, int) else argnum
        variables = list(args) if positions is None else [args[i] for i in positions]
        if not all(isinstance(x, NDArray) for x in variables):
            refuse("grad_and_loss", "the differentiated arguments", "NDArrays", variables)
        gradients = [x.zeros_like() for x in variables]
        mark_variables(variables, gradients)
        with train_section():
            result = func(*args)
        backward(result)
        return gradients, result

    return both


def grad(func: Callable[..., Any], argnum: Positions = None) -> Callable[..., Any]:
    """Do as `grad_and_loss`, for the gradients alone."""
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])
