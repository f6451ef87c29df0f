"""`hybridize()`: what is traced, when again, and what the switches do."""

import collections
import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from shorthands import block_of, times_traced, values

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.compiler.backend.cpu import compiler
from minigluon.gluon import nn
from minigluon.support import config

Pair = collections.namedtuple("Pair", "low high")


def run_python(program, **variables):
    program = f"import minigluon as mx\nfrom minigluon import nd\n{program}"
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_inputs_and_outputs_nest():
    class Nested(gluon.HybridBlock):
        def hybrid_forward(self, F, pair, named, scale=None):
            assert F is mx.sym and isinstance(pair.low, mx.sym.Symbol)
            return {"sum": pair.low + pair.high[0], "rest": (named["x"] * scale, None, 3)}

    block, one = Nested(), nd.ones(1)
    block.hybridize()
    for scale in (2, 5.0):
        result = block(Pair(one, [one * 2]), {"x": one}, scale=scale)
        assert values(result["sum"]) == [3] and values(result["rest"][0]) == [scale]
        assert result["rest"][1:] == (None, 3)


@pytest.mark.parametrize("reads_shape, expected", [(False, 1), (True, 3)])
def test_new_shapes_trace_again_only_if_the_code_read_one(reads_shape, expected):
    def mean(F, x):
        return x.sum() / len(x) if reads_shape else x.mean()

    block = block_of(mean)
    assert [block(nd.arange(n)).asscalar() for n in (2, 3, 5, 2)] == [0.5, 1, 2, 0.5]
    assert times_traced(block) == expected


def test_a_new_size_or_scalar_compiles_nothing():
    def sources(rows, width, scale):
        block = block_of(lambda F, x: F.softmax(x * scale))
        report = mx.explain(block, nd.ones((rows, width)))
        return [step.source for step in report.forward + report.backward]

    assert sources(9, 40, 0.5) == sources(77, 3000, 0.7)


def test_captured_arrays_are_inputs_and_may_be_updated():
    offset, calls = nd.zeros(2), nd.zeros(1)

    def counting(F, x):
        nonlocal calls
        calls += 1
        total = nd.array([10, 20])
        total += x + offset
        return total

    block = block_of(counting)
    assert values(block(nd.ones(2))) == [11, 21]
    offset[:] = 5
    assert values(block(nd.ones(2))) == [16, 26] and values(calls) == [2]


class Modern(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.gain = self.params.get("gain", shape=(0,), init="ones", allow_deferred_init=True)
        self.dense = nn.Dense(2, weight_initializer="ones")

    def infer_shape(self, x):
        self.gain.shape = x.shape[1:]

    def forward(self, x):
        return self.dense(x * self.gain.data()) + nd.random.uniform(shape=1) * 1e-3


def test_the_forward_style_traces_with_deferred_shapes_and_fresh_random_numbers():
    net = Modern()
    net.initialize()
    net.hybridize()
    with autograd.record():
        first, second = net(nd.ones((1, 3))), net(nd.ones((1, 3)))
    first.backward()
    np.testing.assert_allclose(first.asnumpy(), [[3, 3]], atol=2e-3)
    assert values(first) != values(second) and values(net.gain.grad()) == [2, 2, 2]


def test_a_trace_follows_changes_to_parameters_and_children():
    net = nn.HybridSequential()
    net.add(nn.Dense(1))
    net.initialize(mx.init.One())
    net.hybridize()
    assert values(net(nd.ones((1, 2)))) == [[2]]
    net.initialize(mx.init.Constant(-3), force_reinit=True)
    assert values(net(nd.ones((1, 2)))) == [[-6]]
    net.add(nn.HybridLambda("abs"))
    assert values(net(nd.ones((1, 2)))) == [[6]]
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net[0]))):
        assert abs(twin(nd.ones((1, 2))).asscalar()) == 6


def test_a_layer_used_twice_updates_its_statistics_twice():
    def running_mean(hybridize):
        norm, net = nn.BatchNorm(), nn.HybridSequential()
        net.add(norm, nn.HybridLambda(lambda F, x: x + 5), norm)
        net.initialize()
        net.hybridize(hybridize)
        with autograd.record():
            net(nd.array([[0.0], [4.0]]))
        return norm.running_mean.data().asscalar()

    assert running_mean(True) == pytest.approx(0.68) == running_mean(False)


def test_reading_values_in_a_trace_names_the_line():
    with pytest.raises(MXNetError, match=r"test_tracing\.py:\d+ reads the values.*F.contrib.cond"):
        block_of(lambda F, x: x if x.sum() > 0 else -x)(nd.ones(2))


def test_a_bad_shape_in_a_later_call_names_the_line():
    block = block_of(lambda F, x: F.dot(x, x))
    block(nd.ones((2, 2)))
    with pytest.raises(MXNetError, match=r"(?s)dot: .*float32\[2, 3\].*test_tracing\.py:\d+"):
        block(nd.ones((2, 3)))


def test_numpy_input_is_refused_with_the_remedy():
    with pytest.raises(MXNetError, match=r"nd\.array"):
        block_of(lambda F, x: x + 1)(np.ones(2))


def test_explain_lists_operators_blocks_lines_and_source():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4, activation="relu"))
    net.initialize()
    report = mx.explain(net, nd.ones((2, 3)))
    product, rest = report.forward
    assert (product.kind, rest.kind) == ("library", "fused")
    assert (
        rest.operators == ["FullyConnected", "Activation"]
        and rest.blocks[0] == "net.0 (net_dense0)"
    )
    assert "test_tracing.py" in rest.lines[0] and "MG_EACH" in rest.source
    assert "2 operators became 2 kernels" in str(report) and "backward:" in str(report)


CHAIN = """
block = mx.gluon.nn.HybridLambda(lambda F, x: print(F.__name__) or F.exp(x * 0) + 1)
block.hybridize()
print(block(nd.ones(3)).sum().asscalar(), block(nd.ones(4)).sum().asscalar())
print(*[step.kind for step in mx.explain(block, nd.ones(3)).forward])
"""


@pytest.mark.parametrize(
    "variables, first_line, kinds",
    [
        ({}, "minigluon.symbol", "fused"),
        ({"MXNET_USE_FUSION": "0"}, "minigluon.symbol", "fused fused fused"),
        ({"MXNET_ENGINE_TYPE": "Naive"}, "minigluon.ndarray", "fused fused fused"),
        ({"MXNET_ENGINE_TYPE": "NaiveEngine"}, "minigluon.ndarray", "fused fused fused"),
    ],
)
def test_the_switches_change_the_steps_and_not_the_result(variables, first_line, kinds):
    done = run_python(CHAIN, **variables)
    lines = done.stdout.splitlines()
    assert (lines[0], lines[-1], done.stderr) == (first_line, kinds, "") and "6.0 8.0" in lines


def test_verbose_prints_each_kernel_once():
    assert run_python(CHAIN, MXNET_FUSION_VERBOSE="1").stderr.count("mg_exp(") == 2  # And backward.


def test_without_a_compiler_numpy_runs_everything_with_one_warning():
    done = run_python(CHAIN, CC="/no/such/compiler", PYTHONWARNINGS="always")
    assert "6.0 8.0" in done.stdout and done.stdout.endswith("fallback\n")
    assert done.stderr.count("there is no C compiler") == 1
    assert "[compiler]" in done.stderr


def test_a_kernel_that_does_not_compile_falls_back(monkeypatch):
    monkeypatch.setattr(
        "minigluon.compiler.codegen.cpu.kernels.generate", lambda kernel: ("not C", [])
    )
    monkeypatch.setattr("minigluon.compiler.backend.compiling._said", set())
    with pytest.warns(UserWarning, match="failed to compile"):
        assert values(block_of(lambda F, x: x + 4)(nd.ones(1))) == [5]
    with config.override(backend="native"), pytest.raises(compiler.CompileError):
        block_of(lambda F, x: x + 4)(nd.ones(1))


def test_an_unknown_setting_lists_the_choices():
    with pytest.raises(MXNetError, match="MXNET_ENGINE_TYPE must be one of Naive, NaiveEngine"):
        config.read({"MXNET_ENGINE_TYPE": "fast"})


def test_a_hybridized_block_may_return_a_group():
    block = nn.HybridLambda(lambda F, x: (x, F.Group([x + 1, x + 2])))
    block.hybridize()
    first, (second, third) = block(nd.zeros(1))
    assert [x.asscalar() for x in (first, second, third)] == [0, 1, 2]
