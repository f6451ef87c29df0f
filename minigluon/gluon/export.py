"""Writing a hybridized block as MXNet's pair of files: a graph, and its parameters."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import HALVES, MXNetError, float32
from minigluon.core.tracing.free_exports import with_free_sizes
from minigluon.core.tracing.graph import Node, Output, auxiliary_names, ordered
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import heads_of
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.symbol_block import FIXED_SHAPE, SymbolBlock
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path, opened
from minigluon.ops import precision
from minigluon.support import atomic
from minigluon.support.arguments import integer, refuse
from minigluon.symbol.files.writing import to_json


def export(block: HybridBlock, path: Path, epoch: int, remove_amp_cast: bool) -> None:
    """See `HybridBlock.export`. If the graph is refused, no file is touched."""
    if not isinstance(path, str | os.PathLike):
        refuse("export", "path", "the start of two file names", path)
    arrays_file = f"{os.fspath(path)}-{integer('export', 'epoch', epoch, low=0):04d}.params"
    # Parameters that are stored in 16 bits meet float32 data only through the casts.
    if any(parameter.dtype in HALVES for parameter in block.collect_params().values()):
        remove_amp_cast = False
    if isinstance(block, SymbolBlock) and type(block).forward is SymbolBlock.forward:
        heads, values = heads_of(block._graph), None
        arrays = {name: parameter._reduce() for name, parameter in block.params.items()}
    else:
        with precision.following(None if remove_amp_cast else precision.current.policy):
            trace = trace_of(block)
        heads, values = trace.outputs, trace.expansion.values
        arrays = name_variables(block, trace)
    text = to_json(heads, values, remove_amp_cast)
    with atomic.together():
        nd.save(arrays_file, _with_roles(arrays, heads))
        with opened("export", f"{os.fspath(path)}-symbol.json", write=True) as stream:
            stream.write(text.encode())


def trace_of(block: HybridBlock) -> Trace:
    """Trace the block's last call again, in prediction mode."""
    with autograd.pause(train_mode=False):
        trace = block._traces.trace_latest(block._traced)
    if trace is None:
        raise MXNetError(
            f"export: {block.name} has no graph yet. Call hybridize(), then call this block itself "
            "on an input once."
        )
    if not trace.outputs:
        raise MXNetError(f"export: {block.name} returns no array")
    if written := trace.overwritten():
        raise MXNetError(
            f"export: {block.name} assigns to {written[0].name}, which has no form in a file"
        )
    if trace.has_drawn:
        raise MXNetError(
            f"export: {block.name} draws from Python's or NumPy's random generator, and a file "
            "would hold just one draw. Use the operators of F.random."
        )
    if not set(trace.replaced).isdisjoint(ordered(trace.outputs)):
        raise MXNetError(
            f"export: {block.name} keeps an array from one call for the next, which has no form in "
            "a file. Take it as an argument, and return the new one."
        )
    if trace.reads_sizes:
        types = [trace.expansion.values[Output(node, 0)].type for node in trace.argument_nodes]
        trace_with = functools.partial(block._traces.trace_latest, block._traced)
        with autograd.pause(train_mode=False):
            return with_free_sizes(types, trace_with) or trace
    return trace


def name_variables(block: HybridBlock, trace: Trace) -> dict[str, NDArray]:
    """Name and describe the trace's inputs. Return the arrays that it captured, by those names."""
    parameters = block.collect_params()
    taken = {*parameters, *_name_arguments(block, trace)}
    owners = {id(x): parameter for parameter in parameters.values() for x in parameter._copies()}
    numbered = (f"{block.prefix}constant{number}" for number in itertools.count())
    free_names = (name for name in numbered if name not in taken)
    arrays = {}
    for node in ordered(trace.outputs):
        if (array := trace.captured_by_node.get(node)) is None:
            continue
        if id(array) in owners:
            variable, array = owners[id(array)].var(), owners[id(array)]._reduce()
        else:
            frozen = {"__grad_req__": "null"}
            variable = sym.var(next(free_names), frozen, array.shape, dtype=array.dtype)
        _describe(node, variable)
        arrays[node.name] = array
    return arrays


def _name_arguments(block: HybridBlock, trace: Trace) -> list[str]:
    nodes = trace.argument_nodes
    shapes = []
    for number, node in enumerate(nodes):
        shape, dtype = trace.expansion.values[Output(node, 0)].type
        shape = tuple(0 if (number, axis) in trace.free_axes else n for axis, n in enumerate(shape))
        shapes.append(shape)
        is_fixed = trace.reads_sizes and not all(
            (number, i) in trace.free_axes for i in range(len(shape))
        )
        variable = sym.var(
            f"data{number}" if len(nodes) > 1 else "data",
            {FIXED_SHAPE: "True"} if is_fixed else None,
            shape if is_fixed else None,
            dtype=None if dtype == float32 else dtype,
        )
        _describe(node, variable)
    names = [node.name for node in nodes]
    if clashes := [name for name in names if name in block.collect_params()]:
        raise MXNetError(
            f"export: a parameter has the name of the input {clashes[0]!r}. Rename it."
        )
    if any(FIXED_SHAPE in node.annotations for node in nodes):
        warnings.warn(
            f"export: the code of {block.name} reads a shape, so the file holds only for inputs of "
            f"shape {', '.join(map(str, shapes))}, where 0 is any size. An axis stays fixed if the "
            "code needs its value or compares it, or if its size was 1 in the last call.",
            stacklevel=5,
        )
    return names


def _describe(node: Node, variable: sym.Symbol) -> None:
    node.name, node.annotations = variable._output.node.name, variable._output.node.annotations


def _with_roles(arrays: Mapping[str, NDArray], heads: Sequence[Output]) -> dict[str, NDArray]:
    states = auxiliary_names(ordered(heads))
    return {f"{'aux' if name in states else 'arg'}:{name}": arrays[name] for name in arrays}
