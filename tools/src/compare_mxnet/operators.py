"""Cases for operators: the table's samples, and the same with random attributes."""

from __future__ import annotations

import importlib
import random
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import minigluon as mx
from compare_mxnet.cases import Case
from minigluon.compiler.ir import Type
from minigluon.ops.registry import OPERATORS, Operator

_TABLE = Path(__file__).parents[3] / "tests" / "ops"
# These choose an algorithm or repeat the number of inputs.
_NOT_DRAWN = ("cudnn", "workspace", "num_args", "num_arrays", "num_weights", "forward_stype")


def cases(seed: int, draws: int) -> Iterator[Case]:
    """Yield each sample in each dtype that MXNet has, and `draws` variations of each operator."""
    sys.path.insert(0, str(_TABLE))
    harness = importlib.import_module("op_harness")
    for row in harness.ROWS:
        if row.is_numpy or row.is_private:  # Its names are our own, and its reference is NumPy.
            continue
        dtypes = [dtype for dtype in row.dtypes if dtype != "bfloat16"]
        for call in row.samples:
            edges = [x.values for x in call.inputs if hasattr(x, "values")]
            plain = all((abs(values) < 100).all() for values in edges)
            for dtype in [dtype for dtype in dtypes if plain or "float" in dtype]:
                yield _case(row, call, harness.host_inputs(call, dtype), call.attributes)
        rng = random.Random(f"{seed} {row.name}")
        getattr(mx.nd, row.name, None)  # The operator may load on first use.
        op, seen = OPERATORS.get(row.name), set()
        for call in rng.choices(row.samples, k=draws) if op else ():
            assert op is not None
            inputs = harness.host_inputs(call, dtypes[0])
            attributes = _varied(op, row, call, inputs, rng)
            case = _case(row, call, _with_fitting_weights(op, inputs, attributes), attributes)
            if attributes != call.attributes and case.label not in seen:
                seen.add(case.label)
                yield case._replace(drawn=True)


def _weights(row: Any, inputs: list[Any], attributes: dict[str, Any]) -> list[int]:
    """Return the places of the weights among the inputs of an optimizer's operator."""
    count = attributes.get("num_weights", attributes.get("num_tensors", 1))
    each = (len(inputs) - 2 * ("preloaded" in row.name)) // count
    return [each * number for number in range(count)]


def _case(row: Any, call: Any, inputs: list[Any], attributes: dict[str, Any]) -> Case:
    if "SyncBatchNorm" in row.name:
        attributes = {"key": "required by MXNet", **attributes}
    if "mp_" in row.name and "update" in row.name:  # MXNet insists on 16-bit weights and gradients.
        narrow = [
            i + j for i in _weights(row, inputs, attributes) for j in (0, "phase2" not in row.name)
        ]
        inputs = [x.astype(np.float16) if i in narrow else x for i, x in enumerate(inputs)]
    kinds = [type(given).__name__ for given in call.inputs]
    slopes = [i for i, kind in enumerate(kinds) if kind == "Data" and inputs[i].dtype.kind == "f"]
    shown = [
        f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else f"{x!r:.40}" for x in inputs
    ]
    shown += [f"{name}={value!r}" for name, value in attributes.items()]
    label = ", ".join(shown + ["edge values"] * ("Given" in kinds) + ["training"] * call.training)
    arguments = {
        "inputs": inputs,
        "attributes": attributes,
        "training": call.training,
        "slopes": slopes,
    }
    if "update" in row.name and "phase1" not in row.name:
        arguments |= {"out": _weights(row, inputs, attributes), "slopes": []}
    return Case("operator", f"nd.{row.name}", label, arguments)


def _varied(
    op: Operator, row: Any, call: Any, inputs: list[Any], rng: random.Random
) -> dict[str, Any]:
    """Return the call's attributes, with up to three of the operator's drawn afresh."""
    hints, attributes = typing.get_type_hints(op.function), dict(call.attributes)
    ndim = next((x.ndim for x in inputs if isinstance(x, np.ndarray)), 1)
    free = list(op.parameters)[0 if op.variadic else len(inputs) :]
    names = [name for name in free if name not in op.arrays and not name.startswith(_NOT_DRAWN)]
    for name in rng.sample(names, min(len(names), rng.randint(1, 3))):
        sampled = [c.attributes[name] for c in row.samples if name in c.attributes]
        like = attributes.get(name, op.parameters[name].default)
        if isinstance(like, tuple) and not like:
            like = attributes.get("kernel", like)
        value = _drawn(name, hints[name], like, ndim, rng)
        if sampled and (value is None or rng.random() < 0.2):
            value = rng.choice(sampled)
        if value is not None:
            attributes[name] = value
    return attributes


def _drawn(name: str, hint: Any, like: Any, ndim: int, rng: random.Random) -> Any:
    """Return a value of the annotated kind near `like`, or None if the kind says too little."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    is_axis = name.startswith(("axis", "axes", "dim"))
    if origin in (typing.Union, types.UnionType):
        return _drawn(name, parts[0], like, ndim, rng)
    if origin is typing.Literal:
        return rng.choice(parts)
    if origin is tuple and is_axis:
        axes = rng.sample(range(ndim), rng.choice([ndim, rng.randint(1, ndim)]))
        return tuple(axis - ndim * (rng.random() < 0.3) for axis in axes)
    if origin is tuple:
        items = like if isinstance(like, tuple) else ()
        return tuple(_drawn(name, parts[0], item, ndim, rng) for item in items) or None
    if hint is bool:
        return rng.random() < 0.5
    if hint is int and is_axis:
        return rng.randrange(-ndim, ndim)
    if hint is int:
        return like + rng.randint(-1, 2) if isinstance(like, int) else rng.randint(1, 2)
    if hint is float:
        scale = like if isinstance(like, int | float) and 0 < abs(like) < 1e6 else 0.5
        return float(f"{scale * rng.uniform(0.3, 1.1):.3g}")
    return rng.choice(["float16", "float32", "float64", "int32"]) if "dtype" in name else None


def _with_fitting_weights(op: Operator, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Give a layer's weights the shapes that its new attributes call for."""
    if op.weights is None:
        return inputs
    defaults = {name: p.default for name, p in op.parameters.items() if name not in op.arrays}
    try:
        read = op.bind(inputs, attributes)[1]
        shapes = op.weights(Type(inputs[0].shape, inputs[0].dtype), **defaults | read)
        pairs = zip([*op.arrays, *[""] * len(inputs)], inputs)
        return [np.resize(x, shapes[n]) if n in shapes and x is not None else x for n, x in pairs]
    except (mx.MXNetError, ValueError):
        return inputs  # The attributes are invalid, which the run will show.
