"""Writing a graph and its inputs as a script that compares its kernels with the reference."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigluon.base import VERSION
from minigluon.compiler.backend.context import Context
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.loop import Loop
from minigluon.compiler.ir.value import Results
from minigluon.support.atomic import replacing, together
from minigluon.support.config import settings

# Whatever users chose, such as a block's name, goes in through `repr` alone.
_SCRIPT = '''\
"""Kernels of minigluon {version} disagree with its reference on this graph."""

from pathlib import Path

from minigluon import Context, MXNetError
from minigluon.support import config
from minigluon.base import as_dtype
from minigluon.compiler.ir import Graph, Origin, Value
from minigluon.compiler.ir.value import Results
from minigluon.compiler.debug.checking import Case
from minigluon.compiler.debug.fault_script import read
{imports}

{statements}
graph = Graph({inputs}, {outputs})
arrays = read(Path(__file__).with_name("inputs.npz"), graph, {strides})

print(graph)
with config.override(backend="native", fusion={fusion}, cudnn={cudnn}, tf32={tf32}):
    found = Case(graph, arrays, {updates}, Context({kind!r}, {number})).mismatch()
print(found.description if found else "The kernels agree with the reference.")
raise SystemExit(1 if found else 0)
'''


def write(graph: Graph, arrays: Sequence[np.ndarray], updates: Sequence[int], ctx: Context) -> str:
    """Write the script and its inputs into a new temporary folder. Return the script's path."""
    names: dict[Any, str] = {}
    statements: list[str] = []
    classes: set[type] = set()

    def define(thing: Value | Loop, text: str) -> None:
        names[thing] = f"v{len(names)}"
        statements.append(f"{names[thing]} = {text}")

    def spell(thing: object) -> str:
        if isinstance(thing, Value):
            for x in ancestors([thing], names):
                start, attrs = f"{x.op!r}, {spell(x.inputs)}", spell(x.attrs)
                if isinstance(x, Results):
                    define(x, f"Results({start}, {spell(x.types)}, {attrs})")
                else:
                    origin = x.origin and f"Origin{tuple(x.origin)!r}"
                    define(x, f"Value({start}, *{spell(x.type)}, {attrs}, {origin})")
            return names[thing]
        if isinstance(thing, Loop):
            if thing not in names:
                fields = tuple(getattr(thing, field.name) for field in dataclasses.fields(thing))
                classes.add(Loop)
                define(thing, f"Loop{spell(fields)}")
            return names[thing]
        if isinstance(thing, np.dtype):
            return f"as_dtype({thing.name!r})"
        if isinstance(thing, tuple) and type(thing) is not tuple:  # Named attributes, or a type.
            classes.add(type(thing))
            return type(thing).__name__ + spell(tuple(thing))
        if isinstance(thing, tuple):
            return f"({', '.join(map(spell, thing))}{',' * (len(thing) == 1)})"
        if isinstance(thing, type):  # What a `require` raises.
            return "MXNetError"
        if callable(thing):  # A gradient's rule, in a loop's body. Nothing will differentiate it.
            return "None"
        return repr(thing.item() if isinstance(thing, np.generic) else thing)

    inputs = spell(graph.inputs)
    spell(tuple(graph.nodes))  # In their own order, on which the plan depends.
    text = _SCRIPT.format(
        version=VERSION,
        inputs=inputs,
        outputs=spell(graph.outputs),
        imports="\n".join(sorted(f"from {x.__module__} import {x.__name__}" for x in classes)),
        statements="\n".join(statements),
        strides=[array.strides for array in arrays],
        fusion=settings.fuses,
        cudnn=settings.cudnn,
        tf32=settings.tf32,
        updates=tuple(updates),
        kind=ctx.device_type,
        number=ctx.device_id,
    )
    folder = Path(tempfile.mkdtemp(prefix="minigluon-fault-"))
    with together():
        with replacing(folder / "inputs.npz") as stream:
            np.savez(stream, *(np.frombuffer(x.tobytes(), np.uint8) for x in arrays))
        with replacing(folder / "show_fault.py") as stream:
            stream.write(text.encode())
    return str(folder / "show_fault.py")


def read(path: Path, graph: Graph, strides: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Return the inputs that `write` saved."""
    with np.load(path) as saved:
        return [
            laid_out(saved[f"arr_{i}"].view(x.dtype).reshape(x.shape), steps)
            for i, (x, steps) in enumerate(zip(graph.inputs, strides))
        ]


def laid_out(array: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """Return a copy of `array` that has these `strides`."""
    if not array.size:
        return array.copy()
    spans = [(length - 1) * stride for length, stride in zip(array.shape, strides)]
    memory = np.zeros(sum(map(abs, spans)) + array.itemsize, np.uint8)
    start = -sum(span for span in spans if span < 0)
    result: np.ndarray = np.ndarray(array.shape, array.dtype, memory.data, start, tuple(strides))
    result[...] = array
    return result
