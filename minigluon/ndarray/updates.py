"""The update functions of `nd.contrib` that take numbers or lists where operators take arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from minigluon.base import MXNetError, computing_dtype
from minigluon.core import creation
from minigluon.core.dispatch import invoke
from minigluon.core.internals import type_of
from minigluon.core.methods import Array
from minigluon.support.arguments import forwarded

Arrays = Sequence[Any]


def adamw_update(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Return `w - eta * (lr * m / (sqrt(v) + epsilon) + wd * w)`, and update Adam's means m and v.

    `rescale_grad` is a number or an array of one. If it is 0, infinite or NaN, nothing changes.
    """
    return mp_adamw_update(weight32=None, **locals())


def mp_adamw_update(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    weight32: Any,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Do as `adamw_update`, through the float32 copy `weight32`."""
    if not isinstance(weight, Array):
        raise MXNetError(f"adamw_update: weight must be an NDArray, got {type(weight).__name__}")
    scale = creation.array(rescale_grad, weight.context, computing_dtype(type_of(weight).dtype))
    op, master = ("adamw_update", []) if weight32 is None else ("mp_adamw_update", [weight32])
    arrays = weight, grad, mean, var, *master, scale
    numbers = lr, eta, beta1, beta2, epsilon, wd, clip_gradient
    return invoke(f"contrib.{op}", *arrays, *numbers, out=out, name=name)


def _groups(who: str, size: int, out: Any, *lists: Arrays) -> Iterator[tuple[Any, ...]]:
    """Return each weight's `out` with its entry in each list."""
    count = size or len(lists[0])
    outs = [None] * count if out is None else [out] if isinstance(out, Array) else out
    if (lengths := {len(each) for each in (outs, *lists)}) != {count}:
        raise MXNetError(f"{who}: each list must have {count} entries, got {sorted(lengths)}")
    return zip(outs, *lists)


def _returned(results: list[Any], out: Any) -> Any:
    if out is not None:
        return out
    return results[0] if len(results) == 1 else results


def multi_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    rescale_grad: Any,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """Do as `adamw_update` for each entry of the lists."""
    return multi_mp_adamw_update(weights32=[None] * len(weights), **forwarded(locals()))


def multi_mp_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    rescale_grad: Any,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """Do as `mp_adamw_update` for each entry of the lists."""
    lists = lrs, wds, etas, weights, grads, mean, var, weights32
    results = [
        mp_adamw_update(w, g, m, v, w32, rescale_grad, lr, eta, wd=wd, out=into, **kwargs)
        for into, lr, wd, eta, w, g, m, v, w32 in _groups("multi_adamw_update", size, out, *lists)
    ]
    return _returned(results, out)


def multi_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    step_count: Sequence[int],
    lrs: Sequence[float],
    wds: Sequence[float],
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """Make both phases of `lamb_update` for each entry of the lists."""
    return multi_mp_lamb_update(weights32=[None] * len(weights), **forwarded(locals()))


def multi_mp_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    step_count: Sequence[int],
    lrs: Sequence[float],
    wds: Sequence[float],
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """Make both phases of `mp_lamb_update` for each entry of the lists."""
    bounds = {name: kwargs.pop(name, None) for name in ("lower_bound", "upper_bound")}
    lists, results = (step_count, lrs, wds, weights32, weights, grads, mean, var), []
    for into, t, lr, wd, w32, w, *rest in _groups("multi_lamb_update", num_tensors, out, *lists):
        stem, master = ("lamb_update", []) if w32 is None else ("mp_lamb_update", [w32])
        direction = invoke(f"{stem}_phase1", w, *rest, *master, t=t, wd=wd, **kwargs)
        norms = (w if w32 is None else w32).norm(), direction.norm()
        results.append(
            invoke(f"{stem}_phase2", w, direction, *norms, *master, lr, out=into, **bounds)
        )
    return _returned(results, out)
