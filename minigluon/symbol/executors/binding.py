"""Finding or making an array for each variable of a graph, which gives an `Executor`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import (
    GRAD_REQS,
    DType,
    MXNetError,
    MXNetTypeError,
    MXNetValueError,
    Shape,
    as_dtype,
    float32,
)
from minigluon.context import Context
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import Node, Output, ordered
from minigluon.core.tracing.inference.dtypes import infer_dtypes
from minigluon.core.tracing.inference.shapes import infer_shapes, settled
from minigluon.symbol.executors.bound_arrays import start_of, zeros
from minigluon.symbol.executors.executor import Executor
from minigluon.symbol.executors.sparse import SparseExecutor
from minigluon.symbol.queries import GraphQueries

Groups = Mapping[str, Context] | None


def bind(
    symbol: GraphQueries,
    ctx: Context,
    args: Any,
    grads: Any,
    grad_req: Any,
    states: Any,
    groups: Groups,
) -> Executor:
    _check("bind", symbol, ctx)
    arguments, auxiliary = symbol._variables()
    args = _arrays("args", args, arguments)
    states = _arrays("aux_states", [] if states is None else states, auxiliary)
    grads = _arrays("args_grad", {} if grads is None else grads, arguments, optional=True)
    for variable, array in (*zip(arguments + auxiliary, args + states), *zip(arguments, grads)):
        if array is not None and array.context not in (ctx, *(groups or {}).values()):
            raise MXNetError(
                f"bind: ctx is {ctx}, but an array for {variable.name} is on {array.context}. "
                "Move it with .as_in_context()."
            )
    requests = grad_requests(grad_req, [variable.name for variable in arguments])
    for variable, array, grad, request in zip(arguments, args, grads, requests):
        if grad is not None and request != "null" and type_of(grad) != type_of(array):
            raise MXNetError(
                f"bind: {variable.name} is {type_of(array)}, but its gradient is {type_of(grad)}"
            )
    return _executor_class(symbol, [*args, *grads])(symbol, ctx, args, grads, requests, states)


def simple_bind(
    symbol: GraphQueries,
    ctx: Context,
    shapes: Mapping[str, Any],
    grad_req: Any,
    dtypes: Mapping[str, Any],
    stypes: Mapping[str, str],
    groups: Groups,
    shared_names: Sequence[str],
    shared: Executor | None,
    buffer: dict[str, NDArray] | None,
) -> Executor:
    _check("simple_bind", symbol, ctx)
    arguments, auxiliary = symbol._variables()
    types = variable_types("simple_bind", symbol, shapes, dtypes)
    requests = grad_requests(grad_req, [variable.name for variable in arguments])
    lent = {n: x for n, x in shared.arg_dict.items() if n in shared_names} if shared else {}
    lent_grads = {n: x for n, x in shared.grad_dict.items() if n in lent} if shared else {}
    lent |= shared.aux_dict if shared else {}

    def array_for(variable: Node, existing: dict[str, Any], key: str | None, stype: str) -> NDArray:
        name, (shape, dtype) = variable.name, types[variable.name]
        if existing.get(name) is None:
            place = (groups or {}).get(variable.annotations.get("__ctx_group__", ""), ctx)
            pool = None if name in shared_names or key is None else buffer
            existing[name] = _allocated(shape, dtype, place, stype, pool, key or name)
        elif type_of(existing[name]) != (shape, dtype):
            raise MXNetError(
                f"simple_bind: {name} must be {dtype.name}{list(shape)}, but the executor that "
                f"it is shared with has {type_of(existing[name])}"
            )
        return existing[name]

    kinds = {x.name: stypes.get(x.name) or notes.declared_stype(x) for x in arguments + auxiliary}
    grad_kinds = _gradient_stypes(symbol, kinds)
    args = [array_for(x, lent, x.name, kinds[x.name]) for x in arguments]
    grads = [
        None
        if request == "null"
        else array_for(variable, lent_grads, f"grad of {variable.name}", grad_kinds[variable.name])
        for variable, request in zip(arguments, requests)
    ]
    states = [array_for(variable, lent, None, kinds[variable.name]) for variable in auxiliary]
    return _executor_class(symbol, [*args, *grads])(symbol, ctx, args, grads, requests, states)


def _executor_class(symbol: GraphQueries, arrays: Sequence[NDArray | None]) -> type[Executor]:
    stypes: set[str | None] = {array.stype for array in arrays if array is not None}
    stypes.update(node.attributes.get("stype") for node in ordered(symbol._heads))
    return Executor if stypes <= {"default", None} else SparseExecutor


def _gradient_stypes(symbol: GraphQueries, stypes: Mapping[str, str]) -> dict[str, str]:
    """Return "row_sparse" for each variable of which the graph only ever reads some rows."""
    by_rows: dict[str, bool] = {}
    for node in ordered(symbol._heads):
        for key, x in node.inputs.items():
            lhs = node.inputs.get("lhs") if node.op and node.op.name == "dot" else None
            rows = key == "weight" and node.attributes.get("sparse_grad", False)
            rows |= key == "rhs" and lhs is not None and stypes.get(lhs.name) == "csr"
            by_rows[x.name] = rows and by_rows.get(x.name, True)
    return {name: "row_sparse" if by_rows.get(name) else "default" for name in stypes}


def variable_types(
    who: str, symbol: GraphQueries, shapes: Mapping[str, Any], dtypes: Mapping[str, Any]
) -> dict[str, tuple[Shape, DType]]:
    """Return the shape and dtype of each variable, from those that are given by name."""
    nodes = ordered(symbol._heads)
    given = {n: notes.as_shape(f"{who}: {n}", x) for n, x in shapes.items() if x is not None}
    known = {name: as_dtype(dtype) for name, dtype in dtypes.items()}
    found, kinds = infer_shapes(nodes, given, known), infer_dtypes(nodes, known)
    variables = [Output(node, 0) for node in nodes if node.op is None]
    exact = {x: tuple(shapes[x.name]) for x in variables if notes.is_exact(shapes.get(x.name))}
    scalars = [x for x in variables if notes.is_declared_scalar(x.node) and x.name not in given]
    exact |= dict.fromkeys(scalars, ())
    found |= exact
    if unknown := [x.name for x in variables if not settled(found.get(x)) and x not in exact]:
        raise MXNetError(
            f"{who}: the shapes {given} do not settle that of {', '.join(unknown[:10])}. "
            "Give more of them."
        )
    return {x.name: (found[x], kinds.get(x, float32)) for x in variables}


def grad_requests(grad_req: Any, names: Sequence[str]) -> list[str]:
    """Return "write", "add" or "null" for each name, from one of those, a list or a dict."""
    if isinstance(grad_req, Mapping):
        requests = [grad_req.get(name, "null") for name in names]
    else:
        requests = list(grad_req) if isinstance(grad_req, list | tuple) else [grad_req] * len(names)
    if len(requests) != len(names) or any(x not in GRAD_REQS for x in requests):
        raise MXNetValueError(
            f"grad_req must be 'write', 'add' or 'null', or a list or dict of those for the "
            f"{len(names)} arguments, got {grad_req!r:.200}"
        )
    return requests


def _allocated(
    shape: Shape, dtype: DType, ctx: Context, stype: str, pool: dict[str, NDArray] | None, key: str
) -> NDArray:
    """Return zeros, or else the start of `pool[key]` if that is large enough."""
    old = (pool or {}).get(key)
    alike = old is not None and (old.dtype, old.context, old.stype) == (dtype, ctx, stype)
    if old is not None and alike and stype == "default" and old.size >= math.prod(shape):
        return start_of(old, shape)
    array = zeros(shape, dtype, ctx, stype)
    if pool is not None:
        pool[key] = array
    return array


def _check(who: str, symbol: GraphQueries, ctx: Any) -> None:
    if not isinstance(ctx, Context):
        raise MXNetTypeError(f"{who}: ctx must be a Context such as mx.cpu(), got {ctx!r:.100}")
    if symbol._trace is not None:
        raise MXNetError(f"{who}: {symbol!r} is part of a hybridized call. Start from sym.var.")


def _arrays(argument: str, given: Any, variables: list[Node], optional: bool = False) -> list[Any]:
    names = [variable.name for variable in variables]
    if isinstance(given, Mapping):
        if not optional and (missing := [name for name in names if name not in given]):
            raise MXNetValueError(f"bind: {argument} has no array for {', '.join(missing[:10])}")
        given = [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        raise MXNetTypeError(f"bind: {argument} must be a list or dict, got {type(given).__name__}")
    if len(given) != len(names):
        raise MXNetValueError(
            f"bind: {argument} must have an array for each of {names!s:.300}, got {len(given)}"
        )
    for name, array in zip(names, given):
        if not isinstance(array, NDArray) and not (optional and array is None):
            raise MXNetTypeError(
                f"bind: {argument} must hold NDArrays, got {type(array).__name__} for {name}"
            )
    return list(given)
