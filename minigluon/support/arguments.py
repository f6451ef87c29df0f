"""Checks on the settings that users give to initializers, schedules, optimizers and loaders."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from minigluon.base import MXNetValueError


class SettingError(MXNetValueError, AssertionError):
    """A wrong setting. MXNet checks some with `assert` and some with `ValueError`."""


def number(
    owner: object, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> float:
    """Return the argument `name` of `owner` as a float, if it lies from `low` to `high`."""
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        refuse(owner, name, f"a number{_span(low, high)}", value)
    return float(value)


def integer(owner: object, name: str, value: Any, low: float = 0, high: float = math.inf) -> int:
    """Return the argument `name` of `owner` as an int, if it lies from `low` to `high`."""
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        refuse(owner, name, f"an integer{_span(low, high)}", value)
    return int(value)


def choice(owner: object, name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return the argument `name` of `owner`, if it is one of `choices`."""
    if not isinstance(value, (str, type(None))) or value not in choices:
        refuse(owner, name, f"one of {', '.join(map(repr, choices))}", value)
    return value


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low} to {high}"
    return f" of {low} or more" if low > -math.inf else ""


def refuse(owner: object, name: str, wanted: str, value: object) -> NoReturn:
    """Raise the error for a wrong argument of `owner`, which is an object or a name."""
    who = owner if isinstance(owner, str) else type(owner).__name__
    raise SettingError(f"{who}: {name} must be {wanted}, got {value!r:.200}")


def compresses(compression_params: Any) -> bool:
    """Tell whether settings ask for compressed gradients. Scripts say no with the type "none"."""
    if isinstance(compression_params, Mapping) and compression_params.get("type") == "none":
        return False
    return bool(compression_params)


def forwarded(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return a function's arguments as keywords, given its `locals()` before it has others."""
    own = {n: x for n, x in variables.items() if n not in ("self", "kwargs", "__class__")}
    return own | variables.get("kwargs", {})
