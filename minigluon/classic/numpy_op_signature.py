"""The lookup from MXNet's registered operator names to the functions of `mx.np` and `mx.npx`."""

from __future__ import annotations

from typing import Any

from minigluon import numpy, numpy_extension

_PREFIXES = {
    "_np__linalg_": numpy.linalg,
    "_np__random_": numpy.random,
    "_np_": numpy,
    "_npx__image_": numpy_extension.image,
    "_npx__random_": numpy_extension.random,
    "_npx_": numpy_extension,
}


def _get_builtin_op(op_name: str) -> Any:
    """Return the function for a name such as "_np_sum", or None."""
    for prefix, module in _PREFIXES.items():
        if op_name.startswith(prefix):
            return getattr(module, op_name.removeprefix(prefix), None)
    return None
