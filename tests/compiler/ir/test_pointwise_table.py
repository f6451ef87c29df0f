"""Each pointwise primitive on each back end, by one row of `ROWS`."""

import dataclasses
import math
import operator
from collections.abc import Callable

import numpy as np
import pytest

import minigluon as mx
from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.backend.cpu import compiler
from minigluon.compiler.backend.devices import HOST
from minigluon.compiler.grad.backward import gradient_graph
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.runtime.program import Program


@dataclasses.dataclass
class Row:
    """What a primitive gives for Python numbers. Its inputs are drawn from `low` to `high`."""

    meaning: Callable[..., float]
    low: float = -2
    high: float = 2
    dtype: str = "float32"
    in_onnx: bool = True  # If not, the export must refuse it by name.


def erfinv(y):
    x = 0
    for _ in range(60):  # Newton's method.
        x -= (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x)
    return x


ROWS = {
    "copy": Row(lambda x: x),
    "neg": Row(operator.neg),
    "add": Row(operator.add),
    "sub": Row(operator.sub),
    "mul": Row(operator.mul),
    "div": Row(operator.truediv, low=0.5),
    "mod": Row(operator.mod, low=0.5),
    "pow": Row(operator.pow, low=0.5),
    "maximum": Row(max),
    "minimum": Row(min),
    "relu": Row(lambda x: max(x, 0)),
    "abs": Row(abs),
    "sign": Row(lambda x: (x > 0) - (x < 0)),
    "floor": Row(math.floor),
    "ceil": Row(math.ceil),
    "trunc": Row(math.trunc),
    "lt": Row(operator.lt, dtype="int32"),
    "le": Row(operator.le, dtype="int32"),
    "eq": Row(operator.eq, dtype="int32"),
    "ne": Row(operator.ne, dtype="int32"),
    "and": Row(operator.and_, -99, 99, "int32"),
    "or": Row(operator.or_, -99, 99, "int32"),
    "xor": Row(operator.xor, -99, 99, "int32"),
    "where": Row(lambda c, a, b: a if c > 0 else b),
    "sqrt": Row(math.sqrt, low=0.1),
    "cbrt": Row(lambda x: x ** (1 / 3), low=0.1),
    "exp": Row(math.exp),
    "expm1": Row(math.expm1),
    "log": Row(math.log, low=0.1),
    "log1p": Row(math.log1p, low=-0.9),
    "log2": Row(math.log2, low=0.1),
    "log10": Row(math.log10, low=0.1),
    "sigmoid": Row(lambda x: 1 / (1 + math.exp(-x))),
    "sin": Row(math.sin),
    "cos": Row(math.cos),
    "tan": Row(math.tan, -1.4, 1.4),
    "asin": Row(math.asin, -0.9, 0.9),
    "acos": Row(math.acos, -0.9, 0.9),
    "atan": Row(math.atan),
    "sinh": Row(math.sinh),
    "cosh": Row(math.cosh),
    "tanh": Row(math.tanh),
    "asinh": Row(math.asinh),
    "acosh": Row(math.acosh, low=1.1),
    "atanh": Row(math.atanh, -0.9, 0.9),
    "hypot": Row(math.hypot),
    "erf": Row(math.erf),
    "erfinv": Row(erfinv, -0.9, 0.9, in_onnx=False),
    "gamma": Row(math.gamma, low=0.2, in_onnx=False),
    "lgamma": Row(math.lgamma, low=0.2, in_onnx=False),
}

SIZE = 19
each_primitive = pytest.mark.parametrize("name", ROWS)
each_back_end = pytest.mark.parametrize(
    ("backend", "ctx"),
    [
        pytest.param("reference", mx.cpu(), id="reference"),
        pytest.param(
            "native",
            mx.cpu(),
            id="cpu",
            marks=pytest.mark.skipif(not compiler.available(), reason="needs a C compiler"),
        ),
        pytest.param("native", mx.gpu(), id="gpu", marks=pytest.mark.gpu),
    ],
)


def sample(name, dtype=None):
    """Return the graph of one primitive, and inputs for it."""
    row, random = ROWS[name], np.random.default_rng(0)
    shape, dtype = (POINTWISE[name].arity, SIZE), np.dtype(dtype or row.dtype)
    arrays = list(random.uniform(row.low, row.high, shape).astype(dtype))

    def function(*inputs):
        return ir.where(inputs[0] > 0, *inputs[1:]) if name == "where" else ir.apply(name, *inputs)

    return ir.Graph.of(function, *[(SIZE,)] * len(arrays), dtype=dtype), arrays


def meaning(name, arrays):
    return np.array(list(map(ROWS[name].meaning, *(x.tolist() for x in arrays))), float)


def assert_right(name, arrays, found):
    np.testing.assert_allclose(found, meaning(name, arrays), rtol=1e-5, atol=1e-6, err_msg=name)


def run(graph, arrays, backend, ctx):
    with mx.config.override(backend=backend):
        results = Program(graph, ctx).run([ctx.device.copy_of(x) for x in arrays])
    return [HOST.copy_of(x) for x in results]


def test_each_primitive_has_a_row():
    assert ROWS.keys() == POINTWISE.keys()


@each_back_end
def test_values(backend, ctx):
    """All rows are one graph, in which they share a first input and so a few kernels."""
    samples = {name: sample(name) for name in ROWS}
    shared = ir.placeholder((SIZE,), np.dtype("bool"))
    inputs = [x for graph, _ in samples.values() for x in graph.inputs]
    outputs = [ir.where(shared, graph.outputs[0], 0) for graph, _ in samples.values()]
    arrays = [np.ones(SIZE, bool), *(x for _, own in samples.values() for x in own)]
    results = run(ir.Graph((shared, *inputs), tuple(outputs)), arrays, backend, ctx)
    for (name, (_, own)), found in zip(samples.items(), results, strict=True):
        assert_right(name, own, found)


@each_back_end
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_can_call_the_math_library_by_itself(backend, ctx, dtype, monkeypatch):
    row = POINTWISE["hypot"]._replace(numpy=np.arctan2, c="MG_LIBM(atan2, {0}, {1})")
    monkeypatch.setitem(POINTWISE, "hypot", row)
    graph, arrays = sample("hypot", dtype)
    expected = list(map(math.atan2, *arrays))
    np.testing.assert_allclose(
        run(graph, arrays, backend, ctx)[0], expected, 8 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.dtype == "float32"])
def test_gradients_match_finite_differences(name):
    graph, arrays = sample(name, "float64")
    head, step = np.linspace(1, 2, SIZE), 1e-6
    slopes = []
    for position, x in enumerate(arrays):
        up, down = ([*arrays[:position], x + by, *arrays[position + 1 :]] for by in (step, -step))
        slopes.append(head * (meaning(name, up) - meaning(name, down)) / (2 * step))
    found = run(gradient_graph(graph), [*arrays, head], "reference", mx.cpu())
    # An input with no rule gets no gradient, and must have no slope.
    for grad, slope in zip(found, [slope for slope in slopes if slope.any()], strict=True):
        np.testing.assert_allclose(grad, slope, rtol=1e-5, atol=1e-7)


@each_primitive
def test_onnx_agrees_or_is_refused_by_name(name):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    from minigluon.onnx import builder, elementwise, translation

    graph, arrays = sample(name)
    g = builder.Builder()
    tensors = {x: g.constant(array) for x, array in zip(graph.inputs, arrays)}

    def translate():
        for node in graph.nodes:
            tensors[node] = elementwise._primitive(g, node, [tensors[x] for x in node.inputs])
        return g.Identity(tensors[graph.outputs[0]])

    if not ROWS[name].in_onnx:
        with pytest.raises(MXNetError, match=f"ONNX has nothing for {name}$"):
            translate()
        return
    result, helper = translate(), onnx.helper
    nodes = [
        helper.make_node(x.op, [y.name for y in x.inputs], [x.outputs[0].name], **x.attributes)
        for x in g.steps
    ]
    given = {x.name: x.constant for step in g.steps for x in step.inputs if x.constant is not None}
    constants = [onnx.numpy_helper.from_array(array, label) for label, array in given.items()]
    outputs = [helper.make_empty_tensor_value_info(result.name)]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, name, [], outputs, constants),
        opset_imports=[helper.make_opsetid("", translation.OPSET)],
    )
    session = runtime.InferenceSession(model.SerializeToString())
    assert_right(name, arrays, session.run(None, {})[0])
