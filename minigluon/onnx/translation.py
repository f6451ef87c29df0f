"""From a typed operator graph to the bytes of an ONNX model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import VERSION, DType, MXNetError, computing_dtype
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.numerics import convert
from minigluon.core.tracing.expansion import Expansion
from minigluon.core.tracing.graph import Node, Output, ordered
from minigluon.core.tracing.graph import Subgraph as Body
from minigluon.onnx import (  # noqa: F401
    control,
    elementwise,
    layers,
    numpy_forms,
    sequences,
    spatial,
    transformer,
)
from minigluon.onnx.builder import Builder, Step, Subgraph, Tensor
from minigluon.onnx.forms import FORMS, Call, Form
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.ops.scalars import number_dtype
from minigluon.support import extras

OPSET, _IR_VERSION = 18, 8
_MOST_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.

Sizes = Sequence[int | str]  # A string names a free size.


class Source(NamedTuple):
    """What to export. Variables are either `inputs` or `arrays`."""

    heads: Sequence[Output]
    values: Mapping[Output, Value]
    inputs: Mapping[Node, Sizes]
    arrays: Mapping[str, np.ndarray]


def form_of(op: Operator) -> Form | None:
    """Return the operator's own form, or that of the classic one whose function it shares."""
    if op.name in FORMS:
        return FORMS[op.name]
    if op.namesake in FORMS and OPERATORS[op.namesake].function is op.function:
        return FORMS[op.namesake]
    return elementwise.from_definition if op.elementwise else None


def serialized(who: str, source: Source) -> bytes:
    """Return the checked model. Every operator that has no form is named in one error."""
    onnx = extras.require("onnx", "onnx", who)
    nodes, translator = ordered(source.heads), _Translator()
    g, tensors = translator.builder, {}
    for variable in (Output(node, 0) for node in nodes if node.op is None):
        shape, dtype = source.values[variable].type
        tensors[variable] = Tensor(variable.name, dtype, shape, source.arrays.get(variable.name))
    translator.add([node for node in nodes if node.op], tensors, source.values)
    if faults := translator.faults.values():
        raise MXNetError("\n  ".join([f"{who}: these operators have no ONNX form:", *faults]))
    taken = {node.name for node in source.inputs} | source.arrays.keys()
    outputs = []
    for number, head in enumerate(source.heads):
        name = f"output{number}" if len(source.heads) > 1 else "output"
        while name in taken:
            name += "_"
        outputs.append(dataclasses.replace(tensors[head], name=name))
        g.steps.append(Step("Identity", [tensors[head]], outputs[-1:], {}))
    model = _model(onnx, who, source, g.steps, outputs)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise MXNetError(f"{who}: ONNX does not allow this graph: {error}") from None
    return bytes(model.SerializeToString())


class _Translator:
    """Appends the forms of nodes to one builder, and notes the nodes that have none."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.faults: dict[tuple[str, str], str] = {}

    def add(
        self, nodes: Sequence[Node], tensors: dict[Output, Tensor], values: Mapping[Output, Value]
    ) -> None:
        for node in nodes:
            assert node.op is not None
            types = [values[output].type for output in node.outputs]
            try:
                results = self._results(node, tensors, types)
            except MXNetError as error:
                where = f", at {node.origin.file}:{node.origin.line}" if node.origin.file else ""
                line = f"{node.op.name} (the node {node.name!r}{where}): {error}"
                self.faults.setdefault((node.op.name, str(error)), line)
                results = [Tensor(node.name, kind.dtype) for kind in types]
            for output, result, kind in zip(node.outputs, results, types, strict=True):
                tensors[output] = dataclasses.replace(result, traced=kind.shape)

    def _inlined(self, body: Body, inputs: Sequence[Tensor]) -> list[Tensor]:
        expansion, tensors = Expansion(), dict(zip(body.inputs, inputs, strict=True))
        expansion.values.update(
            {at: ir.placeholder(x.traced, x.dtype) for at, x in tensors.items()}
        )
        for node in body.nodes:
            expansion.add(node)
        self.add(body.nodes, tensors, expansion.values)
        return [tensors[output] for output in body.outputs]

    def _results(
        self, node: Node, tensors: Mapping[Output, Tensor], types: list[ir.Type]
    ) -> list[Tensor]:
        g, op = self.builder, node.op
        assert op is not None
        if (form := form_of(op)) is None:
            raise MXNetError("it is not among mx.onnx.get_operator_support()")
        g.stem, settings = node.name, op.settings(node.attributes)
        if node.training and op.trains(settings):
            raise MXNetError("it runs in training mode")
        dtypes = [tensors[x].dtype for x in node.inputs.values()]
        numbers = {
            key: convert(x, number_dtype(op, x, dtypes, node.attributes))
            for key, x in node.arguments.items()
            if not isinstance(x, Output)
        }
        given = [
            tensors[x] if isinstance(x, Output) else g.constant(numbers[key])
            for key, x in node.arguments.items()
        ]
        arrays = {key: g.cast(x, computing_dtype(x.dtype)) for key, x in zip(node.arguments, given)}
        named: dict[str, Any] = dict.fromkeys(op.arrays) | arrays | settings
        named |= {"arrays": arrays, "given": given, "settings": settings, "results": types}
        made = form(g, Call(**named, op=op, numbers=numbers, inlined=self._inlined))
        results = []
        for x, kind in zip([made] if isinstance(made, Tensor) else made, types, strict=True):
            if kind.shape in ((), (1,)):  # Here and in ONNX, a lone number's axes may differ.
                x = g.Reshape(x, [-1] * len(kind.shape))
            results.append(g.cast(x, kind.dtype))
        return results


def _declared(onnx: Any, name: str, dtype: DType, sizes: Sequence[Any] | None) -> Any:
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_value_info(name, code, sizes)


def _nodes(
    onnx: Any, steps: list[Step], outputs: list[Tensor]
) -> tuple[list[Any], dict[str, Tensor]]:
    """Return the nodes that `outputs` need, and by name what those take from outside."""
    needed, nodes = {x.name: x for x in outputs}, []

    def attribute(value: Any) -> Any:
        if isinstance(value, np.dtype):
            return onnx.helper.np_dtype_to_tensor_dtype(value)
        if not isinstance(value, Subgraph):
            return value
        inner, outer = _nodes(onnx, value.steps, value.outputs)
        needed.update(
            {name: outer[name] for name in outer if name not in {x.name for x in value.inputs}}
        )
        ends = ([_declared(onnx, x.name, x.dtype, None) for x in side] for side in value[1:])
        return onnx.helper.make_graph(inner, value.outputs[0].name, *ends)

    for op, inputs, results, attributes in reversed(steps):
        if [needed.pop(x.name) for x in results if x.name in needed]:
            needed.update({x.name: x for x in inputs if x})
            names = [x.name if x else "" for x in inputs], [x.name for x in results]
            options = {key: attribute(value) for key, value in attributes.items()}
            nodes.append(onnx.helper.make_node(op, *names, results[0].name, **options))
    return nodes[::-1], needed


def _model(onnx: Any, who: str, source: Source, steps: list[Step], outputs: list[Tensor]) -> Any:
    make, (nodes, needed) = onnx.helper, _nodes(onnx, steps, outputs)
    constants = {name: x.constant for name, x in needed.items() if x.constant is not None}
    if missing := sorted(needed.keys() - constants.keys() - {x.name for x in source.inputs}):
        raise MXNetError(f"{who}: {missing!s:.300} are neither inputs nor among the parameters")
    if (size := sum(x.nbytes for x in constants.values())) > _MOST_BYTES:
        raise MXNetError(f"{who}: the parameters have {size} bytes, and one ONNX file holds 2 GiB")
    graph = make.make_graph(
        nodes,
        "main",
        [
            _declared(onnx, x.name, source.values[Output(x, 0)].dtype, sizes)
            for x, sizes in source.inputs.items()
        ],
        [_declared(onnx, x.name, x.dtype, [None] * x.ndim) for x in outputs],
        [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    return make.make_model(
        graph,
        opset_imports=[make.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="minigluon",
        producer_version=VERSION,
    )
