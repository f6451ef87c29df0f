"""The functions of `mx.sym` that build a graph with no shapes: `var`, `Group` and operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigluon.base import MXNetError, MXNetTypeError
from minigluon.core import dispatch
from minigluon.core.dispatch import function_for
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import Node, Output
from minigluon.core.tracing.nesting import flatten
from minigluon.core.tracing.tracer import is_untyped
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.support.arguments import choice
from minigluon.symbol.symbol import Symbol
from minigluon.symbol.untyped_trace import LEFT_OUT, UntypedTrace, scope_notes


def var(
    name: str,
    attr: dict[str, str] | None = None,
    shape: Sequence[int] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """Return a named input of a graph. A 0 in `shape` is a size that is not known.

    `init`, `lr_mult` and `wd_mult` go to the parameter that a `SymbolBlock` makes of it. `attr`,
    and further keywords such as `__layout__`, are notes that stay with it in a file.

    >>> from minigluon import sym
    >>> net = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc")
    >>> net.list_arguments()
    ['data', 'fc_weight', 'fc_bias']
    >>> net.infer_shape(data=(2, 3))
    ([(2, 3), (4, 3), (4,)], [(2, 4)], [])
    """
    if not isinstance(name, str):
        raise MXNetTypeError(f"var: name must be a string, got {name!r:.100}")
    choice("var", "stype", stype, (None, *notes.STYPE_CODES))
    for key in kwargs:
        if not notes.is_annotation(key):
            raise MXNetError(f"var: has no argument {key!r}. Spell a note of your own __{key}__.")
    stated = {
        "__shape__": None if shape is None else notes.as_shape("var: shape", shape),
        "__dtype__": None if dtype is None else notes.dtype_code(dtype),
        "__init__": init.dumps() if hasattr(init, "dumps") else init,
        "__storage_type__": stype and notes.STYPE_CODES[stype],
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        **kwargs,
    }
    texts = {key: str(value) for key, value in stated.items() if value is not None}
    annotations = scope_notes() | notes.checked("var", attr) | notes.checked("var", texts)
    return Symbol(Output(Node(name, annotations=annotations), 0))


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """Return one symbol that has all the outputs of `symbols`."""
    members = list(symbols) if isinstance(symbols, Iterable) else []
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise MXNetTypeError(f"Group: symbols must be a list of Symbols, got {symbols!r:.200}")
    if any(member._trace is not members[0]._trace for member in members):
        raise MXNetError("Group: cannot mix symbols of a hybridized block with others")
    return Symbol([head for member in members for head in member._heads], members[0]._trace)


def holds_untyped(nest: Any) -> bool:
    """Tell whether there is a symbol without a shape in nested lists, tuples and dicts."""
    arrays: list[Array] = []
    flatten(nest, arrays)
    return any(map(is_untyped, arrays))


def function_on_symbols(op: Operator, spelling: str) -> Callable[..., Any]:
    """Return `op` as `sym` offers it."""
    on_arrays = function_for(op, spelling)

    @functools.wraps(on_arrays)
    def function(*args: Any, **kwargs: Any) -> Any:
        trace = modes.trace or UntypedTrace(Symbol)
        if not isinstance(trace, UntypedTrace):
            return on_arrays(*args, **kwargs)
        ctx, out, name = (kwargs.pop(key, None) for key in ("ctx", "out", "name"))
        kwargs = op.respelled(kwargs)
        annotations = notes.checked(op.name, kwargs.pop("attr", None))
        texts = {key: str(kwargs.pop(key)) for key in list(kwargs) if notes.is_annotation(key)}
        annotations |= notes.checked(op.name, texts)
        if op.variadic and not op.takes_any_keyword:
            args = (*args, *_by_keyword(op, len(args), kwargs))
        elif op.on_numbers and len(args) == 2 and all(map(dispatch.is_number, args)):
            return on_arrays(*args)
        for key in op.required_inputs:
            if key not in list(op.parameters)[: len(args)] and kwargs.get(key) is None:
                kwargs[key] = LEFT_OUT
        return trace.apply(op, *op.bind(args, kwargs), ctx, out, name, spelling, annotations)

    return function


def inferring_range(arange: Callable[..., Any]) -> Callable[..., Any]:
    """Return `sym.arange`, which with `infer_range` counts as far as its consumer needs."""
    signature = inspect.signature(arange)

    @functools.wraps(arange)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(signature.parameters, args)) | kwargs
        if not given.pop("infer_range", False) or given.pop("stop", None) is not None:
            return arange(*args, **kwargs)
        zeros, like = (
            function_on_symbols(OPERATORS[name], name.rpartition(".")[2])
            for name in ("zeros", "contrib.arange_like")
        )
        return like(zeros((0,), dtype=given.pop("dtype", None)), **given)

    return function


def _by_keyword(op: Operator, given: int, kwargs: dict[str, Any]) -> list[Any]:
    """Take out of `kwargs` what follows `given` of any number of inputs: `data`, or `arg0`..."""
    found = [kwargs.pop(key) for key in op.arrays if key in kwargs and not given]
    while f"arg{given + len(found)}" in kwargs:
        found.append(kwargs.pop(f"arg{given + len(found)}"))
    return found + [kwargs.pop(key) for key in ("weight", "crop_like") if key in kwargs]
