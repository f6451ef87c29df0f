"""MXNet ignores any keyword to an operator that has no attributes, and libraries have come to
pass some: GluonTS calls `broadcast_mul(a, b, axis=-1)`. Under the alias, that is a warning.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.compiler.runtime.location import user_line
from minigluon.ops.registry import Operator

_strict_bind = Operator.bind
_warned: dict[Any, Any] = {}


def _bind(
    op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    if kwargs and len(op.arrays) == len(op.parameters) and not op.is_numpy:
        kwargs = op.respelled(kwargs)
        # An array is never dropped: it is more likely an operand under a wrong name.
        stray = [k for k, x in kwargs.items() if k not in op.parameters and not hasattr(x, "_ctx")]
        if stray:
            message = f"{op.name} has no argument {stray[0]!r}. As in MXNet, it is ignored."
            warnings.warn_explicit(message, UserWarning, *user_line(), registry=_warned)
            kwargs = {key: x for key, x in kwargs.items() if key not in stray}
    return _strict_bind(op, args, kwargs)


def tolerate() -> None:
    Operator.bind = _bind  # type: ignore[method-assign, assignment]
