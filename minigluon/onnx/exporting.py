"""Exporting a hybridized block, or a graph with its parameters, to an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon import symbol
from minigluon.base import MXNetError, as_dtype, float32
from minigluon.compiler.ir import Type
from minigluon.core.tracing.annotations import declared_shape
from minigluon.core.tracing.expansion import Expansion
from minigluon.core.tracing.graph import Node, Output, copied, ordered
from minigluon.core.tracing.inference.dtypes import infer_dtypes
from minigluon.core.tracing.inference.shapes import infer_shapes
from minigluon.core.tracing.tracer import heads_of
from minigluon.gluon import HybridBlock, SymbolBlock
from minigluon.gluon.export import name_variables, trace_of
from minigluon.gluon.loading import read_named_arrays, without_roles
from minigluon.gluon.symbol_block import FIXED_SHAPE, has_shape
from minigluon.ndarray.files import Path, opened
from minigluon.onnx.translation import OPSET, Sizes, Source, form_of, serialized
from minigluon.ops import precision
from minigluon.ops.registry import OPERATORS
from minigluon.support import extras
from minigluon.support.arguments import integer, refuse

FreeAxes = Mapping[str, Sequence[int] | Mapping[int, str]]


def export(block: HybridBlock, path: Path, free_axes: FreeAxes | None = None) -> None:
    """Write the block's last hybridized call, in prediction mode, to the ONNX file `path`.

    The inputs are `data`, or `data0`, `data1`..., and a `SymbolBlock`'s keep their names. All their
    sizes are free, or only `free_axes`: `{"data": [0]}` or, with a name, `{"data": {0: "batch"}}`.
    """
    who = "onnx.export"
    if not isinstance(block, HybridBlock):
        refuse(who, "block", "a HybridBlock", type(block))
    with precision.following(None):
        trace = trace_of(block)
    nodes = [argument._output.node for argument in trace.arguments]
    types = [trace.expansion.values[Output(node, 0)].type for node in nodes]
    if isinstance(block, SymbolBlock) and type(block).forward is SymbolBlock.forward:
        arrays = {name: x._reduce().asnumpy() for name, x in block.params.items()}
        inputs = dict(zip(block._input_names, types))
        write_graph(who, block._graph, arrays, inputs, path, free_axes)
        return
    arrays = {name: x.asnumpy() for name, x in name_variables(block, trace).items()}
    sizes = _sizes(who, dict(zip(nodes, types)), free_axes)
    _write(who, Source(trace.outputs, trace.expansion.values, sizes, arrays), path)


def write_graph(
    who: str,
    graph: symbol.Symbol,
    arrays: Mapping[str, np.ndarray],
    inputs: Mapping[str, Type],
    path: Path,
    free_axes: FreeAxes | None,
) -> None:
    """Export a graph without shapes, given its parameters and an example type for each input."""
    twins = copied(ordered(heads_of(graph)), {})
    heads = [twins[head] for head in heads_of(graph)]
    nodes = ordered(heads)
    variables = {node.name: node for node in nodes if node.op is None}
    wanted = input_names(graph, arrays)
    if not set(wanted) <= inputs.keys() <= variables.keys():
        raise MXNetError(f"{who}: the graph has the inputs {wanted!s:.300}, got {list(inputs)}")
    types = {name: Type(x.shape or (1,), x.dtype) for name, x in arrays.items()} | dict(inputs)
    if variables.keys() - types.keys():  # Labels.
        dtypes = {name: kind.dtype for name, kind in types.items()}
        shapes = infer_shapes(nodes, {name: kind.shape for name, kind in types.items()}, dtypes)
        for name in variables.keys() - types.keys():
            types[name] = Type(shapes.get(Output(variables[name], 0)) or (1,), float32)
    expansion = Expansion()
    for node in nodes:
        node.training, node.policy = False, None
        if node.op is None:
            expansion.add_input(node, types[node.name])
        else:
            expansion.add(node)
    sizes = _sizes(who, {variables[name]: kind for name, kind in inputs.items()}, free_axes)
    arrays = {name: np.atleast_1d(x) for name, x in arrays.items() if name not in inputs}
    _write(who, Source(heads, expansion.values, sizes, arrays), path)


def input_names(graph: symbol.Symbol, arrays: Mapping[str, Any]) -> list[str]:
    """Return the variables that are not among `arrays`, less the labels of a loss's last layer."""
    nodes = ordered(heads_of(graph))
    used = {head.node for head in heads_of(graph)}
    for node in nodes:
        used.update(x.node for key, x in node.inputs.items() if node.role(key).predicts)
    names = (node.name for node in nodes if node.op is None and node in used)
    return [name for name in dict.fromkeys(names) if name not in arrays]


def declared_dtypes(graph: symbol.Symbol, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the dtypes that the file states for its variables, or that its parameters imply."""
    nodes = ordered(heads_of(graph))
    dtypes = infer_dtypes(nodes, {name: x.dtype for name, x in arrays.items()})
    return {node.name: dtypes.get(Output(node, 0), float32) for node in nodes if node.op is None}


def read_parameters(who: str, params: Any) -> dict[str, np.ndarray]:
    """Return by name the arrays of a file, a dict, or a list of dicts such as [args, aux]."""
    if isinstance(params, str | os.PathLike):
        params = read_named_arrays(params)
    parts = params if isinstance(params, list | tuple) else [params]
    return {name: x.asnumpy() for part in parts for name, x in without_roles(who, part).items()}


def _sizes(who: str, types: Mapping[Node, Type], free_axes: FreeAxes | None) -> dict[Node, Sizes]:
    names = [node.name for node in types]
    if free_axes is not None and not (isinstance(free_axes, Mapping) and {*free_axes} <= {*names}):
        refuse(who, "free_axes", f"a dict with keys among {names}", free_axes)
    sizes: dict[Node, Sizes] = {}
    for node, (shape, _) in types.items():
        fixed = FIXED_SHAPE in node.annotations
        declared = declared_shape(node) if fixed else (0,) * len(shape)
        every = [axis for axis, size in enumerate(declared) if not size]
        axes = every if free_axes is None else free_axes.get(node.name, ())
        if not isinstance(axes, Sequence | Mapping):
            refuse(who, f"free_axes[{node.name!r}]", "a list of axes, or a dict of names", axes)
        labels: list[int | str] = list(shape)
        for axis in axes:
            if (
                not -len(shape)
                <= integer(who, "each free axis", axis, low=-len(shape))
                < len(shape)
            ):
                raise MXNetError(f"{who}: {node.name}, of shape {shape}, has no axis {axis}")
            numbered = f"{node.name}_{axis % len(shape)}"
            labels[axis] = str(axes[axis]) if isinstance(axes, Mapping) else numbered
        if not has_shape(labels, declared):
            raise MXNetError(
                f"{who}: {node.name} can only have the shape {declared}, where 0 is any size, "
                "since the block's code needs the others."
            )
        sizes[node] = labels
    return sizes


def _write(who: str, source: Source, path: Path) -> None:
    data = serialized(who, source)
    with opened(who, path, write=True) as stream:
        stream.write(data)


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = np.float32,
    onnx_file_path: Path = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> Path:
    """Export a symbol or its file, with its parameters or their file. Return `onnx_file_path`.

    `in_shapes` and `in_types` (formerly `input_shape` and `input_type`) describe the inputs in the
    graph's order. The sizes that are None in `dynamic_input_shapes` are free.
    `run_shape_inference` also stores the types of intermediate values.
    """
    who = "onnx.export_model"
    graph = sym if isinstance(sym, symbol.Symbol) else symbol.load(sym)
    arrays = read_parameters(who, params)
    names = input_names(graph, arrays)
    dtypes = in_types if input_type is None else input_type
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(names)
    if len(dtypes) != len(names):
        refuse(who, "in_types", f"one dtype, or one for each of {names!s:.300}", dtypes)
    shapes = _shapes(who, "in_shapes", in_shapes if input_shape is None else input_shape, names)
    inputs = {
        name: Type(tuple(integer(who, "each size", n, low=1) for n in shape), as_dtype(dtype))
        for name, shape, dtype in zip(names, shapes, dtypes)
    }
    free = {}
    if dynamic or dynamic_input_shapes is not None:
        patterns = _shapes(who, "dynamic_input_shapes", dynamic_input_shapes, names)
        for name, shape, pattern in zip(names, shapes, patterns):
            if len(pattern) != len(shape) or any(
                n not in (None, m) for n, m in zip(pattern, shape)
            ):
                refuse(who, f"the dynamic shape of {name}", f"{shape} with some None", pattern)
            free[name] = [axis for axis, n in enumerate(pattern) if n is None]
    write_graph(who, graph, arrays, inputs, onnx_file_path, free)
    if run_shape_inference:
        onnx = extras.require("onnx", "onnx", who)
        with opened(who, onnx_file_path) as stream:
            model = onnx.shape_inference.infer_shapes(stream.read())
        with opened(who, onnx_file_path, write=True) as stream:
            stream.write(model.SerializeToString())
    if verbose:
        print(f"Wrote {os.fspath(onnx_file_path)}, with the inputs {names}")
    return onnx_file_path


def _shapes(who: str, argument: str, given: Any, names: list[str]) -> list[Any]:
    nested = isinstance(given, list | tuple) and all(isinstance(x, list | tuple) for x in given)
    if not nested or len(given) != len(names):
        refuse(who, argument, f"a list with a shape for each of {names!s:.300}", given)
    return list(given)


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """Return the classic operators that can be exported, some with limits on their options."""
    if opset_version not in (None, OPSET):
        refuse("onnx.get_operator_support", "opset_version", f"None or {OPSET}", opset_version)
    lacking = ("erfinv", "gamma", "gammaln")
    names = (name for name, op in OPERATORS.complete().items() if form_of(op))
    return sorted(name for name in names if name not in lacking and not name.startswith("np."))
