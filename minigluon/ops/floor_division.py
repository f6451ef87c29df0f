"""Floor division, for `//` in `nd` and for `mx.np`.

It is written in classic operators, so that MXNet's files can hold it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS


def floor_quotient(a: Any, b: Any, rest: Any, call: Callable[..., Any]) -> Any:
    """Return the whole number `q` for which `q * b + rest` is `a`, given `rest = a % b`.

    The operands are values, arrays or symbols. `call(name, *operands)` applies an operator to them.
    """
    if np.dtype(rest.dtype) in FLOATS:
        infinite = call("contrib.isinf", rest)  # As in `-5 % inf`, whose quotient is -1.
        finite_rest = call("where", infinite, call("zeros_like", rest), rest)
        quotient = call("round", (a - finite_rest) / b) - infinite
        signed_zero = call("floor", a / b * 0)  # A quotient of zero has the sign of `a / b`.
        return call("where", quotient, quotient, signed_zero)
    toward_zero = a / b
    return toward_zero - call("logical_and", rest, call("not_equal", toward_zero * b + rest, a))
