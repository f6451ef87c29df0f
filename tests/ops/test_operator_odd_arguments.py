"""Whatever an operator is given, it returns values that have gradients, or raises MXNetError."""

import os
import random

import pytest
from op_harness import ROWS, host_inputs

from minigluon.base import DTYPES, MXNetError
from minigluon.compiler import ir
from minigluon.compiler.grad.backward import gradients
from minigluon.ops.registry import OPERATORS
from minigluon.ops.scope import Scope

# fmt: off
ATTRIBUTES = [
    None, True, False, 0, 1, 2, 3, -1, -2, -4, 7, 2**31, 2**62, -(2**63), 10**400, 0.5, -0.5,
    1e-320, 1e308, float("inf"), float("nan"), (), (0,), (1,), (-1,), (0, 0), (1, 1), (2, -1),
    (1, 0), (None, 1), (2, 2, 2), (2**40, 2**40), (1,) * 40, [[1]], "", "(", "None", "max", "edge",
    "avg", "same", "full", "wrap", "mask", "NHWC", "bool", "int8", "float16", {}, 1j, object(),
]
SHAPES = [(1,), (0,), (3,), (2, 0), (0, 2), (1, 1), (3, 4, 0), (3, 0, 2), (2, 3, 4, 5), (1,) * 32]
# fmt: on
# Only our own code calls a private operator, so its attributes are never odd.
over_rows = pytest.mark.parametrize(
    "row", [x for x in ROWS if not x.is_private], ids=lambda row: row.name
)


@over_rows
def test_odd_arguments_raise_nothing_but_mxnet_error(row):
    op, rng = OPERATORS[row.name], random.Random(0)
    names = [name for name in op.parameters if name not in op.arrays]
    for _ in range(int(os.environ.get("EXAMPLES", 60))):
        call = rng.choice(row.samples)
        inputs = host_inputs(call, rng.choice([*DTYPES, *["float32"] * 9]))
        odd = {name: rng.choice(ATTRIBUTES) for name in names if rng.random() < 1 / len(names)}
        try:
            arrays, attributes = op.bind(inputs, {**call.attributes, **odd})
            dtype = next((x.dtype for x in inputs if hasattr(x, "dtype")), DTYPES["float32"])
            values = {name: odd_value(rng, x, dtype) for name, x in arrays.items()}
            scope = Scope(rng.random() < 0.5)
            results = op.expand(values, attributes, scope, ir.Origin(op.name))
        except MXNetError as error:
            assert row.name in str(error)
            continue
        results = results if isinstance(results, list) else [results]
        graph = ir.Graph((*values.values(), scope.key), tuple(results))
        grads = gradients(graph, [ir.placeholder(*y.type) for y in results], graph.inputs)
        assert all(grad is None or grad.type == x.type for grad, x in zip(grads, graph.inputs))


@over_rows
def test_arrays_without_axes_raise_nothing_but_mxnet_error(row):
    op = OPERATORS[row.name]
    for call in row.samples[:4]:
        arrays, attributes = op.bind(host_inputs(call, row.dtypes[0]), call.attributes)
        for bare in [*([name] for name in arrays), arrays]:
            values = {
                name: ir.placeholder(
                    () if name in bare else getattr(x, "shape", ()),
                    getattr(x, "dtype", DTYPES[row.dtypes[0]]),
                )
                for name, x in arrays.items()
            }
            try:
                op.expand(values, attributes, Scope(call.training), ir.Origin(op.name))
            except MXNetError as error:
                assert row.name in str(error)


def odd_value(rng, given, dtype):
    if not hasattr(given, "shape"):
        return ir.placeholder((), dtype)
    return ir.placeholder(rng.choice(SHAPES) if rng.random() < 0.3 else given.shape, given.dtype)
