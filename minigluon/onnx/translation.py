"""From a typed operator graph to the bytes of an ONNX model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import extras
from minigluon.base import VERSION, MXNetError, computing_dtype
from minigluon.ir import Value
from minigluon.ir.numerics import convert
from minigluon.ndarray.dispatch import number_dtype
from minigluon.onnx import elementwise, layers, lookups, sequences, shapes, spatial  # noqa: F401
from minigluon.onnx.builder import Builder, Step, Tensor
from minigluon.onnx.forms import FORMS, Call, Form
from minigluon.ops.registry import Operator
from minigluon.symbol.graph import Node, Output, ordered
from minigluon.symbol.signatures import BATCH_NORMS, settings_of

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
    fallback = elementwise.from_definition if elementwise.is_elementwise(op) else None
    return FORMS.get(op.name, fallback)


def serialized(who: str, source: Source) -> bytes:
    """Return the checked model. Every operator that has no form is named in one error."""
    onnx = extras.require("onnx", "onnx", who)
    g, tensors, faults = Builder(), {}, {}
    for node in ordered(source.heads):
        types = [source.values[output].type for output in node.outputs]
        results = [
            Tensor(node.name, kind.dtype, (), source.arrays.get(node.name)) for kind in types
        ]
        if node.op is not None:
            try:
                results = _translated(g, node, tensors, source.values)
            except MXNetError as error:
                where = f", at {node.origin.file}:{node.origin.line}" if node.origin.file else ""
                line = f"{node.op.name} (the node {node.name!r}{where}): {error}"
                faults.setdefault((node.op.name, str(error)), line)
        for output, result, kind in zip(node.outputs, results, types, strict=True):
            tensors[output] = dataclasses.replace(result, traced=kind.shape)
    if faults:
        raise MXNetError(
            "\n  ".join([f"{who}: these operators have no ONNX form:", *faults.values()])
        )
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


def _translated(
    g: Builder, node: Node, tensors: Mapping[Output, Tensor], values: Mapping[Output, Value]
) -> list[Tensor]:
    assert node.op is not None
    if (form := form_of(node.op)) is None:
        raise MXNetError("it is not among mx.onnx.get_operator_support()")
    g.stem, settings = node.name, settings_of(node.op, node.attributes)
    if node.training and _depends_on_mode(node.op.name, settings):
        raise MXNetError("it runs in training mode")
    dtype = number_dtype([tensors[x].dtype for x in node.inputs.values()], node.attributes)
    arrays = {}
    for key, x in node.arguments.items():
        tensor = tensors[x] if isinstance(x, Output) else g.constant(convert(x, dtype))
        arrays[key] = g.cast(tensor, computing_dtype(tensor.dtype))
    types = [values[output].type for output in node.outputs]
    named = dict.fromkeys(node.op.arrays) | arrays | settings
    results = form(g, Call(**named, op=node.op, arrays=arrays, settings=settings, results=types))
    results = [results] if isinstance(results, Tensor) else results
    # Our results have at least one axis, where ONNX's may have none.
    results = [g.Reshape(x, [-1]) if t.shape == (1,) else x for x, t in zip(results, types)]
    return [g.cast(x, kind.dtype) for x, kind in zip(results, types, strict=True)]


def _depends_on_mode(name: str, settings: Mapping[str, Any]) -> bool:
    if name in BATCH_NORMS:
        return not settings["use_global_stats"]
    return settings.get("act_type") == "rrelu" or (name in ("Dropout", "RNN") and settings["p"] > 0)


def _model(onnx: Any, who: str, source: Source, steps: list[Step], outputs: list[Tensor]) -> Any:
    """Return the model, without the steps that no output needs."""
    make, code = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype
    needed, nodes = {x.name: x for x in outputs}, []
    for op, inputs, results, attributes in reversed(steps):
        if [needed.pop(x.name) for x in results if x.name in needed]:
            needed.update({x.name: x for x in inputs if x})
            names = [x.name if x else "" for x in inputs], [x.name for x in results]
            options = {key: code(x) if key == "to" else x for key, x in attributes.items()}
            nodes.append(make.make_node(op, *names, results[0].name, **options))
    constants = {name: x.constant for name, x in needed.items() if x.constant is not None}
    if missing := sorted(needed.keys() - constants.keys() - {x.name for x in source.inputs}):
        raise MXNetError(f"{who}: {missing!s:.300} are neither inputs nor among the parameters")
    if (size := sum(x.nbytes for x in constants.values())) > _MOST_BYTES:
        raise MXNetError(f"{who}: the parameters have {size} bytes, and one ONNX file holds 2 GiB")
    graph = make.make_graph(
        nodes[::-1],
        "main",
        [
            make.make_tensor_value_info(x.name, code(source.values[Output(x, 0)].dtype), sizes)
            for x, sizes in source.inputs.items()
        ],
        [make.make_tensor_value_info(x.name, code(x.dtype), [None] * x.ndim) for x in outputs],
        [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    return make.make_model(
        graph,
        opset_imports=[make.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="minigluon",
        producer_version=VERSION,
    )
