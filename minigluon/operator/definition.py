"""Registering a user's operator, and calling its methods for `ops.extended.custom`."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from minigluon import autograd
from minigluon.base import DType, MXNetError, Shape, as_dtype
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime import effects
from minigluon.core import dispatch
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.tape import before_write
from minigluon.ndarray import NDArray
from minigluon.operator.classes import CustomOp
from minigluon.ops.extended.custom import DEFINERS

PropClass = TypeVar("PropClass", bound=Callable[..., Any])


def register(reg_name: str) -> Callable[[PropClass], PropClass]:
    """Return a decorator that offers a `CustomOpProp` class as `Custom(..., op_type=reg_name)`."""
    if not isinstance(reg_name, str):
        raise MXNetError(f'register: write @register("name") with a string, got {reg_name!r}')

    def decorate(prop_class: PropClass) -> PropClass:
        if reg_name in DEFINERS:
            dispatch.forget_programs()
        DEFINERS[reg_name] = lambda options: _Definition(reg_name, prop_class, options)
        return prop_class

    return decorate


@dataclasses.dataclass(eq=False)
class _Loan:
    """An instance that is in use. It is free again when nothing can ask for the gradient."""

    instance: CustomOp
    training: bool
    states: list[np.ndarray]  # The memory of the caller's states, if `backward` can reach it.


class _Definition:
    def __init__(self, name: str, prop_class: Callable[..., Any], options: dict[str, str]) -> None:
        self._name = name
        self._idle: list[CustomOp] = []
        with self._calling("its CustomOpProp"):
            self._prop = prop = prop_class(**options)
            self.arguments, self.outputs = list(prop.list_arguments()), list(prop.list_outputs())
            self.states = list(prop.list_auxiliary_states())
            self.is_loss = not getattr(prop, "need_top_grad_", True)  # `__init__` may skip ours.
            if not self.outputs:
                raise ValueError("list_outputs must name an output")

    @contextlib.contextmanager
    def _calling(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise MXNetError(
                f"Custom({self._name}): {what} raised {type(error).__name__}: {error}"
            ) from error

    def _infer(self, method: str, given: list[Any], read: Callable[[Any], Any]) -> tuple[Any, Any]:
        with self._calling(method):
            found = [list(map(read, part)) for part in getattr(self._prop, method)(given)]
        found += [[]] * (len(found) == 2)
        due = [len(self.arguments), len(self.outputs), len(self.states)]
        if [len(part) for part in found] != due:
            raise MXNetError(
                f"Custom({self._name}): {method} must return lists for {due[0]} arguments, "
                f"{due[1]} outputs and {due[2]} states, got {found}"
            )
        return found[0] + found[2], found[1]

    def shapes(self, arguments: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        return self._infer("infer_shape", list(map(list, arguments)), lambda x: tuple(map(int, x)))

    def dtypes(self, arguments: Sequence[DType]) -> tuple[list[DType], list[DType]]:
        return self._infer("infer_type", [dtype.type for dtype in arguments], as_dtype)

    def forward(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[Type],
        training: bool,
        reuse: bool,
        states_are_arrays: bool,
    ) -> list[np.ndarray]:
        arguments, states = _split(_arrays(inputs), len(self.arguments))
        results = _arrays([np.zeros(shape or (1,), dtype) for shape, dtype in outputs])
        try:
            instance = self._idle.pop()
        except IndexError:
            shapes, dtypes = [list(x.shape) for x in arguments], [x.dtype for x in arguments]
            with self._calling("create_operator"):
                instance = self._prop.create_operator(effects.device(), shapes, dtypes)
        memory = effects.operands()[len(arguments) :] if states_are_arrays else []
        loan = _Loan(instance, training, memory)
        if reuse:
            weakref.finalize(loan, self._idle.append, instance)
        with self._calling("forward"), autograd.pause(training):
            # The lists are the user's to change.
            instance.forward(
                is_train=training,
                req=["write"] * len(results),
                in_data=arguments,
                out_data=list(results),
                aux=list(states),
            )
        made = [x.asnumpy().reshape(kind.shape) for x, kind in zip(results, outputs)]
        return [*made, *(state.asnumpy() for state in states), effects.keep(loan)]

    def backward(self, *arrays: np.ndarray) -> list[np.ndarray]:
        loan, counts = effects.redeem(arrays[-1]), (len(self.outputs), len(self.arguments))
        heads, arguments, results, states = _split(_arrays(arrays[:-1]), *counts, counts[0])
        grads = _arrays([np.zeros(*type_of(x)) for x in arguments])
        with self._calling("backward"), autograd.pause(loan.training):
            loan.instance.backward(
                req=["write"] * len(grads),
                out_grad=heads,
                in_data=arguments,
                out_data=results,
                in_grad=list(grads),
                aux=states,
            )
        for position, (state, before) in enumerate(zip(states, arrays[-1 - len(states) :])):
            if state.asnumpy().tobytes() != before.tobytes():
                self._write_state(loan, position, state, before)
        return [grad.asnumpy() for grad in grads]

    def _write_state(self, loan: _Loan, position: int, new: NDArray, before: np.ndarray) -> None:
        """Pass on what `backward` wrote into its copy of a state, which had the values `before`."""
        if not loan.states or np.array(loan.states[position]).tobytes() != before.tobytes():
            raise MXNetError(
                f"Custom({self._name}): backward cannot write the state {self.states[position]} "
                "if that has changed since this call's forward, or if the call lies in a traced "
                "loop, branch or Recompute. Write it in forward."
            )
        before_write(loan.states[position])
        loan.states[position][...] = buffer_of(new).reshape(before.shape)


def _arrays(data: Sequence[np.ndarray]) -> list[NDArray]:
    ctx = effects.device()
    return [NDArray(ctx.device.copy_of(np.atleast_1d(x)), ctx) for x in data]


def _split(arrays: list[NDArray], *counts: int) -> list[list[NDArray]]:
    """Return lists of `counts` arrays each, and then the rest."""
    rest = iter(arrays)
    return [*([next(rest) for _ in range(count)] for count in counts), list(rest)]
