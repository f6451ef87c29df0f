"""Checks that two ways to compute a thing agree: devices and dtypes, optimizers, hybridizing."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.classic.test_utils.comparing import (
    assert_almost_equal,
    compare_ndarray_tuple,
    on_host,
)
from minigluon.classic.test_utils.storage import rand_ndarray
from minigluon.classic.test_utils.tolerances import Tolerance
from minigluon.support.arguments import refuse
from minigluon.util import use_np

__all__ = ["check_consistency", "check_gluon_hybridize_consistency", "compare_optimizer"]


def check_consistency(
    sym: Any,
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Fail unless a symbol, or each of a list, gives the same under every binding of `ctx_list`.

    A binding holds the arguments of `simple_bind`. Inputs that `arg_params` lacks are random, of
    about `scale`. Outputs and gradients are compared with `ground_truth`, by default those of the
    most precise binding, which is returned. Without `raise_on_err`, a difference is a warning.
    """
    symbols = list(sym) if isinstance(sym, list | tuple) else [sym] * len(ctx_list)
    if not len(symbols) == len(ctx_list) > 1:
        refuse("check_consistency", "ctx_list", "two or more bindings, one a symbol", ctx_list)
    names = symbols[0].list_outputs()
    executors = [s.simple_bind(grad_req=grad_req, **given) for s, given in zip(symbols, ctx_list)]

    def drawn(shape: Any) -> np.ndarray:
        unit = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.randn(*shape)
        return np.asarray(unit * scale).astype(rand_type)

    args = {name: drawn(x.shape) for name, x in executors[0].arg_dict.items()} | {
        **(arg_params or {})
    }
    for executor in executors:
        for name, array in executor.arg_dict.items():
            array[:] = args[name]
        for name, array in executor.aux_dict.items():
            array[:] = (aux_params or {}).get(name, 0)

    for training in (False, True) if grad_req != "null" else (False,):
        results = []
        for executor in executors:
            outputs = executor.forward(is_train=training)
            if training:
                executor.backward(outputs)
            results.append(dict(zip(names, outputs)) | (executor.grad_dict if training else {}))
        truth = ground_truth or max(results, key=lambda found: _precision(found[names[0]]))
        for number, found in enumerate(results):
            for name in [name for name in found if truth.get(name) is not None]:
                labels = f"{name} of binding {number}", "truth"
                try:
                    assert_almost_equal(found[name], truth[name], rtol, atol, labels, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    warnings.warn(str(error), stacklevel=2)
    return truth


def _precision(array: Any) -> tuple[bool, int]:
    dtype = np.dtype(array.dtype)
    return dtype.kind == "f", dtype.itemsize


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: Tolerance = 1e-4,
    atol: Tolerance = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Fail unless one update of random weights is the same under two optimizers.

    `opt1` gets dense arrays, one at a time. `opt2` gets the storage types and, if `shape` lists
    `ntensors` shapes, all the arrays in one call.
    """
    several = isinstance(shape[0], tuple | list)
    shapes = list(shape) if several else [shape]
    if len(shapes) != ntensors:
        refuse("compare_optimizer", "shape", f"a list of {ntensors} shapes", shape)

    def drawn(shape: Any, stype: str, density: float | None) -> Any:
        if stype == "default":
            return nd.array(np.random.rand(*shape), dtype=dtype)
        return rand_ndarray(shape, stype, density, dtype)

    weights, grads = (
        [drawn(s, w_stype, 1) for s in shapes],
        [drawn(s, g_stype, None) for s in shapes],
    )
    states = [opt2.create_state_multi_precision(i, w) for i, w in enumerate(weights)]
    due = []
    for index, pair in enumerate(zip(weights, grads)):
        weight, grad = (nd.array(x.asnumpy(), dtype=dtype) for x in pair)
        state = opt1.create_state_multi_precision(index, weight)
        if compare_states:
            compare_ndarray_tuple(state, states[index])
        opt1.update_multi_precision(index, weight, grad, state)
        due.append((weight, state))
    call: list[list[Any]] = [list(range(ntensors)), weights, grads, states]
    opt2.update_multi_precision(*(call if several else [part[0] for part in call]))
    for (due_weight, due_state), weight, state in zip(due, weights, states):
        if compare_states:
            compare_ndarray_tuple(due_state, state, rtol, atol)
        assert_almost_equal(due_weight, weight, rtol, atol, ("opt1", "opt2"))


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Any],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: Tolerance = 1e-4,
    atol: Tolerance = 1e-4,
) -> None:
    """Fail unless a block on `mx.np` arrays gives the same, hybridized or not.

    The inputs' gradients are compared too, and the result with `numpy_func` of the inputs.
    """

    @use_np
    def run(hybridized: bool, weights: dict[str, Any]) -> list[np.ndarray]:
        net, inputs = net_builder(), [x.copy() for x in data_l]
        net.initialize()
        net.hybridize(hybridized)
        net(*inputs)  # Parameters learn their shapes.
        for name, parameter in net._collect_params_with_prefix().items():
            parameter.set_data(weights.setdefault(name, parameter.data().copy()))
        if not test_grad:
            return [on_host(net(*inputs))]
        for x in inputs:
            x.attach_grad()
        with autograd.record():
            result = net(*inputs)
        result.backward()
        return [on_host(result), *(on_host(x.grad) for x in inputs)]

    weights: dict[str, Any] = {}
    plain, hybridized = run(False, weights), run(True, weights)
    for first, second in zip(plain, hybridized):
        assert_almost_equal(first, second, rtol, atol, ("imperative", "hybridized"))
    if numpy_func is not None:
        due = numpy_func(*map(on_host, data_l))
        assert_almost_equal(plain[0], due, rtol, atol, ("block", "numpy_func"))
