"""`nd.contrib`: the operators that MXNet keeps outside its main namespace."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from minigluon.core.tracing import control_flow
from minigluon.core.tracing.control_flow import cond, foreach
from minigluon.ndarray import namespaces
from minigluon.ndarray.composed import boolean_mask, rand_zipfian
from minigluon.ndarray.updates import (
    adamw_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str | None = None,
) -> Any:
    """Call `func(*loop_vars) -> (outputs, loop_vars)` while `cond(*loop_vars)` is not zero.

    Return the outputs, stacked and padded with zeros to `max_iterations` steps, which is required,
    and the last variables, nested as `loop_vars` is.
    """
    from minigluon.symbol.symbol import Symbol  # Users' code is traced on nothing else.

    return control_flow.while_loop(cond, func, loop_vars, max_iterations, name, Symbol)


__all__ = [
    "adamw_update",
    "boolean_mask",
    "cond",
    "foreach",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "rand_zipfian",
    "while_loop",
]
namespaces.offer(globals(), "nd.contrib", "contrib")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.contrib import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
