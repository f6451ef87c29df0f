import os
import runpy
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.compiler import ir
from minigluon.compiler.debug import comparing, fault_script
from minigluon.gluon import nn
from minigluon.support import config

both_ways = pytest.mark.parametrize("hybridize", [False, True])


def inside(function, hybridize):
    net = nn.HybridSequential(prefix="outer_")
    net.add(nn.HybridLambda(function, prefix="inner_"))
    net.hybridize(hybridize)
    return net


def place(function):
    return f"in outer.0 (inner) at {__file__}:{function.__code__.co_firstlineno + 1}"


def train(net, x):
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    return y


@pytest.fixture
def finite():
    with config.override(finite="all"):
        yield


@both_ways
def test_the_first_nan_of_a_forward_pass_is_named(finite, hybridize):
    def function(F, x):
        return F.exp(F.log(x - 1)) * 2

    net = inside(function, hybridize)
    np.testing.assert_allclose(net(nd.array([2, 3])).asnumpy(), [2, 4], rtol=1e-6)
    with pytest.raises(FloatingPointError) as caught:
        net(nd.array([2, 0]))
    assert str(caught.value).startswith(f"log {place(function)}: it made NaN or infinity")


@both_ways
def test_the_first_infinity_of_a_backward_pass_names_the_forward_line(finite, hybridize):
    def function(F, x):
        return F.sqrt(x * 2) + 1

    with pytest.raises(FloatingPointError) as caught:
        train(inside(function, hybridize), nd.array([1, 0]))
    assert str(caught.value).startswith(f"sqrt {place(function)}: its gradient holds")


def test_a_nan_that_came_with_the_data_is_told_apart(finite):
    with pytest.raises(FloatingPointError, match="from its argument rhs"):
        nd.ones(2) + nd.array([1, np.nan])


@both_ways
def test_infinities_inside_an_operator_pass(finite, hybridize):
    def function(F, x):
        length = F.ones(2, dtype="int32") * 2
        return F.softmax(x, length, use_length=True) + F.softmax(x, length, 1, 2.0, use_length=True)

    y = train(inside(function, hybridize), nd.ones((2, 3)))
    assert y.asnumpy().tolist() == [[1, 1, 0]] * 2


def test_a_deliberate_infinity_passes_when_only_nan_stops():
    with config.override(finite="nan"):
        masked = nd.array([0, 1]) + nd.log(nd.array([0, 1]))
        assert nd.softmax(masked).asnumpy().tolist() == [0, 1]
        with pytest.raises(FloatingPointError, match=r"multiply.*it made NaN in"):
            masked * 0


def test_a_nan_inside_a_loop_is_named(finite):
    def function(F, x):
        return F.contrib.foreach(lambda row, total: (row, F.sqrt(total + row)), x, x[0])[1]

    with pytest.raises(FloatingPointError, match=r"^sqrt in outer\.0 \(inner\)"):
        inside(function, True)(nd.array([[1], [-9], [1]]))


@pytest.fixture
def checking():
    with config.override(check=True, backend="native"):
        yield


# In a process of its own, since generated source is cached.
PLANTED = """
import runpy
from minigluon import gluon, init, nd
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.debug.checking import KernelFault

POINTWISE["tanh"] = POINTWISE["tanh"]._replace(c="{0} * 0.5f")
net = %s
net.initialize(init.Normal(1))
net.hybridize()
try:
    net(nd.array([[[1, 2]], [[3, 4]], [[5, 6]]]))
except KernelFault as fault:
    print(fault)
    runpy.run_path(fault.script)
"""


def planted(net, folder):
    """Return what the faulty process prints, and its script, which passes without the fault."""
    environment = {"MINIGLUON_CHECK": "1", "MINIGLUON_BACKEND": "native", "TMPDIR": str(folder)}
    done = subprocess.run(
        [sys.executable, "-c", PLANTED % net], env=os.environ | environment, capture_output=True
    )
    assert (done.returncode, done.stderr) == (1, b"")
    (script,) = folder.glob("minigluon-fault-*/show_fault.py")
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(script))
    return done.stdout.decode(), script.read_text()


def test_a_planted_fault_is_found_shrunk_and_written_as_a_script(tmp_path):
    name = 'a\'"""\n{b}_'
    function = "lambda F, x: F.exp(F.tanh(x * 2 + 1) - 3).sum(1)"
    printed, script = planted(f"gluon.nn.HybridLambda({function}, prefix={name!r})", tmp_path)
    assert printed.startswith(f"tanh in {name[:-1]} at <string>:8: a kernel is wrong")
    assert script.count("= Value(") == 2  # An input, and tanh.


def test_a_wrong_temporary_is_found_though_the_result_hides_it(tmp_path):
    function = "lambda F, x: F.relu(F.cumsum(F.tanh(x), 0) - 100)"
    printed, script = planted(f"gluon.nn.HybridLambda({function}, prefix='net_')", tmp_path)
    assert printed.startswith("tanh in net at <string>:8: a kernel is wrong")
    assert script.count("= Value(") == 2


def test_a_script_can_hold_a_loop_with_a_gradient_rule(tmp_path, monkeypatch):
    def step(carries, slices):
        total = carries[0] + slices[0]
        return [ir.custom_gradient(total, [total], lambda grad, *unused: [grad])], []

    x = ir.placeholder((3,), np.dtype("float32"))
    graph = ir.Graph((x,), tuple(ir.scan(step, [ir.constant(0, x.dtype)], [x])[0]))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = fault_script.write(graph, [np.ones(3, x.dtype)], (), mx.cpu())
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(script)


def test_a_checked_run_updates_its_state_once(checking):
    net = nn.BatchNorm(momentum=0.5)
    net.initialize()
    net.hybridize()
    with autograd.record():
        net(nd.array([[2, 4], [6, 12]]))
    assert net.running_mean.data().asnumpy().tolist() == [2, 4]


@pytest.mark.slow
def test_a_fault_inside_a_loop_is_written_too(tmp_path):
    printed, script = planted("gluon.rnn.RNN(2, activation='tanh')", tmp_path)
    assert "RNN in rnn0" in printed and "= Loop(" in script


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_rounding_is_no_fault_even_where_sums_cancel(checking, dtype):
    net = nn.HybridSequential()
    net.add(nn.Dense(8), nn.BatchNorm(), nn.Activation("tanh"))  # The bias has no true gradient.
    net.cast(dtype)
    net.initialize()
    net.hybridize()
    train(net, nd.array(np.random.randn(64, 32), dtype=dtype))
    mx.gluon.Trainer(net.collect_params(), "sgd").step(1)
    assert 0 < np.abs(net[0].bias.grad().asnumpy()).max() < 0.5


def test_an_element_that_rounding_may_turn_into_nan_excuses_only_itself():
    x = ir.placeholder((9,), np.dtype("float32"))
    graph = ir.Graph((x,), (ir.apply("sqrt", x * 0.5 - 0.25),))
    data = np.array([0.5] * 8 + [8.5], "float32")
    results = np.array([np.nan] + [0] * 7 + [2], "float32")
    assert comparing.mismatch(graph, [data], [results]) is None
    results[8] = 3
    assert comparing.mismatch(graph, [data], [results]).description.startswith("1 of 9")


@both_ways
@pytest.mark.parametrize("naive", [False, True])
def test_errors_name_the_operator_the_block_and_the_line(hybridize, naive):
    def bad_shape(F, x):
        return F.dot(x, F.ones((3, 3)))

    def bad_index(F, x):
        return F.exp(F.take(x * 2, x + 5, mode="raise"))

    def bad_argument(F, x):
        return F.sum(x, axes=1)

    for function, operator in ((bad_shape, "dot"), (bad_index, "take"), (bad_argument, "sum")):
        with config.override(naive=naive), pytest.raises(mx.MXNetError) as caught:
            inside(function, hybridize)(nd.ones(2))
        message = str(caught.value)
        assert message.startswith(operator) and "exp" not in message.replace(__file__, "")
        assert message.count("in outer.0 (inner)") == 1
        assert message.count(place(function).split(" at ")[1]) == 1


def test_an_error_outside_any_block_names_the_line():
    with pytest.raises(mx.MXNetError, match=r"at .*test_checks.py:\d+"):
        nd.ones(2) + nd.ones(3)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("MINIGLUON_BACKEND", "auto, native, reference"),
        ("MINIGLUON_CHECK", "0, 1"),
        ("MINIGLUON_CHECK_FINITE", "true, nan"),
        ("MXNET_FUSION_VERBOSE", "0, 1"),
        ("MXNET_USE_FUSION", "0, 1"),
    ],
)
def test_an_unknown_value_lists_the_choices(name, choices):
    with pytest.raises(mx.MXNetError, match=f"{name} must be one of .*{choices}"):
        config.read({name: "yes"})


def test_an_error_in_backward_names_the_operator_the_block_and_the_line():
    @mx.operator.register("fails_backward")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, *unused):
            return Op()

    class Op(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, *unused, **named):
            raise mx.MXNetError("no gradient")

    def function(F, x):
        return F.Custom(x, op_type="fails_backward")

    with pytest.raises(mx.MXNetError, match="no gradient") as caught:
        train(inside(function, True), nd.ones(2))
    assert f"Custom {place(function)}" in str(caught.value)
