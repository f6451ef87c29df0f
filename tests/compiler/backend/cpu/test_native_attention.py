"""Attention in tiles, forward and backward, against its decomposition on NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_harness import fenced, needs_compiler

import minigluon as mx
from minigluon.base import bfloat16, float16, float32
from minigluon.compiler import ir
from minigluon.compiler.backend import reference
from minigluon.compiler.backend.compiling import plan_for
from minigluon.compiler.fuse import library
from minigluon.compiler.grad.backward import gradients
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.attention import Attending, Dropout, Operands, attention
from minigluon.compiler.ir.named import decompose
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

pytestmark = needs_compiler

TOLERANCES = {float32: 3e-5, float16: 6e-3, bfloat16: 5e-2}
HALF_DROPPED = Dropout(draw=3, threshold=0, gain=2.0)


@pytest.fixture(autouse=True, scope="module")
def in_tiles_at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "_pays_to_tile", lambda node: True)
        yield


class Case:
    """The arrays of one call, by their names in `Operands`, and the result's gradient."""

    def __init__(self, how, batch, queries, keys, width, value_width, dtype=float32, seed=0):
        self.how, self.rng, rows = how, np.random.default_rng(seed), how.heads * queries
        self.scores = (batch, rows, keys)
        self.arrays = {
            "query": self.normal((batch, rows, width), dtype),
            "key": self.normal((batch, keys, width), dtype),
            "value": self.normal((batch, keys, value_width), dtype),
        }
        self.head = self.normal((batch, rows, value_width), dtype)
        if how.dropout:
            self.arrays["seed"] = np.array([-5, 0, 2**40], np.int64)[::2]

    def normal(self, shape, dtype=float32):
        """Draw an array whose axes lie in any order, though mostly with the last innermost."""
        order = [(0, 1, 2), (1, 0, 2), (1, 0, 2), (2, 0, 1)][self.rng.integers(4)]
        values = self.rng.standard_normal([shape[axis] for axis in order]).astype(dtype)
        return fenced(values).transpose(np.argsort(order))

    def mask(self):
        """Draw which keys are visible. Some rows end early, and some may have none."""
        shape = [n if self.rng.random() < 0.7 else 1 for n in self.scores]
        lengths = self.rng.integers(0, shape[2] + 1, (shape[0], self.rng.choice([1, shape[1]]), 1))
        return fenced((self.rng.random(shape) < 0.9) & (np.arange(shape[2]) < lengths))

    def bias(self, of_hidden):
        mask = self.mask()
        return fenced(np.where(mask, self.normal(mask.shape), float32.type(of_hidden)))

    def graph(self, prepare):
        """Return the result, and the gradients of the query, the key and the value."""
        inputs = {name: ir.placeholder(x.shape, x.dtype) for name, x in self.arrays.items()}
        masks = {name: inputs[name] for name in ("bias", "mask") if name in inputs}
        masks = {name: ir.broadcast_to(x, self.scores) for name, x in masks.items()}
        result = attention(Operands(**inputs | masks), self.how)
        graph = prepare(ir.Graph(tuple(inputs.values()), (result,)))
        head = ir.placeholder(*result.type)
        found = gradients(graph, [head], graph.inputs[:3])
        return simplify(ir.Graph((*graph.inputs, head), (*graph.outputs, *found)))

    def run(self, backend="native"):
        if backend == "gpu":
            arrays = [mx.gpu().device.copy_of(x) for x in (*self.arrays.values(), self.head)]
            results = Program(self.graph(lambda graph: graph), mx.gpu()).run(arrays)
            return [mx.cpu().device.copy_of(result) for result in results]
        program = Program(self.graph(lambda graph: graph), mx.cpu())
        assert "matmul" not in {node.op for node in program.simplified.nodes}
        with config.override(backend=backend):
            return program.run([*self.arrays.values(), self.head])

    def check(self, backend="native"):
        due = reference.Executable(self.graph(decompose), ())([*self.arrays.values(), self.head])
        tolerance = TOLERANCES[self.head.dtype]
        for name, got, wanted in zip(["result", *self.arrays], self.run(backend), due):
            got, wanted = got.astype(float32), wanted.astype(float32)
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, tolerance, tolerance * size, err_msg=name)


@st.composite
def cases(draw, dtype=float32):
    fill = draw(st.sampled_from([None, None, -math.inf, -1e4, -2.0]))
    how = Attending(
        scale=draw(st.sampled_from([0.125, -0.3])),
        causal=fill is None and draw(st.booleans()),
        heads=draw(st.sampled_from([1, 1, 2, 3])),
        fill=fill,
        dropout=draw(st.sampled_from([None, HALF_DROPPED])),
    )
    batch, queries = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 5, 17, 50, 135]))
    keys = draw(st.sampled_from([1, 3, 16, 33, 70, 131, 300]))
    widths = [draw(st.sampled_from([1, 5, 8, 20, 32, 104, 264])) for _ in "kv"]
    case = Case(how, batch, queries, keys, *widths, dtype, seed=draw(st.integers(0, 2**32)))
    if draw(st.booleans()):
        case.arrays["bias"] = case.bias(draw(st.sampled_from([-math.inf, -1e9, -95.0])))
    if draw(st.booleans()):
        case.arrays["mask"] = case.mask()
    if how.causal and draw(st.booleans()):
        offsets = st.integers(-3, keys + 3) | st.sampled_from([-(2**31), 2**31 - 1])
        case.arrays["offset"] = np.array(draw(offsets), np.int32)
    return case


@given(cases())
def test_any_sizes_masks_and_layouts(case):
    case.check()


@pytest.mark.parametrize(
    "dtype", [float16, pytest.param(bfloat16, marks=pytest.mark.slow)], ids=str
)
@given(data=st.data())
def test_16_bit_floats(dtype, data):
    data.draw(cases(dtype)).check()


@given(cases(), st.sampled_from([math.nan, math.inf, -math.inf]), st.integers(0, 4))
def test_nan_and_infinity_spread_as_in_the_decomposition(case, number, which):
    arrays = [x for x in (*case.arrays.values(), case.head) if x.dtype == float32]
    spoiled = arrays[which % len(arrays)]
    spoiled[tuple(n - 1 - case.rng.integers(n) // 2 for n in spoiled.shape)] = number
    case.check()


@given(cases())
def test_the_gradient_node_has_the_right_decomposition(case):
    case.check("reference")


@pytest.mark.gpu
@settings(max_examples=6)
@given(cases())
def test_a_gpu_runs_the_same_graphs(case):
    with config.override(tf32=False):
        case.check("gpu")


@pytest.mark.parametrize("batch, queries", [(1, 800), (5, 100), (7, 1)])
def test_one_seed_gives_the_same_bits_on_any_number_of_threads(batch, queries):
    case = Case(Attending(0.2, causal=True, dropout=HALF_DROPPED), batch, queries, 500, 24, 16)
    case.arrays["offset"] = np.array(200, np.int32)
    case.check()
    with config.override(threads=1):
        alone = case.run()
    for threads in (2, 5):
        with config.override(threads=threads):
            for got, wanted in zip(case.run(), alone):
                np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("queries", [1, 60])
def test_what_a_cache_holds_past_the_last_query_plays_no_part(queries):
    case = Case(Attending(0.3, causal=True, heads=2), 2, queries, 200, 16, 16)
    case.arrays["offset"] = np.array(30, np.int32)
    clean = case.run()[0]
    case.arrays["key"][:, 30 + queries :] = case.arrays["value"][:, 30 + queries :] = np.nan
    np.testing.assert_array_equal(case.run()[0], clean)
    np.testing.assert_allclose(case.run("reference")[0], clean, atol=1e-5)


def test_a_large_product_outweighs_a_low_bias():
    case = Case(Attending(fill=-math.inf), 1, 20, 100, 8, 8)
    case.arrays["bias"] = np.where(np.arange(100) < 50, 0, -1e4).astype(float32)
    case.arrays["query"][...], case.arrays["key"][0, -1] = 10, 200
    np.testing.assert_array_equal(case.run()[0][0], np.tile(case.arrays["value"][0, -1], (20, 1)))


def test_no_plan_has_room_for_the_scores():
    inputs = tuple(ir.placeholder((4, 8192, 16), float32) for _ in "qkv")
    graph = ir.Graph(inputs, (attention(Operands(*inputs), Attending(causal=True)),))
    derivative = Program(graph, mx.cpu()).derivative((True,) * 3)
    assert not derivative.saved
    for program in (derivative.forward, derivative.backward((True,), False)[0]):
        accesses = [Access.dense(value.size) for value in program.simplified.inputs]
        assert plan_for(program.simplified, (), accesses).arena_bytes <= 3.1 * 4 * inputs[0].size
