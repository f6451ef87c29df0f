"""Carrying a weight's state over a change: a cast, or a switch such as `multi_precision`."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError
from minigluon.core.ndarray import NDArray
from minigluon.optimizer.optimizer import Index, Layout, Optimizer


def refitted(optimizer: Optimizer, index: Index, weight: NDArray, old: Any, layout: Layout) -> Any:
    """Return a state for `weight` as it is now, with the values of `old`, which has `layout`."""
    new = optimizer.create_state_multi_precision(index, weight)
    had_master, has_master = bool(layout.get("master")), optimizer._needs_master(weight)
    if had_master == has_master:
        return _filled(new, old)
    if type(optimizer).create_state_multi_precision is not Optimizer.create_state_multi_precision:
        raise MXNetError(
            f"{type(optimizer).__name__}: the state of weight {index!r} was made for {layout}, and "
            "this class alone knows where it keeps a float32 copy. Cast before the first step, or "
            "make a new Trainer to start afresh."
        )
    if had_master:
        return _filled(new, optimizer._split_master(old)[1])
    master, inner = optimizer._split_master(new)
    return optimizer._with_master(master, _filled(inner, old))


def _filled(new: Any, old: Any) -> Any:
    """Return `new`, with the values of each part that `old` has too."""
    if isinstance(new, NDArray) and isinstance(old, NDArray):
        return old.astype(new.dtype).as_in_context(new.context)
    if type(new) in (list, tuple) and type(old) in (list, tuple):
        return type(new)([*map(_filled, new, old), *new[len(old) :]])
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: _filled(part, old.get(key)) for key, part in new.items()}
    return old if type(old) is type(new) else new
