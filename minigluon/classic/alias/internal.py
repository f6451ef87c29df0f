"""`nd._internal` and `sym._internal`: operators under the names that MXNet's files give them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.ndarray import namespaces
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.symbol.files import spellings


def module_for(package: ModuleType, make: Callable[[Operator, str], Any]) -> ModuleType:
    """Return the `_internal` of `package`, whose functions `make` gives."""
    module = ModuleType(f"{package.__name__}._internal", __doc__)

    @functools.cache
    def find(name: str) -> Any:
        if package is nd and name in _ON_ARRAYS:
            return _ON_ARRAYS[name]
        if name in _ON_BOTH:
            return functools.partial(_ON_BOTH[name], package)
        node = spellings.modern_name(name)
        if node in spellings.NUMBER_NODES:
            ours, side = spellings.NUMBER_NODES[node]
            return _with_scalar(make(OPERATORS[ours], node), side)
        if node.startswith("_") and not node.startswith("__"):
            for ours in (spellings.our_name(node), node[1:], f"contrib.{node[1:]}"):
                if ours in OPERATORS:
                    return make(OPERATORS[ours], name)
        raise namespaces.missing(module.__name__, name)

    vars(module)["__getattr__"] = find
    return module


def _with_scalar(function: Callable[..., Any], side: str) -> Callable[..., Any]:
    def on_scalar(data: Any, scalar: float = 1, is_int: bool | None = None, **options: Any) -> Any:
        # A number takes the array's dtype, whatever `is_int` says of it.
        return function(*((scalar, data) if side == "lhs" else (data, scalar)), **options)

    return on_scalar


def _full(F: Any, shape: Any, value: float, **options: Any) -> Any:
    return F.full(shape, value, **options)


def _square_sum(F: Any, data: Any, *args: Any, **options: Any) -> Any:
    total = F.sum(F.square(data), *args, **options)
    keeps_rows = F is nd and data.stype == "row_sparse" and total.shape == (len(data), 1)
    return total.tostype("row_sparse") if keeps_rows else total


def _slice_assign(lhs: Any, rhs: Any, begin: Any, end: Any, step: Any = (), out: Any = None) -> Any:
    return _copyto(lhs, out).slice_assign(rhs, begin, end, step)


def _slice_assign_scalar(
    data: Any, scalar: float, begin: Any, end: Any, step: Any = (), out: Any = None
) -> Any:
    return _copyto(data, out).slice_assign_scalar(scalar, begin, end, step)


def _set_value(src: float, out: Any) -> Any:
    out[:] = src
    return out


def _copyto(data: Any, out: Any = None) -> Any:
    return data.copy() if out is None else data.copyto(out)


def _scatter_set_nd(lhs: Any, rhs: Any, indices: Any, shape: Any = None, out: Any = None) -> Any:
    """Return `lhs`, whose shape is `shape`, with `rhs` at the places that `gather_nd` reads."""
    written = nd.scatter_nd(nd.ones_like(rhs), indices, shape=shape or lhs.shape)
    return nd.where(written, nd.scatter_nd(rhs, indices, shape=lhs.shape), lhs, out=out)


def _backward_gather_nd(data: Any, indices: Any, shape: Any, out: Any = None) -> Any:
    """Like `scatter_nd`, but what lands on one place is added up."""
    total = nd.zeros(shape, data.context, "float64")
    total.attach_grad()
    with autograd.record():
        gathered = nd.gather_nd(total, indices)
    gathered.backward(data.astype("float64"))
    return nd.cast(total.grad, data.dtype, out=out)


_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    f.__name__: f
    for f in (
        _backward_gather_nd,
        _copyto,
        _scatter_set_nd,
        _set_value,
        _slice_assign,
        _slice_assign_scalar,
    )
}
_ON_BOTH: dict[str, Callable[..., Any]] = {"_full": _full, "_square_sum": _square_sum}
