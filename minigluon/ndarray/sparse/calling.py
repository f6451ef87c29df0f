"""Calling an operator when an operand or the result is sparse."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError
from minigluon.core import dispatch
from minigluon.core.internals import buffer_of, place_of, type_of
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import source_of
from minigluon.ndarray.sparse import products, rows
from minigluon.ndarray.sparse.arrays import BaseSparseNDArray, in_storage
from minigluon.ndarray.sparse.building import zeros
from minigluon.ndarray.sparse.forms import FORMS, Form
from minigluon.ops.registry import Operator

Named = dict[str, Any]

# These put themselves on the tape, so that their gradients are sparse too.
_RECORDING: dict[str, Form] = {"dot": products.dot, "Embedding": products.embedding}


def call(op: Operator, arrays: Named, attributes: Named, ctx: Any, out: Any) -> Any:
    """Apply `op` to bound arguments: in its sparse form if it has one for them, or else densely."""
    targets = [] if out is None else list(out) if isinstance(out, (list, tuple)) else [out]
    operands = {**arrays, **{f"out[{i}]": target for i, target in enumerate(targets)}}
    contexts = {name: x.ctx for name, x in operands.items() if isinstance(x, NDArray)}
    ctx = dispatch.common_context(op.name, contexts, ctx)
    for name, argument in arrays.items():
        if not isinstance(argument, NDArray):
            dispatch.check_number(op, name, argument)
    if targets and isinstance(targets[0], NDArray) and not contexts.keys() & arrays.keys():
        attributes = dispatch.completed_from(targets[0], op, attributes)
    if op.name == "zeros":
        result = zeros(
            attributes.get("stype", "default"), attributes["shape"], ctx, attributes.get("dtype")
        )
    elif op.updates:
        result = _updated(op, arrays, attributes, out)
    else:
        result = _result(op, arrays, attributes, ctx)
    if out is None or result is out:
        return result
    results = result if isinstance(result, list) else [result]
    dispatch.check_out(op.name, targets, [type_of(each) for each in results])
    for target, each in zip(targets, results):
        target._assign(each.astype(target.dtype, copy=False), op.name)
    return out


def _result(op: Operator, arrays: Named, attributes: Named, ctx: Any) -> Any:
    stype = attributes.get("stype") or attributes.get("forward_stype")
    result = _RECORDING[op.name](**arrays, **attributes) if op.name in _RECORDING else None
    if result is not None:
        return result
    if op in FORMS and (stype or any(isinstance(x, BaseSparseNDArray) for x in arrays.values())):
        result = _by_a_form(op, arrays, attributes)
    watched = modes.recording and any(
        isinstance(x, NDArray) and source_of(x) for x in arrays.values()
    )
    if result is not None and not watched:
        return result
    dense = _densely(op, arrays, attributes, ctx)
    if result is None:
        return in_storage(dense, stype) if stype else dense
    result._source = place_of(dense)  # The dense call gives the gradient.
    return result


def _by_a_form(op: Operator, arrays: Named, attributes: Named) -> NDArray | None:
    for form in FORMS[op]:
        if (result := form(op, *arrays.values(), **attributes)) is not None:
            return result
    return None


def _densely(op: Operator, arrays: Named, attributes: Named, ctx: Any) -> Any:
    dense = {
        name: NDArray(buffer_of(x), x.ctx, place_of(x)) if isinstance(x, BaseSparseNDArray) else x
        for name, x in arrays.items()
    }
    keywords = {n: "default" if n.endswith("stype") else a for n, a in attributes.items()}
    if op.variadic:
        return dispatch.call(op, list(dense.values()), {**keywords, "ctx": ctx})
    return dispatch.call(op, (), {**dense, **keywords, "ctx": ctx})


def _updated(op: Operator, arrays: Named, attributes: Named, out: Any) -> NDArray:
    weight, grad = arrays["weight"], arrays["grad"]
    state = {name: x for name, x in arrays.items() if name not in ("weight", "grad")}
    lacks_rows = op.is_lazy and any(len(x) != len(weight) for x in state.values())
    if grad.shape != weight.shape or lacks_rows:
        raise MXNetError(
            f"{op.name}: grad and the states must fit the weight's shape, {weight.shape}"
        )

    def step(grad: NDArray, weight: NDArray, *parts: NDArray) -> None:
        given = {"weight": weight, "grad": grad, **dict(zip(state, parts)), **attributes}
        dispatch.call(op, (), {**given, "out": weight})

    result = weight if out is weight else weight.copy()
    lazily = op.is_lazy and attributes.get("lazy_update", True)
    lazily &= op.name != "ftrl_update" or weight.stype == "row_sparse"
    rows.update(step, grad, [result, *state.values()], lazily)
    return result
