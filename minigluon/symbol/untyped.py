"""Building an operator graph with no shapes at all, from `sym.var` on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigluon.base import MXNetError, MXNetTypeError
from minigluon.compiler.ir import Origin
from minigluon.compiler.runtime.location import user_line
from minigluon.context import current_context
from minigluon.core import dispatch
from minigluon.core.dispatch import function_for
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing import signatures
from minigluon.core.tracing.graph import MOST_OUTPUTS, Node, Output
from minigluon.core.tracing.nesting import flatten
from minigluon.core.tracing.trace import Trace, tracing
from minigluon.ops.binary import ON_NUMBERS
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.support.arguments import choice
from minigluon.symbol.attribute import AttrScope
from minigluon.symbol.name import NameManager
from minigluon.symbol.symbol import Symbol

_LEFT_OUT = object()
_INITIALIZERS = {
    **{(name, "moving_mean"): '["zero", {}]' for name in signatures.BATCH_NORMS},
    **{(name, "moving_var"): '["one", {}]' for name in signatures.BATCH_NORMS},
    ("IdentityAttachKLSparseReg", "moving_avg"): '["zero", {}]',
    ("UpSampling", "weight"): '["bilinear", {}]',
    ("LeakyReLU", "gamma"): '["Constant", {"value": 0.25}]',
}


class UntypedTrace(Trace):
    """Records operator calls without expanding them. Its symbols outlive it, and can be mixed."""

    typed = False

    def __init__(self) -> None:
        super().__init__([], current_context())

    def symbol_for(self, array: Array, name: str | None = None) -> Symbol:
        if not isinstance(array, Symbol) or array._trace is not None:
            raise MXNetError(
                f"a graph that is built from sym.var takes only such symbols, got {array._peek()}. "
                "Make it a sym.var or, in a block, a parameter (see params.get_constant)."
            )
        return array

    def _name_for(
        self, op: Operator, operands: dict[str, Any], name: Any, spelling: str | None = None
    ) -> str:
        if (self.blocks and self.blocks[-1][1]) or not isinstance(name, str | None):
            return super()._name_for(op, operands, name, spelling)
        return NameManager.current.get(name, signatures.name_stem(op, operands, spelling))

    def apply(
        self,
        op: Operator,
        arguments: dict[str, Any],
        attributes: dict[str, Any],
        ctx: Any,
        out: Any,
        name: str | None,
        spelling: str | None = None,
        annotations: dict[str, str] | None = None,
    ) -> Any:
        """Record one call. Each array that it needs and lacks becomes a new variable."""
        if ctx is not None:
            dispatch.common_context(op.name, {}, ctx)  # The device is chosen when the graph runs.
        count = signatures.output_count(op, attributes, len(arguments))
        if not 1 <= count <= MOST_OUTPUTS:
            raise MXNetError(f"{op.name}: must have from 1 to 2**20 outputs, got {count}")
        given = {k: self._operand(op, k, x) for k, x in arguments.items() if x is not _LEFT_OUT}
        node = Node(self._name_for(op, given, name, spelling), op, given, attributes)
        node.origin = Origin(op.name, self._path(), *user_line())
        node.annotations = _scope_notes() | (annotations or {})
        self.nodes.append(node)
        if op.name == "Custom":
            keys = signatures.needed_inputs(op, attributes)
            node.arguments = {
                key: given.get(key, Output(variable_for(node, key), 0)) for key in keys
            }
        elif not op.variadic:
            for key in signatures.needed_inputs(op, attributes):
                given.setdefault(key, Output(variable_for(node, key), 0))
            node.arguments = {key: given[key] for key in op.arrays if key in given}
        elif attributes.get("sample_type") == "bilinear" and len(given) == 1:
            node.arguments = given | {"data[1]": Output(variable_for(node, "weight"), 0)}
        symbols = [Symbol(Output(node, position)) for position in range(count)]
        if out is not None:
            return self._into(op, symbols, out)
        return symbols[0] if count == 1 else symbols if self.blocks else Group(symbols)

    def _operand(self, op: Operator, key: str, argument: Any) -> Any:
        try:
            if isinstance(argument, Array):
                return self.symbol_for(argument)._output
        except MXNetError as error:
            raise MXNetError(f"{op.name}: {key}: {error}") from None
        if float not in op.arrays.get(key, ()):
            raise MXNetError(f"{op.name}: {key} must be a Symbol, got {type(argument).__name__}")
        dispatch.check_number(op, key, argument)
        return argument

    def _into(self, op: Operator, symbols: list[Symbol], out: Any) -> Any:
        if len(symbols) > 1 or not isinstance(out, Symbol):
            raise MXNetError(f"{op.name}: out must be one Symbol, for an operator with one output")
        if self.symbol_for(out)._output.node.op is None:
            return symbols[0]  # After `x += 1`, the variable is still needed to name the input.
        out._output = symbols[0]._output
        return out


def _scope_notes() -> dict[str, str]:
    return notes.checked("AttrScope", AttrScope.current.get(None))


def variable_for(node: Node, key: str) -> Node:
    """Return a new variable for the argument `key` of `node`, named after both."""
    assert node.op is not None
    variable = Node(f"{node.name}_{key}", annotations=dict(node.annotations))
    if (node.op.name, key) in _INITIALIZERS:
        variable.annotations["__init__"] = _INITIALIZERS[node.op.name, key]
    return variable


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
    annotations = _scope_notes() | notes.checked("var", attr) | notes.checked("var", texts)
    return Symbol(Output(Node(name, annotations=annotations), 0))


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """Return one symbol that has all the outputs of `symbols`."""
    members = list(symbols) if isinstance(symbols, Iterable) else []
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise MXNetTypeError(f"Group: symbols must be a list of Symbols, got {symbols!r:.200}")
    if any(member._trace is not members[0]._trace for member in members):
        raise MXNetError("Group: cannot mix symbols of a hybridized block with others")
    return Symbol([head for member in members for head in member._heads], members[0]._trace)


def in_untyped_trace() -> bool:
    """Tell whether this thread is building a graph from `sym.var`."""
    return modes.trace is not None and not modes.trace.typed


def holds_untyped(nest: Any) -> bool:
    """Tell whether there is a symbol without a shape in nested lists, tuples and dicts."""
    arrays: list[Array] = []
    flatten(nest, arrays)
    return any(isinstance(array, Symbol) and array._trace is None for array in arrays)


def function_on_symbols(op: Operator, spelling: str) -> Callable[..., Any]:
    """Return `op` as `sym` offers it."""
    on_arrays = function_for(op, spelling)

    @functools.wraps(on_arrays)
    def function(*args: Any, **kwargs: Any) -> Any:
        trace = modes.trace or UntypedTrace()
        if trace.typed:
            return on_arrays(*args, **kwargs)
        ctx, out, name = (kwargs.pop(key, None) for key in ("ctx", "out", "name"))
        kwargs = op.respelled(kwargs)
        annotations = notes.checked(op.name, kwargs.pop("attr", None))
        texts = {key: str(kwargs.pop(key)) for key in list(kwargs) if notes.is_annotation(key)}
        annotations |= notes.checked(op.name, texts)
        if op.variadic and op.name != "Custom":
            args = (*args, *_by_keyword(op, len(args), kwargs))
        elif op.name in ON_NUMBERS and len(args) == 2 and all(map(dispatch.is_number, args)):
            return on_arrays(*args)
        for key in signatures.required_inputs(op):
            if key not in list(op.parameters)[: len(args)] and kwargs.get(key) is None:
                kwargs[key] = _LEFT_OUT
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


def composing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, made to build a graph when it is called outside any trace."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if modes.trace is not None:
            return function(*args, **kwargs)
        with tracing(UntypedTrace()):
            return function(*args, **kwargs)

    return wrapper


def _with_notes(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method take `attr`, as the functions of `sym` do."""

    @functools.wraps(method)
    def wrapper(self: Symbol, *args: Any, **kwargs: Any) -> Any:
        if "attr" not in kwargs or self._trace is not None:
            return method(self, *args, **kwargs)
        with AttrScope(**notes.checked(method.__name__, kwargs.pop("attr"))):
            return method(self, *args, **kwargs)

    return wrapper


# Wrapping the methods here keeps any test for symbols out of the arrays' own call path.
for _name, _method in vars(Array).items():
    if inspect.isfunction(_method) and _name != "_peek":
        setattr(Symbol, _name, composing(_with_notes(getattr(Symbol, _name))))
