"""Checks of a symbol's results and gradients, through an executor.

A `location` gives the symbol's arguments, as a list in their order or as a dict by name. NumPy
arrays become NDArrays of `dtype`, or of their own with "asnumpy". NDArrays stay as they are.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import FLOATS, float64
from minigluon.classic.test_utils.comparing import assert_almost_equal, on_host
from minigluon.classic.test_utils.tolerances import Tolerance, default_numeric_eps, get_tols
from minigluon.context import Context, current_context
from minigluon.support.arguments import choice, refuse

__all__ = [
    "check_numeric_gradient",
    "check_speed",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "numeric_grad",
    "simple_forward",
]

Arrays = Mapping[str, Any] | Sequence[Any]


def _by_name(names: Sequence[str], given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else dict(zip(names, given))


def _arrays(
    who: str, names: Sequence[str], given: Arrays, ctx: Context, dtype: Any
) -> dict[str, Any]:
    arrays = _by_name(names, given)
    if arrays.keys() != set(names):
        refuse(who, "the arrays' names", f"the symbol's, {list(names)}", list(arrays))

    def converted(x: Any) -> Any:
        own = isinstance(dtype, str) and dtype == "asnumpy"
        return x if hasattr(x, "asnumpy") else nd.array(x, ctx, x.dtype if own else dtype)

    return {name: converted(arrays[name]) for name in names}


def _inputs(
    who: str, sym: Any, location: Arrays, aux_states: Arrays | None, ctx: Context | None, dtype: Any
) -> tuple[Context, dict[str, Any], dict[str, Any]]:
    ctx = ctx or current_context()
    states = sym.list_auxiliary_states()
    return (
        ctx,
        _arrays(who, sym.list_arguments(), location, ctx, dtype),
        _arrays(who, states, aux_states if states and aux_states is not None else {}, ctx, dtype),
    )


def check_symbolic_forward(
    sym: Any,
    location: Arrays,
    expected: Arrays,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Arrays | None = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[Any]:
    """Fail unless the symbol predicts `expected` at `location`. Return its outputs."""
    ctx, args, states = _inputs("check_symbolic_forward", sym, location, aux_states, ctx, dtype)
    outputs = sym.bind(ctx, args, grad_req="null", aux_states=states).forward(is_train=False)
    names = sym.list_outputs()
    if isinstance(expected, Mapping):
        expected = [expected[name] for name in names]
    for name, due, output in zip(names, expected, outputs):
        labels = f"EXPECTED_{name}", f"FORWARD_{name}"
        assert_almost_equal(due, output, rtol, atol, labels, equal_nan)
    return outputs


class _Gradients:
    """Arrays for gradients that start with noise, which shows whether `grad_req` is honoured."""

    def __init__(
        self, args: Mapping[str, Any], requests: Mapping[str, str], stypes: Mapping[str, Any] | None
    ) -> None:
        self.requests, self.arrays = dict(requests), {}
        for name in requests:
            like, stype = args[name], (stypes or {}).get(name) or "default"
            noise = np.random.normal(0, 0.01, like.shape) * (stype == "default")
            array = nd.array(noise, like.context, like.dtype)
            self.arrays[name] = array if stype == "default" else array.tostype(stype)
        self.before = {name: on_host(array) for name, array in self.arrays.items()}

    def check(
        self, name: str, due: Any, rtol: Tolerance, atol: Tolerance, label: str, equal_nan: bool
    ) -> None:
        found, before = on_host(self.arrays[name]), self.before[name]
        rtol, atol = get_tols(due, self.arrays[name], rtol, atol)
        if self.requests[name] == "null":
            due, rtol, atol = before, 0, 0
        elif self.requests[name] == "add":
            found = found - before
            if found.dtype in FLOATS:  # Adding and taking away the noise rounds.
                atol += float(np.finfo(found.dtype).eps * abs(before).max(initial=0))
        labels = f"{label}_{name}", f"BACKWARD_{name}"
        assert_almost_equal(on_host(due), found, rtol, atol, labels, equal_nan)


def check_symbolic_backward(
    sym: Any,
    location: Arrays,
    out_grads: Arrays | None,
    expected: Arrays,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Arrays | None = None,
    grad_req: str | Arrays = "write",
    ctx: Context | None = None,
    grad_stypes: Mapping[str, str] | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """Fail unless the gradients under the heads `out_grads` are `expected`. Return them by name."""
    ctx, args, states = _inputs("check_symbolic_backward", sym, location, aux_states, ctx, dtype)
    due = _by_name(list(args), expected)
    asked = _by_name(list(args), [grad_req] * len(args) if isinstance(grad_req, str) else grad_req)
    grads = _Gradients(args, {name: asked.get(name, "null") for name in due}, grad_stypes)
    executor = sym.bind(ctx, args, grads.arrays, grads.requests, states)
    outputs = executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    if out_grads is not None:
        out_grads = [
            head if hasattr(head, "asnumpy") else nd.array(head, ctx, output.dtype)
            for head, output in zip(out_grads, outputs)
        ]
    executor.backward(out_grads)
    for name, gradient in due.items():
        grads.check(name, gradient, rtol, atol, "EXPECTED", equal_nan)
    return grads.arrays


def _finite_differences(
    executor: Any,
    names: Iterable[str],
    weights: Sequence[Any],
    states: Mapping[str, Any],
    eps: float,
    is_train: bool,
) -> dict[str, np.ndarray]:
    """Return the slopes of the weighted sum of the outputs, by central differences."""

    def outputs_at(name: str, values: np.ndarray) -> list[np.ndarray]:
        executor.arg_dict[name][:] = values
        for state, content in states.items():
            executor.aux_dict[state][:] = content
        return [on_host(x).astype(float64) for x in executor.forward(is_train=is_train)]

    slopes = {}
    for name in names:
        center = executor.arg_dict[name].asnumpy()
        slopes[name] = np.zeros(center.shape)
        if center.dtype not in FLOATS:
            continue
        for place in np.ndindex(center.shape):
            high, low = center.copy(), center.copy()
            high[place] += eps / 2
            low[place] -= eps / 2
            sides = zip(weights, outputs_at(name, high), outputs_at(name, low))
            rise = sum((weight * (above - below)).sum() for weight, above, below in sides)
            slopes[name][place] = rise / (float(high[place]) - float(low[place]) or eps)
        executor.arg_dict[name][:] = center
    return slopes


def numeric_grad(
    executor: Any,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, np.ndarray]:
    """Return the slopes of the sum of an executor's first output, by finite differences."""
    for name, values in location.items():
        executor.arg_dict[name][:] = values
    slopes = _finite_differences(executor, location, [1], aux_states or {}, eps, use_forward_train)
    return {name: values.astype(dtype) for name, values in slopes.items()}


def check_numeric_gradient(
    sym: Any,
    location: Arrays,
    aux_states: Arrays | None = None,
    numeric_eps: float | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    grad_nodes: Sequence[str] | Mapping[str, str] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Fail unless the gradients of a random projection agree with finite differences.

    `grad_nodes` names the arguments to check, by default all, or maps each to its `grad_req`.
    """
    who = "check_numeric_gradient"
    ctx, args, states = _inputs(who, sym, location, aux_states, ctx, dtype)
    nodes = list(args) if grad_nodes is None else grad_nodes
    if isinstance(nodes, str) or not set(nodes) <= args.keys():
        refuse(who, "grad_nodes", f"a list or a dict of names from {list(args)}", nodes)
    requests = dict(nodes) if isinstance(nodes, Mapping) else dict.fromkeys(nodes, "write")
    grads = _Gradients(args, requests, grad_stype_dict)
    initial = {name: on_host(state) for name, state in states.items()}
    executor = sym.bind(ctx, args, grads.arrays, requests, states)
    outputs = executor.forward(is_train=True)
    heads = [nd.array(np.random.uniform(0.1, 1.1, x.shape), ctx, x.dtype) for x in outputs]
    executor.backward(heads)
    eps = numeric_eps or default_numeric_eps()[np.dtype(dtype)]
    moved = [name for name, request in requests.items() if request != "null"]
    weights = [on_host(head) for head in heads]
    slopes = _finite_differences(executor, moved, weights, initial, eps, use_forward_train)
    for name in requests:
        due = slopes.get(name, np.zeros(())).astype(dtype)
        grads.check(name, due, rtol, atol, "NUMERICAL", False)


def simple_forward(
    sym: Any, ctx: Context | None = None, is_train: bool = False, **inputs: Any
) -> Any:
    """Return a symbol's output, or the list of them, as NumPy arrays."""
    ctx, args, _ = _inputs("simple_forward", sym, inputs, None, ctx, np.float32)
    outputs = [x.asnumpy() for x in sym.bind(ctx, args).forward(is_train=is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_speed(
    sym: Any,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """Return the mean seconds of `N` passes, "forward" or "whole". `kwargs` give the shapes."""
    whole = choice("check_speed", "typ", typ, ("whole", "forward")) == "whole"
    shapes = {name: x.shape for name, x in (location or {}).items()} | kwargs
    executor = sym.simple_bind(ctx or current_context(), grad_req=grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = (location or {}).get(name, np.random.standard_normal(array.shape))

    def seconds() -> float:
        start = time.perf_counter()
        outputs = executor.forward(is_train=whole)
        if whole:
            executor.backward(outputs)
        nd.waitall()
        return time.perf_counter() - start

    seconds()  # The first pass compiles.
    return sum(seconds() for _ in range(N)) / N
