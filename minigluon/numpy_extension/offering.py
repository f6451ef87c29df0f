"""Offering classic operators under the names of `mx.npx`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from minigluon.core.dispatch import function_for
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.ndarray.namespaces import missing
from minigluon.numpy.arrays import as_numpy, call, is_untyped
from minigluon.ops.registry import OPERATORS
from minigluon.symbol.untyped import function_on_symbols

# The classic ones refuse a scalar, or give it an axis.
_SAME_SHAPE = ("activation", "dropout", "leaky_relu", "log_softmax", "softmax")


def _function(name: str, spelling: str) -> Callable[..., Any]:
    op = OPERATORS[spelling]
    on_arrays, on_symbols = function_for(op, name), function_on_symbols(op, name)

    @functools.wraps(on_arrays)
    def function(*args: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out")
        first: Any = args[0] if args else kwargs.get(next(iter(op.arrays)))
        traced = modes.trace is not None or is_untyped(first)
        scalar = name in _SAME_SHAPE and isinstance(first, Array) and not is_untyped(first)
        if scalar and out is None and first._peek().shape == ():
            kwargs.pop(next(iter(op.arrays)), None)
            return call("np.reshape", function(first.reshape(1), *args[1:], **kwargs), ())
        result = (on_symbols if traced else on_arrays)(*args, **kwargs)
        return result if result is out else as_numpy(result)

    return function


def offer(namespace: dict[str, Any], title: str, table: Mapping[str, str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module that has the operator `table[name]` as `name`."""

    def find(name: str) -> Any:
        if name not in table:
            raise missing(title, name)
        return namespace.setdefault(name, _function(name, table[name]))

    namespace["__dir__"] = lambda: sorted({*namespace, *table})
    return find
