"""The methods and operators of `mx.np`'s arrays and symbols, and NumPy's protocols for them."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetError, as_dtype
from minigluon.core import dialects
from minigluon.core.methods import Array
from minigluon.numpy import on_host, products, shaping, statistics
from minigluon.numpy.arrays import (
    _Symbol,
    call,
    into,
    is_untyped,
    ndarray,
    refuse_unless,
    sizes,
)
from minigluon.numpy.ufuncs import FUNCTIONS
from minigluon.ops.registry import METHODS
from minigluon.symbol.symbol import composing

_ARITHMETIC = """
add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:mod pow:power
and:bitwise_and or:bitwise_or xor:bitwise_xor matmul:matmul
"""
_COMPARISONS = "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal"
_UNARY = "neg:negative abs:abs invert:invert ceil:ceil floor:floor trunc:trunc"
_OPERANDS = (Array, int, float, np.generic, np.ndarray, list, tuple)


class _Methods:
    """The methods whose arguments differ from those of the function of the same name."""

    def reshape(self: Any, *shape: Any, order: str = "C") -> Any:
        """Return a copy in a new shape, given as a tuple or as separate sizes. One may be -1."""
        refuse_unless("reshape", "order", order, "C")
        if not shape:
            raise TypeError("reshape: needs a shape")
        return call("np.reshape", self, sizes(shape[0] if len(shape) == 1 else shape))

    def flatten(self: Any, order: str = "C") -> Any:
        """Return a copy with one axis."""
        return shaping.ravel(self, order)

    def transpose(self, *axes: Any) -> Any:
        """Return a copy with its axes in the order given, or reversed."""
        return shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    T = property(transpose)

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        """Return a copy in `dtype`. With `copy=False`, the array itself if it has that dtype."""
        refuse_unless("astype", "order", order, "K", "C")
        refuse_unless("astype", "casting", casting, "unsafe")
        if not copy and not is_untyped(self) and self.dtype == as_dtype(dtype):
            return self
        return call("np.Cast", self, dtype=as_dtype(dtype))

    def copy(self, order: str = "C") -> Any:
        """Return a copy."""
        refuse_unless("copy", "order", order, "C")
        return call("np.identity", self)

    def sum(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        """Return the sum over `axis`, or over all."""
        return statistics.sum(self, axis, dtype, keepdims, out=out)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """Limit each element."""
        return FUNCTIONS["clip"](self, min, max, out)

    def __round__(self, decimals: int | None = None) -> Any:
        return FUNCTIONS["around"](self, decimals or 0)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out, *more = options.pop("out", (None,))
        if more:
            raise MXNetError(f"{ufunc.__name__}: takes no out, since NumPy computes it on copies")
        if isinstance(out, np.ndarray):  # As in `numpy_array += x`.
            return getattr(ufunc, method)(*on_host.host(inputs), out=out, **options)
        if method == "__call__" and (ours := _ours("numpy", ufunc.__name__)):
            return ours(*inputs, **options, **{} if out is None else {"out": out})
        return into(out, on_host.compute(getattr(ufunc, method), *inputs, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.broadcast_arrays and any(x is None for x in args):
            return function(*on_host.host(args), **kwargs)  # matplotlib broadcasts its options.
        ours = _ours(function.__module__, function.__name__)
        args, kwargs = _named_from_out(function, args, kwargs)
        if ours is not None:
            try:
                inspect.signature(ours).bind(*args, **kwargs)
            except TypeError:
                ours = None  # It lacks one of NumPy's options.
        return ours(*args, **kwargs) if ours else on_host.compute(function, *args, **kwargs)


def _ours(module: str, name: str) -> Any:
    if module not in ("numpy", "numpy.linalg"):
        return None
    return getattr(importlib.import_module(f"minigluon.{module}"), name, None)


@functools.lru_cache(maxsize=1024)
def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Older versions of NumPy do not describe their compiled functions.
        return []
    return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]


def _named_from_out(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Turn NumPy's `out` and all that follows it into keywords: we order those as MXNet does."""
    names = _positional_names(function)[: len(args)]
    if "out" not in names or len(names) < len(args):
        return args, kwargs
    first = names.index("out")
    return args[:first], dict(zip(names[first:], args[first:])) | kwargs


def _out_before_keepdims(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return function(self, axis, keepdims, out)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


def _operator(function: Callable[..., Any], form: str = "") -> Callable[[Any, Any], Any]:
    """Return the plain ("") form of a binary operator, the reflected ("r") or the in-place."""

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if not form:
            return function(self, other)
        if form == "r":
            return function(other, self)
        if isinstance(other, float) and not is_untyped(self) and self.dtype not in FLOATS:
            other = int(other) if other.is_integer() else other  # MXNet allows `i += 1.0`.
        return function(self, other, self)

    return method


def _members() -> dict[str, Any]:
    # The classic methods that NumPy lacks stay, for the library's own code.
    members = {name: dialects.for_either_kind(getattr(Array, name)) for name in METHODS}
    for module, names in (
        (statistics, "argmax argmin argsort cumprod cumsum mean prod sort std var"),
        (shaping, "broadcast_to diagonal ravel repeat squeeze swapaxes take trace"),
        (products, "dot"),
        (on_host, "nonzero"),
    ):
        members |= {name: getattr(module, name) for name in names.split()}
    for name in ("max", "min", "all", "any"):
        members[name] = _out_before_keepdims(getattr(statistics, name))
    members["round"] = FUNCTIONS["around"]

    functions = FUNCTIONS | {"matmul": products.matmul}
    for pair in _ARITHMETIC.split():
        stem, name = pair.split(":")
        members |= {f"__{form}{stem}__": _operator(functions[name], form) for form in ("", *"ri")}
    for pair in _COMPARISONS.split():
        stem, name = pair.split(":")
        members[f"__{stem}__"] = _operator(functions[name])
    for pair in _UNARY.split():
        stem, name = pair.split(":")
        members[f"__{stem}__"] = functions[name]
    own = vars(_Methods).items()
    return members | {k: x for k, x in own if inspect.isfunction(x) or isinstance(x, property)}


for _name, _member in _members().items():
    setattr(ndarray, _name, _member)
    setattr(_Symbol, _name, composing(_member) if callable(_member) else _member)
