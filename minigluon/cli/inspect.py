"""`minigluon inspect`: what a file of arrays, a symbol file or an ONNX model holds."""

from __future__ import annotations

import argparse
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetError, as_dtype
from minigluon.core.tracing.graph import ordered
from minigluon.core.tracing.tracer import heads_of
from minigluon.ndarray.files import opened
from minigluon.support import extras
from minigluon.util import np_shape


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="minigluon inspect",
        description="List the arrays of a .params or .safetensors file, or the inputs, outputs and "
        "operators of a .json or .onnx graph. Nothing in the file is run.",
    )
    parser.add_argument("file", metavar="FILE")
    path = parser.parse_args(arguments).file
    describe = {"json": _symbol, "onnx": _onnx}.get(path.lower().rpartition(".")[2], _arrays)
    # A name in a file must not steer the terminal.
    lines = [line if line.isprintable() else ascii(line)[1:-1] for line in describe(path)]
    print("\n".join(lines))
    return 0


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()


def _operators(names: Iterable[str]) -> Iterator[str]:
    counts = Counter(names)
    yield f"Operators: {counts.total()}"
    yield from _table([(name, str(count)) for name, count in counts.most_common()])


def _arrays(path: str) -> Iterator[str]:
    with np_shape():  # So that a scalar keeps its shape.
        loaded = nd.load(path)
    arrays = loaded if isinstance(loaded, dict) else {f"[{i}]": x for i, x in enumerate(loaded)}
    yield f"Arrays: {len(arrays)}, with {sum(x.size for x in arrays.values()):,} elements"
    yield from _table(
        [
            (name, as_dtype(x.dtype).name, str(x.shape), x.stype.replace("default", ""))
            for name, x in arrays.items()
        ]
    )


def _symbol(path: str) -> Iterator[str]:
    graph = sym.load(path)
    lists = {
        "Inputs and parameters": graph.list_arguments(),
        "Auxiliary states": graph.list_auxiliary_states(),
        "Outputs": graph.list_outputs(),
    }
    for title, names in lists.items():
        yield f"{title}: {len(names)}"
        yield from _table([[name] for name in names])
    yield from _operators(node.op.name for node in ordered(heads_of(graph)) if node.op)


def _onnx(path: str) -> Iterator[str]:
    onnx = extras.require("onnx", "onnx", "inspect")
    from google.protobuf.message import DecodeError

    def described(value: Any) -> list[str]:
        kind = value.type.tensor_type
        sizes = (str(n.dim_value or n.dim_param or "?") for n in kind.shape.dim)
        dtype = onnx.TensorProto.DataType.Name(kind.elem_type).lower()
        return [str(value.name), dtype, f"({', '.join(sizes)})"]

    try:
        with opened("load", path) as stream:
            graph = onnx.load_model_from_string(stream.read()).graph
        lists = {
            "Inputs": [*map(described, graph.input)],
            "Outputs": [*map(described, graph.output)],
        }
    except (DecodeError, ValueError) as error:
        raise MXNetError(f"{path} is no ONNX model, or is damaged: {error}") from None
    if not graph.output:
        raise MXNetError(f"{path} is no ONNX model, or is damaged: it has no outputs")
    for title, rows in lists.items():
        yield f"{title}: {len(rows)}"
        yield from _table(rows)
    elements = sum(math.prod(x.dims) for x in graph.initializer)
    yield f"Constants: {len(graph.initializer)}, with {elements:,} elements"
    yield from _operators(str(node.op_type) for node in graph.node)
