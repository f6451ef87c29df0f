"""Loops and branches that depend on arrays: Python's own when imperative, operators in a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.ir import Type
from minigluon.compiler.sizes import distinct
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import in_untyped_trace, open_trace
from minigluon.core.tracing.bodies import Body, trace_bodies
from minigluon.core.tracing.calls import observed
from minigluon.core.tracing.nesting import Structure, flatten, in_order_of, unflatten
from minigluon.core.tracing.state.observer import Observer
from minigluon.core.tracing.state.rebuilding import Call, Recipes
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import Tracer, ungrouped
from minigluon.ops import precision
from minigluon.support.arguments import integer


def _flat(who: str, what: str, nest: Any) -> tuple[list[Any], Structure]:
    """Return the arrays in `nest`, which may hold nothing else but None."""
    arrays: list[Any] = []
    structure, pending = flatten(nest, arrays), [nest]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif item is not None and not isinstance(item, Array):
            raise MXNetError(f"{who}: {what} must be NDArrays, got {type(item).__name__}")
    if modes.trace is None and not all(isinstance(array, NDArray) for array in arrays):
        raise MXNetError(
            f"{who}: got a symbol from a hybridized call that has ended. For one from sym.var, "
            f"use sym.contrib.{who}."
        )
    return arrays, structure


def _bodies(
    rows: list[Array], states: list[Array], *functions: Callable[[list[Any]], Sequence[Array]]
) -> tuple[list[Body], list[Tracer]]:
    """Trace functions that take one row of each of `rows`, and then `states`."""
    if in_untyped_trace():
        return trace_bodies(open_trace(), [None] * (len(rows) + len(states)), *functions)
    types = [Type(x._peek().shape[1:] or (1,), x._peek().dtype) for x in rows]
    return trace_bodies(open_trace(), types + [x._peek() for x in states], *functions)


def _check_functions(who: str, **functions: Any) -> None:
    for argument, function in functions.items():
        if not callable(function):
            raise MXNetError(f"{who}: {argument} must be a function, got {type(function).__name__}")


class _Step:
    """A loop's body on flat lists of arrays. It remembers how the user's outputs nest."""

    outputs: Structure

    def __init__(
        self, who: str, function: Callable[[list[Any]], Any], states: list[Any], nest: Structure
    ) -> None:
        self._who, self._function, self._count, self.states = who, function, len(states), nest

    def __call__(self, inputs: list[Any]) -> list[Any]:
        result = self._function(inputs)
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise MXNetError(
                f"{self._who}: the body must return (outputs, states), got {result!r:.200}"
            )
        outputs, self.outputs = _flat(
            self._who, "the body's outputs", [] if result[0] is None else result[0]
        )
        rule = f"{self._who}: the body must return states like those that it takes"
        states, _ = _flat(self._who, "the body's states", in_order_of(self.states, result[1], rule))
        if in_untyped_trace():
            if len(states) != self._count:
                raise MXNetError(
                    f"{self._who}: the body must return {self._count} states, got {len(states)}"
                )
            return [*outputs, *states]
        given = inputs[len(inputs) - self._count :]
        for i, (old, new) in enumerate(zip(given, states)):
            if new._peek() != old._peek() and precision.fits(new._peek(), old._peek()):
                states[i] = new.astype(old.dtype)  # The policy changed it, not the user.
        before, after = [x._peek() for x in given], [x._peek() for x in states]
        if before != after:
            raise MXNetError(
                f"{self._who}: the body must keep its states' types, "
                f"{', '.join(map(str, before))}, but returns "
                f"{', '.join(map(str, after)) or 'none'}"
            )
        return [*outputs, *states]

    def nested(self, results: Sequence[Any]) -> tuple[Any, Any]:
        remaining = iter(results)
        return unflatten(self.outputs, remaining), unflatten(self.states, remaining)

    def stacked(self, rows: list[list[Any]], states: list[Any], length: int) -> list[Any]:
        """Stack each step's outputs, and pad them to `length` steps with zeros."""
        columns = zip(*(row[: len(row) - len(states)] for row in rows))
        padding = length - len(rows)
        return [invoke("stack", *c, *[c[0].zeros_like()] * padding) for c in columns] + states


def foreach(
    body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str | None = None
) -> Any:
    """Call `body(slices, states) -> (outputs, states)` along axis 0 of `data`.

    Return the stacked outputs and the last states. Each of these may be an array or a nest, and
    states are always nested as `init_states` is.

    >>> from minigluon import nd
    >>> sums, last = foreach(lambda x, s: (s + x, s + x), nd.array([1, 2, 3]), nd.zeros(1))
    >>> sums.asnumpy().ravel().tolist()
    [1.0, 3.0, 6.0]
    """
    _check_functions("foreach", body=body)
    sequences, data_nest = _flat("foreach", "data", data)
    states, state_nest = _flat("foreach", "init_states", init_states)
    lengths = distinct(None if in_untyped_trace() else x._peek().shape[0] for x in sequences)
    if len(lengths) != 1 or 0 in lengths:
        got = ", ".join(str(x._peek()) for x in sequences) or "none"
        raise MXNetError(f"foreach: data must be arrays with one length, 1 or more, got {got}")

    def call(inputs: list[Any]) -> Any:
        given = iter(inputs)
        return body(unflatten(data_nest, given), unflatten(state_nest, given))

    step = _Step("foreach", call, states, state_nest)
    if modes.trace is not None:
        (traced,), outer = _bodies(sequences, states, step)
        counts = {"data": len(sequences), "states": len(states)}
        loop = invoke("_foreach", *sequences, *states, *outer, body=traced, name=name, **counts)
        return step.nested(ungrouped(loop))
    results = []
    for slices in zip(*(x.split(len(x), axis=0) if len(x) > 1 else [x] for x in sequences)):
        results.append(step([*(x.reshape(x.shape[1:] or 1) for x in slices), *states]))
        states = results[-1][len(results[-1]) - len(states) :]
    return step.nested(step.stacked(results, states, len(results)))


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None,
    name: str | None,
    symbol_type: type[Tracer] = Tracer,
) -> Any:
    """See `nd.contrib.while_loop`. If it makes no step, `func` is traced on `symbol_type`."""
    _check_functions("while_loop", cond=cond, func=func)
    limit = integer("while_loop", "max_iterations", max_iterations, 1)
    states, nest = _flat("while_loop", "loop_vars", loop_vars)
    if not states:
        raise MXNetError("while_loop: loop_vars must hold at least one array")

    def spread(function: Callable[..., Any], inputs: list[Any]) -> Any:
        variables = unflatten(nest, iter(inputs))
        return function(*variables) if isinstance(variables, list | tuple) else function(variables)

    step = _Step("while_loop", lambda inputs: spread(func, inputs), states, nest)
    if modes.trace is not None:
        bodies, outer = _bodies([], states, lambda xs: [_array(spread(cond, xs))], step)
        options = {"states": len(states), "max_iterations": limit, "name": name}
        loop = invoke("_while_loop", *states, *outer, cond=bodies[0], func=bodies[1], **options)
        return step.nested(ungrouped(loop))
    results: list[list[Any]] = []
    while len(results) < limit and _holds(spread(cond, states), "while_loop: the result of cond"):
        results.append(step(states))
        states = results[-1][len(results[-1]) - len(states) :]
    if results:
        return step.nested(step.stacked(results, states, limit))
    # Trace the step for its outputs' types. If it reads values, they cannot be known.
    ctx = states[0].context
    trace = Trace([x._peek() for x in states], ctx, symbol_type)
    try:
        with observed(trace, Observer((func,), {}, strict=False)):
            types = [x._peek() for x in step(list(trace.arguments))[: -len(states)]]
    except MXNetError:
        return [], loop_vars
    zeros = [invoke("zeros", shape=(limit, *x.shape), dtype=x.dtype, ctx=ctx) for x in types]
    return step.nested(zeros + states)


def _array(truth: Any) -> Any:
    return truth if isinstance(truth, Array) else invoke("full", shape=1, val=bool(truth))


def _holds(truth: Any, what: str) -> bool:
    if isinstance(truth, Array) and truth.size != 1:
        raise MXNetError(f"{what} must have one element, got {truth._type}")
    return bool(truth)


def cond(
    pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str | None = None
) -> Any:
    """Return `then_func()` if the one element of `pred` is not zero, or else `else_func()`.

    Only that branch runs. In a hybridized block, both must return the same nesting, shapes and
    dtypes.
    """
    _check_functions("cond", then_func=then_func, else_func=else_func)
    if modes.trace is None or not isinstance(pred, Array):
        return then_func() if _holds(pred, "cond: pred") else else_func()
    nests: list[Structure] = []

    def branch(function: Callable[[], Any]) -> Callable[[Any], list[Any]]:
        def traced(parameters: Any) -> list[Any]:
            results = function()
            if nests:
                results = in_order_of(nests[0], results, "cond: the branches must return alike")
            arrays, nest = _flat("cond", "the results of a branch", results)
            nests.append(nest)
            return arrays

        return traced

    bodies, outer = _bodies([], [], branch(then_func), branch(else_func))
    if in_untyped_trace() and len(bodies[0].outputs) != len(bodies[1].outputs):
        raise MXNetError("cond: the branches must return as many symbols as each other")
    results = invoke("_cond", pred, *outer, then_func=bodies[0], else_func=bodies[1], name=name)
    return unflatten(nests[0], iter(ungrouped(results)))


def recomputed(function: Callable[[], Any]) -> Any:
    """In a trace, return `function()`, to be run again in the backward pass instead of saved."""
    recipes, makers = Recipes(), []

    def traced(parameters: Any) -> list[Any]:
        makers.append(recipes.describe(function()))
        return recipes.arrays

    (body,), outer = trace_bodies(open_trace(), [], traced, runs_once=True)
    # An operator needs an array; a body that uses none gets one to ignore.
    if not outer:
        outer = [invoke("zeros", shape=1)]
        body.inputs.append(outer[0]._output)
    return makers[0](Call([], invoke("_recomputed", *outer, body=body), {}))
