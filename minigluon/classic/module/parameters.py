"""Moving a module's parameters between dicts by name and their copies on each context."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.classic.module.checkpoints import Given, Params
from minigluon.classic.module.executor_group import ExecutorGroup, is_label
from minigluon.context import cpu
from minigluon.core.tracing.graph import ordered
from minigluon.core.tracing.tracer import heads_of
from minigluon.initializer import InitDesc
from minigluon.ndarray import NDArray
from minigluon.symbol import Symbol
from minigluon.symbol.executors.bound_arrays import write

Copies = Mapping[str, list[NDArray]]


def _copies(group: ExecutorGroup) -> tuple[Copies, Copies]:
    args = dict(zip(group.param_names, group.param_arrays))
    return args, dict(zip(group.aux_names, group.aux_arrays))


def completed(
    group: ExecutorGroup, initializer: Any, args: Given, states: Given, allow_missing: bool
) -> list[Params]:
    """Return the given arguments and states, with what `initializer` makes of the others."""
    attributes, complete = group.symbol.attr_dict(), []
    for given, bound in zip((args, states), _copies(group)):
        missing = sorted(bound.keys() - (given or {}).keys())
        if missing and not allow_missing and (given is not None or initializer is None):
            raise MXNetError(
                f"init_params: there is no array for {', '.join(missing[:10])}. Pass "
                "allow_missing=True or, for a label, put it in label_names."
            )
        made = {}
        if initializer is not None:
            for name in missing:
                made[name] = nd.zeros(bound[name][0].shape, cpu(), bound[name][0].dtype)
                initializer(InitDesc(name, attributes.get(name)), made[name])
        complete.append({**(given or {}), **made})
    return complete


def copy_in(who: str, group: ExecutorGroup, args: Given, states: Given) -> None:
    """Write the given arrays that `group` has to all its contexts: all of them, or none."""
    pairs, misfits = [], []
    for given, bound in zip((args or {}, states or {}), _copies(group)):
        for name in (name for name in given if name in bound):
            shape = getattr(given[name], "shape", None)
            if shape == bound[name][0].shape:
                pairs += [(copy, given[name]) for copy in bound[name]]
            elif not is_label(name):
                misfits.append(
                    f"{name} must be an array of shape {bound[name][0].shape}, "
                    f"got {shape or type(given[name]).__name__}"
                )
    if misfits:
        raise MXNetError(f"{who}: {'; '.join(misfits)}")
    for copy, array in pairs:
        write(copy, array)


def copied_out(group: ExecutorGroup, args_are_equal: bool) -> tuple[Params, Params]:
    """Return the arguments and states on the CPU, each as the mean over the contexts."""
    args, states = _copies(group)
    return (
        {name: mean(copies[:1] if args_are_equal else copies) for name, copies in args.items()},
        {name: mean(copies) for name, copies in states.items()},
    )


def mean(copies: list[NDArray]) -> NDArray:
    copies = [x.as_in_context(cpu()) for x in copies]
    return copies[0].copy() if len(copies) == 1 else nd.add_n(*copies) / len(copies)


def missing_inputs(symbol: Symbol, names: Iterable[str], given: Iterable[str]) -> list[str]:
    """Return those of `names` that are not `given`, but for labels, which no prediction reads."""
    missing = {name for name in names if not is_label(name)} - set(given)
    if not missing:
        return []
    nodes = ordered(heads_of(symbol))
    labels = [x for node in nodes for key, x in node.inputs.items() if not node.role(key).predicts]
    read = {node.name for node in ordered(heads_of(symbol), labels) if node.op is None}
    return sorted(missing & read)
