"""The checks of `MINIGLUON_CHECK_FINITE`. `finite` is "nan", or "all" to refuse infinities too.

They are nodes of the graph, so they run on any device and inside loops. They sit between
operators: what an operator does inside is not checked.

>>> from minigluon.compiler.ir import Graph
>>> print(Graph.of(lambda x: checked_gradient(-x, "nan"), (3,)))  # doctest: +ELLIPSIS
graph(x0: float32[3]):
    v0: float32[3] = neg(x0)
    v1: bool[3] = eq(v0, v0)
    v2: float32[3] = require(v0, v1, complaint='its gradient holds NaN in the backward pass', ...)
    return v2
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from minigluon.base import FLOATS, MXNetError, computing_dtype, float32
from minigluon.compiler.ir.pointwise import apply, require
from minigluon.compiler.ir.primitives import reduce
from minigluon.compiler.ir.value import Value, cast
from minigluon.compiler.ir.views import beneath_views, reshape


class NotFiniteError(MXNetError, FloatingPointError):
    """`MINIGLUON_CHECK_FINITE` has found a NaN or an infinity."""


def sought(finite: str) -> str:
    """Return what stops a run, in the words of a message."""
    return "NaN" if finite == "nan" else "NaN or infinity"


def _is_sound(x: Value, finite: str) -> Value:
    x = cast(x, computing_dtype(x.dtype))
    return apply("eq", x, x) if finite == "nan" else apply("abs", x) < math.inf


def checked_result(result: Value, arguments: Mapping[str, Value], finite: str) -> Value:
    """Return an operator's `result`, checked. The complaint says if it made the fault or got it."""
    only_a_view = beneath_views(result) in map(beneath_views, arguments.values())
    if result.dtype not in FLOATS or not result.size or only_a_view:
        return result
    excused = _is_sound(result, finite)
    for name, argument in arguments.items():
        if argument.dtype in FLOATS and argument.size:
            flaws = reshape(cast(~_is_sound(argument, finite), float32), (argument.size,))
            clean = ~reshape(reduce("max", flaws, (0,)), ())
            complaint = f"{sought(finite)} reached its result from its argument {name}"
            result = require(result, excused | clean, complaint, NotFiniteError)
            excused = excused | ~clean
    complaint = f"it made {sought(finite)} in the forward pass"
    return require(result, excused, complaint, NotFiniteError)


def checked_gradient(gradient: Value, finite: str) -> Value:
    """Return a gradient that one operator hands to another, checked."""
    # A scatter only adds up what has been checked, and sparse gradients look for it.
    if beneath_views(gradient).op == "scatter_add":
        return gradient
    complaint = f"its gradient holds {sought(finite)} in the backward pass"
    return require(gradient, _is_sound(gradient, finite), complaint, NotFiniteError)
