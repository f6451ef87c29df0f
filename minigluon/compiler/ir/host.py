"""Calls of Python functions on NumPy arrays, for what no primitive expresses.

A `host` node holds the call, and `result` nodes read it. No kernel sees one: the runtime cuts the
graph around it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from minigluon.base import MXNetError
from minigluon.compiler.ir.graph import with_bodies
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Results, Type, Value, check_shape
from minigluon.compiler.sizes import current_example, with_all_fixed

_turns = itertools.count(1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HostCall:
    """One call. It equals only itself, so two calls are never merged."""

    function: Callable[..., Sequence[ArrayLike]]
    results: tuple[Type, ...]
    name: str
    effect: bool
    turn: int = 0  # Of a `collective`: those with lower turns run before it.

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return new, dense arrays."""
        views = [np.asarray(array).view() for array in arrays]
        for view in views:
            view.flags.writeable = False
        results = [np.asarray(result) for result in self.function(*views)]
        shapes, declared = [x.shape for x in results], [kind.shape for kind in self.results]
        if shapes != declared:
            raise MXNetError(f"{self.name}: the results must have shapes {declared}, got {shapes}")
        return [
            np.array(convert(result, kind.dtype), order="C")
            for result, kind in zip(results, self.results)
        ]


def host_call(
    function: Callable[..., Sequence[ArrayLike]],
    inputs: Sequence[Value],
    results: Sequence[Type],
    name: str,
    effect: bool = False,
) -> list[Value]:
    """Return what `function(*arrays)` returns: one NumPy array for each type of `results`.

    It gets read-only arrays of any strides, which it must copy to keep. Its results are cast to
    their dtypes. They have no gradient until `custom_gradient` or `joint_gradient` gives them one.
    A call whose results are unused or empty does not run. One with an `effect` never runs a second
    time for the sake of a gradient.
    """
    if (example := current_example()) is not None:  # The function may hold any free number.
        function = with_all_fixed(function, example)
    return _results_of(HostCall(function, _checked(results), name, effect), inputs)


def collective(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Value],
    results: Sequence[Type],
    name: str,
    effect: bool = False,
) -> list[Value]:
    """Do as `host_call`, for a `function` that exchanges arrays with other ranks.

    Such calls run in the order in which they were made, as they do on a rank that compiles nothing.
    The function may get a GPU's arrays, and must return new, dense ones of the right types, there
    or on the host. It must hold no free size, and so the sizes stay free.
    """
    return _results_of(HostCall(function, _checked(results), name, effect, next(_turns)), inputs)


def _checked(results: Sequence[Type]) -> tuple[Type, ...]:
    kinds = tuple(Type(tuple(shape), np.dtype(dtype)) for shape, dtype in results)
    for kind in kinds:
        check_shape(kind.shape)
    return kinds


def _results_of(call: HostCall, inputs: Sequence[Value]) -> list[Value]:
    node = Results("host", inputs, call.results, call)
    return [node.result(i) for i in range(len(call.results))]


def _host(y: Value, *arrays: np.ndarray) -> list[np.ndarray]:
    try:
        return y.attrs(*arrays)
    except MXNetError as error:  # The line that made the call may have left the stack.
        if y.origin and y.origin.file:
            error.args = (f"{error}\n  from {y.origin}",)
        raise


PRIMITIVES["host"] = Primitive(
    "call",
    rebuild=lambda y, *inputs: Results("host", inputs, y.attrs.results, y.attrs),
    numpy=_host,
)


def is_collective(node: Value) -> bool:
    return node.op == "host" and node.attrs.turn > 0


def calls_in(nodes: Iterable[Value]) -> list[HostCall]:
    """Return the host calls among `nodes`, and in the bodies of their loops."""
    return [node.attrs for node in with_bodies(nodes) if node.op == "host"]
