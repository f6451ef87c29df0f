"""The initial states of recurrent layers and cells, and how long what a cell remembers holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import FLOATS, Shape
from minigluon.compiler.ir import Type
from minigluon.core import dialects
from minigluon.core.internals import is_numpy
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tracing.active import open_trace
from minigluon.core.tracing.tracer import is_untyped
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol

StateInfo = list[dict[str, Any]]


def known_type(x: Array) -> Type | None:
    """Return the type of `x`, to check it, or None in a graph that is built from `sym.var`."""
    return None if is_untyped(x) else x._peek()


def make_states(
    infos: StateInfo, stem: str, func: Callable[..., Any], options: dict[str, Any]
) -> list[Any]:
    """Call `func` with each state's name and info, and with `options`, which win."""
    return [
        dialects.to_current(func(**{"name": f"{stem}_{i}", **_arguments(info), **options}))
        for i, info in enumerate(infos)
    ]


def _arguments(info: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (info or {}).items() if not key.startswith("__")}


def zeros_for(data: Any, batch_axis: int, shape: Shape, dtype: Any = None) -> Any:
    """Return zeros with the dtype and device of `data`. A 0 in `shape` is its batch size.

    `dtype` serves only where the data are not floating, as with indices.
    """
    kind = known_type(data)
    floating = kind is None or kind.dtype in FLOATS
    if isinstance(data, nd.NDArray):
        sizes = [size or data.shape[batch_axis] for size in shape]
        return nd.zeros(sizes, ctx=data.context, dtype=data.dtype if floating else dtype)
    # Reading no shape lets one trace, and one exported graph, serve all batch sizes and lengths.
    # Only the maximum's type is used, which AMP leaves alone, so it is never computed.
    column = data.max(axis=batch_axis, exclude=True).zeros_like()
    column = column if floating else column.astype(dtype or "float32")
    return column.reshape([1 if size else -1 for size in shape]).broadcast_to(shape)


def given_states(owner: object, states: Any, count: int, data: Any, batch_axis: int) -> list[Any]:
    """Check the `states` that a user passes, and return them as a list.

    While tracing, scripts call `begin_state(func=F.zeros)` with no batch size, which is added.
    """
    states = [states] if isinstance(states, Array) else states
    if (
        not isinstance(states, list | tuple)
        or len(states) != count
        or not all(isinstance(state, Array) for state in states)
    ):
        got = [type(s).__name__ for s in states] if isinstance(states, list | tuple) else states
        refuse(owner, "states", f"a list of {count} NDArray(s), as begin_state returns", got)
    return [_with_batch_size(state, data, batch_axis) for state in states]


def _with_batch_size(state: Array, data: Any, batch_axis: int) -> Any:
    node = state._output.node if isinstance(state, Symbol) else None
    if node and node.op and node.op.name == "zeros" and 0 in node.attributes["shape"]:
        return zeros_for(data, batch_axis, node.attributes["shape"], node.attributes.get("dtype"))
    return state


def traced_loop() -> object:
    """Return what marks the loop that is being traced, or None outside one."""
    return None if modes.trace is None else open_trace().loop


def is_usable_with(remembered: Any, x: Any) -> bool:
    """Tell whether a cell's memory can join `x`. Arrays and graphs of `sym.var` do not mix."""
    if remembered is None or is_numpy(remembered) != is_numpy(x):
        return False
    return (known_type(remembered) is None) == (known_type(x) is None)
