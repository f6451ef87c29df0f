"""`SymbolBlock`: a block that runs a graph, from a file or from `sym.var`."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from minigluon import symbol as sym
from minigluon.base import FLOATS, DType, MXNetError, Shape, as_dtype, computing_dtype, float32
from minigluon.core import dialects, dispatch
from minigluon.core.methods import Array
from minigluon.core.tracing.active import in_untyped_trace
from minigluon.core.tracing.annotations import declared_shape
from minigluon.core.tracing.graph import Node, Output, auxiliary_names, is_open_filler, ordered
from minigluon.core.tracing.nesting import flatten, unflatten
from minigluon.core.tracing.replay import replay
from minigluon.core.tracing.tracer import heads_of, is_untyped
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Contexts, Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol

__all__ = ["SymbolBlock"]

FIXED_SHAPE = "__fixed_shape__"  # On an input whose declared sizes the exported code needed.

# A file may name only the initializers that do nothing but fill in numbers.
_PLAIN_INITIALIZER = re.compile(
    r'(\[\s*")?(zeros?|ones?|constant|uniform|normal|xavier|msraprelu|orthogonal|bilinear|lstmbias)'
    r'("|$)',
    re.IGNORECASE,
)


def has_shape(shape: Sequence[object], declared: Shape) -> bool:
    """Tell whether `shape` is as declared, where 0 stands for any size."""
    return len(shape) == len(declared) and all(m in (0, n) for n, m in zip(shape, declared))


class SymbolBlock(HybridBlock):
    """Computes the symbols `outputs` from the variables `inputs`. Either may be a nested list.

    Every other variable becomes a parameter of the same name, or is the one of that name in
    `params`. The block starts out hybridized.

    >>> from minigluon import gluon, nd
    >>> net = gluon.nn.Dense(4, activation="relu", prefix="layer_")
    >>> net.initialize()
    >>> data = sym.var("data")
    >>> before_relu = net(data).get_internals()["layer_fwd_output"]
    >>> SymbolBlock(before_relu, data, net.collect_params())(nd.ones((2, 3))).shape
    (2, 4)
    """

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params, self._active = "", ParameterDict("", params), True
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        results: list[Symbol] = []
        self._nesting = flatten(_ungrouped("outputs", outputs), results)
        self._graph = sym.Group(results)
        variables: list[Symbol] = []
        flatten(_ungrouped("inputs", inputs), variables)
        self._input_names = [variable._output.node.name for variable in variables]
        has_repeats = len(set(self._input_names)) < len(variables)
        if has_repeats or any(x._output.node.op for x in variables):
            refuse(self, "inputs", "variables from sym.var, with distinct names", inputs)
        self._check_input_names()
        self._add_parameters()

    @staticmethod
    def imports(
        symbol_file: Path,
        input_names: str | Sequence[str],
        param_file: Path | None = None,
        ctx: Contexts | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """Return the block that `export`, or MXNet, wrote to a pair of files.

        The parameters take the dtypes that they were saved in. Without `param_file` they wait for
        `initialize`. The last three options are those of `load_parameters`.
        """
        names = [input_names] if isinstance(input_names, str) else input_names
        if not isinstance(names, list | tuple) or not all(isinstance(x, str) for x in names):
            refuse("SymbolBlock.imports", "input_names", "a name or a list of them", input_names)
        block = SymbolBlock(sym.load(symbol_file), [sym.var(name) for name in names])
        if param_file is not None:
            block.params.load(
                param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved"
            )
            for parameter in block.params.values():
                if parameter.dtype not in FLOATS:
                    parameter.grad_req = "null"
        return block

    def __repr__(self) -> str:
        counts = f"{len(self._input_names)} -> {len(heads_of(self._graph))}"
        return f"{type(self).__name__}(\n{self._graph!r} : {counts}\n)"

    def _nodes(self) -> list[Node]:
        return ordered(heads_of(self._graph))

    # Parameters

    def _check_input_names(self) -> None:
        known = self._graph.list_inputs()
        if unused := [name for name in self._input_names if name not in known]:
            message = f"SymbolBlock: the graph has no input {unused[0]!r}; it has {known!s:.300}"
            if known and len(unused) == len(self._input_names):
                raise MXNetError(message)
            warnings.warn(message, stacklevel=3)

    def _add_parameters(self) -> None:
        from minigluon.core.tracing.inference.dtypes import infer_dtypes

        nodes = self._nodes()
        dtypes = infer_dtypes(nodes, {})
        trained = set(_trainable_names(nodes, heads_of(self._graph))) - auxiliary_names(nodes)
        for node in nodes:
            if node.op is None and node.name not in self._input_names:
                dtype = dtypes.get(Output(node, 0), float32)
                parameter = self.params._find(node.name)
                parameter = parameter or _parameter_for(node, dtype, node.name in trained)
                self.params.update({node.name: parameter})
        # As in MXNet, `save_parameters` keys them by name, less what all the names start with.
        start = os.path.commonprefix(list(self.params))  # noqa: RUF071 (names, not paths)
        self._reg_params = {name[len(start) :]: x for name, x in self.params.items()}
        for parameter in self._reg_params.values():
            parameter._holders += 1

    def cast(self, dtype: Any) -> None:
        """Convert the floating parameters. BatchNorm's take float32 in place of 16 bits."""
        dtype = as_dtype(dtype)
        inputs = [(node.role(key), x) for node in self._nodes() for key, x in node.inputs.items()]
        wide = {x.node.name for role, x in inputs if role.is_wide}
        for name, parameter in self.params.items():
            if parameter.dtype in FLOATS:
                parameter.cast(computing_dtype(dtype) if name in wide else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameters to `ctx`."""
        self.collect_params().reset_ctx(ctx)

    # Running

    @dialects.for_either_kind
    def forward(self, *args: Any) -> Any:
        """Call the graph's operators in order: on arrays, or into the trace that is open."""
        arrays: list[Any] = []
        flatten(args, arrays)
        if len(arrays) != len(self._input_names):
            got = ", ".join(type(argument).__name__ for argument in args)
            raise MXNetError(
                f"{self.name}: takes an array for each of {self._input_names}, got ({got})"
            )
        bound, nodes = dict(zip(self._input_names, arrays)), self._nodes()
        ctx = dispatch.common_context(self.name, {name: x.ctx for name, x in bound.items()})
        sizes = {} if in_untyped_trace() else self._settle_shapes(nodes, bound)
        bound |= {name: parameter.data(ctx) for name, parameter in self.params.items()}
        inputs = {Output(node, 0): bound[node.name] for node in nodes if node.op is None}
        with ctx:
            values = replay(nodes, inputs, sizes)
        return unflatten(self._nesting, (values[head] for head in heads_of(self._graph)))

    def _settle_shapes(self, nodes: list[Node], inputs: dict[str, Array]) -> dict[Node, Shape]:
        """Finish the deferred parameters, and return the shapes of `zeros` with open sizes."""
        from minigluon.core.tracing.open_sizes import shapes_in_a_trace

        fixed = [node for node in nodes if FIXED_SHAPE in node.annotations and node.name in inputs]
        for node in fixed:
            if not has_shape(inputs[node.name].shape, declared_shape(node)):
                raise MXNetError(
                    f"{self.name}: {node.name} must have shape {declared_shape(node)}, got "
                    f"{inputs[node.name].shape}. The exported code read that shape."
                )
        fillers = [node for node in nodes if is_open_filler(node)]
        waiting = {name: x for name, x in self.params.items() if x._deferred_init}
        if not fillers and not waiting:
            return {}
        known: dict[str, Any] = {**self.params, **inputs}
        shapes = shapes_in_a_trace(
            nodes,
            {name: tuple(max(n, 0) for n in x.shape or ()) for name, x in known.items()},
            {name: as_dtype(x.dtype) for name, x in known.items()},
        )
        for node in nodes:
            if node in fillers or (node.op is None and node.name in waiting):
                shape = shapes.get(Output(node, 0), ())
                if not shape or not all(shape):
                    raise MXNetError(
                        f"{self.name}: the inputs do not settle the shape of {node.name}"
                    )
                if node.op is None:
                    waiting[node.name].shape = shape
        return {node: shapes[Output(node, 0)] for node in fillers}


def _ungrouped(argument: str, nest: Any) -> Any:
    """Return `nest` with a list in place of each symbol that has several outputs."""
    if isinstance(nest, list | tuple) and nest:
        return [_ungrouped(argument, item) for item in nest]
    if not is_untyped(nest):
        refuse("SymbolBlock", argument, "symbols that are built from sym.var, or loaded", nest)
    symbols = [Symbol(head) for head in heads_of(nest)]
    return symbols if len(symbols) > 1 else symbols[0]


def _trainable_names(nodes: list[Node], heads: list[Output]) -> Iterator[str]:
    """Yield the variables that are used, other than as the gamma that BatchNorm ignores."""
    yield from (head.node.name for head in heads)
    for node in nodes:
        fixed = node.op and node.op.settings(node.attributes).get("fix_gamma")
        yield from (x.node.name for key, x in node.inputs.items() if not (fixed and key == "gamma"))


def _parameter_for(variable: Node, dtype: DType, trained: bool) -> Parameter:
    notes = variable.annotations
    try:
        lr_mult, wd_mult = (float(notes.get(key, 1)) for key in ("__lr_mult__", "__wd_mult__"))
    except ValueError:
        raise MXNetError(
            f"SymbolBlock: {variable.name}'s lr_mult and wd_mult must be numbers"
        ) from None
    init = notes.get("__init__", "")
    return Parameter(
        variable.name,
        shape=declared_shape(variable) or None,
        dtype=dtype,
        lr_mult=lr_mult,
        wd_mult=wd_mult,
        init=init if _PLAIN_INITIALIZER.match(init) else None,
        allow_deferred_init=True,
        differentiable=trained and dtype in FLOATS and notes.get("__grad_req__") != "null",
    )
