"""The arrays of `Executor.reshape`: of new shapes, and in the old memory wherever they fit."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError, Shape
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import Node, Output
from minigluon.core.tracing.inference.shapes import infer_shapes, settled
from minigluon.symbol.executors.bound_arrays import start_of, zeros


def new_shapes(
    nodes: Sequence[Node], arrays: Mapping[str, NDArray], asked: Mapping[str, Any], partial: bool
) -> dict[str, Shape]:
    """Return the shape of each variable. Without `partial`, only those `asked` for may change."""
    if asked and not asked.keys() & arrays.keys():
        warnings.warn(
            f"reshape: the graph has no input {next(iter(asked))!r}; it has {list(arrays)!s:.300}",
            stacklevel=3,
        )
    asked = {name: shape for name, shape in asked.items() if name in arrays}
    given = {name: notes.as_shape(f"reshape: {name}", shape) for name, shape in asked.items()}
    dtypes = {name: type_of(array).dtype for name, array in arrays.items()}

    def inferred(known: Mapping[str, Shape]) -> dict[str, Shape]:
        found = infer_shapes(nodes, known, dtypes)
        return {node.name: found.get(Output(node, 0), ()) for node in nodes if node.op is None}

    shapes = inferred(given)
    if unsettled := {name: arrays[name].shape for name in shapes if not settled(shapes[name])}:
        shapes = inferred(unsettled | given)
    for name, array in arrays.items():
        if notes.is_exact(asked.get(name)):
            shapes[name] = given[name]
        elif name in asked:
            if not settled(shapes[name]):
                complaint = f"reshape: {name} has unknown sizes, {asked[name]}"
                if 0 not in np.ravel(asked[name]):
                    raise MXNetError(f"{complaint}. Give them.")
                warnings.warn(f"{complaint}, so it will be empty", stacklevel=3)
        elif not array.shape:  # To inference, no axes means no shape yet.
            shapes[name] = ()
        elif shapes[name] != array.shape and not partial:
            raise MXNetError(
                f"reshape: {name} would change from {array.shape} to {shapes[name]}. Name it too, "
                "or pass partial_shaping=True."
            )
    return shapes


def resized(
    names: Sequence[str], arrays: Sequence[Any], shapes: Mapping[str, Shape], may_grow: bool
) -> list[Any]:
    """Return `arrays` in the `shapes` of their `names`. One that occurs twice is still one."""
    distinct = {(name, id(array)): array for name, array in zip(names, arrays)}
    new = {
        (name, at): _resized(name, x, shapes[name], may_grow) for (name, at), x in distinct.items()
    }
    return [new[name, id(array)] for name, array in zip(names, arrays)]


def _resized(name: str, array: NDArray | None, shape: Shape, may_grow: bool) -> NDArray | None:
    if array is None or shape == array.shape:
        return array
    if math.prod(shape) <= array.size and array.stype == "default":
        return start_of(array, shape)
    if math.prod(shape) > array.size and not may_grow:
        raise MXNetError(
            f"reshape: {name} would grow from {array.shape} to {shape}. Pass "
            "allow_up_sizing=True to give it new memory."
        )
    return zeros(shape, type_of(array).dtype, array.context, array.stype)
