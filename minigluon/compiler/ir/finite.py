"""The checks of `MINIGLUON_CHECK_FINITE`. They are nodes of the graph, so they run on any device,
and inside loops. They sit between operators: what an operator does inside is its own affair."""

from __future__ import annotations

import math
from collections.abc import Mapping

from minigluon.base import FLOATS, MXNetError, computing_dtype, float32
from minigluon.compiler.ir.pointwise import apply, require
from minigluon.compiler.ir.primitives import reduce
from minigluon.compiler.ir.value import Value, cast
from minigluon.compiler.ir.views import beneath_views, reshape
from minigluon.support.config import settings


class NotFiniteError(MXNetError, FloatingPointError):
    """`MINIGLUON_CHECK_FINITE` has found a NaN or an infinity."""


def sought() -> str:
    """Return what stops a run, in the words of a message."""
    return "NaN" if settings.finite == "nan" else "NaN or infinity"


def _is_sound(x: Value) -> Value:
    x = cast(x, computing_dtype(x.dtype))
    return apply("eq", x, x) if settings.finite == "nan" else apply("abs", x) < math.inf


def checked_result(result: Value, arguments: Mapping[str, Value]) -> Value:
    """Return an operator's `result`, checked. The complaint tells a source from a messenger."""
    only_a_view = beneath_views(result) in map(beneath_views, arguments.values())
    if result.dtype not in FLOATS or not result.size or only_a_view:
        return result
    excused = _is_sound(result)
    for name, argument in arguments.items():
        if argument.dtype in FLOATS and argument.size:
            flaws = reshape(cast(~_is_sound(argument), float32), (argument.size,))
            clean = ~reshape(reduce("max", flaws, (0,)), ())
            complaint = f"{sought()} reached its result from its argument {name}"
            result = require(result, excused | clean, complaint, NotFiniteError)
            excused = excused | ~clean
    return require(result, excused, f"it made {sought()} in the forward pass", NotFiniteError)


def checked_gradient(gradient: Value) -> Value:
    """Return a gradient that one operator hands to another, checked."""
    # A scatter only adds up what has been checked, and sparse gradients look for it.
    if beneath_views(gradient).op == "scatter_add":
        return gradient
    complaint = f"its gradient holds {sought()} in the backward pass"
    return require(gradient, _is_sound(gradient), complaint, NotFiniteError)
