"""A loss operator sends its own gradient whenever the heads were computed from it."""

import numpy as np
import pytest
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import autograd, gluon, nd, sym

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])
OWN = [[-0.5, 0.5]]  # The softmax of (0, 0), less the one-hot label 0.


class Fives(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 5)


@mx.operator.register("loss_of_fives")
class FivesProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def create_operator(self, ctx, shapes, dtypes):
        return Fives()


LOSSES = {
    "SoftmaxOutput": (lambda F, x: F.SoftmaxOutput(x, F.zeros((1,))), OWN),
    "out_grad": (lambda F, x: F.SoftmaxOutput(x, F.zeros((1,)), out_grad=True), [[0, 0]]),
    "make_loss": (lambda F, x: F.make_loss(x * 3), [[3, 3]]),
    "MakeLoss": (lambda F, x: F.MakeLoss(x, grad_scale=2), [[2, 2]]),
    "linear": (lambda F, x: F.LinearRegressionOutput(x, F.ones((1, 2))), [[-0.5, -0.5]]),
    "logistic": (lambda F, x: F.LogisticRegressionOutput(x, F.ones((1, 2))), [[-0.25, -0.25]]),
    "absolute": (lambda F, x: F.MAERegressionOutput(x, F.ones((1, 2))), [[-0.5, -0.5]]),
    "hinge": (lambda F, x: F.SVMOutput(x, F.zeros((1,))), [[-2, 2]]),
    "Custom": (lambda F, x: F.Custom(x, op_type="loss_of_fives"), [[5, 5]]),
}


def loss(F, x):
    return F.SoftmaxOutput(x, F.zeros((1,)))


def gradient(function):
    x = tracked([[0, 0]])
    with autograd.record():
        head = function(x)
    head.backward()
    return values(x.grad)


@both
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_operator_acts_behind_blockgrad(name, hybridized):
    operator, own = LOSSES[name]
    assert gradient(block_of(lambda F, x: F.BlockGrad(operator(F, x)).sum(), hybridized)) == own


@pytest.mark.parametrize("name", LOSSES)
def test_each_does_in_an_executor(name):
    operator, own = LOSSES[name]
    net = sym.BlockGrad(operator(sym, sym.var("x")))
    executor = net.bind(mx.cpu(), [nd.zeros((1, 2))], [nd.ones((1, 2))])
    executor.forward(is_train=True)
    executor.backward()
    assert values(executor.grad_dict["x"]) == own


def paused(F, y):
    with autograd.pause():
        return y * 2


SHOWN = {
    "BlockGrad": (lambda F, y: F.BlockGrad(F.log(y)), OWN),
    "twice": (lambda F, y: F.BlockGrad(y) + F.BlockGrad(F.BlockGrad(y)), OWN),
    "beside a gradient": (lambda F, y: F.BlockGrad(y) + y, OWN),
    "argmax": (lambda F, y: F.argmax(y, axis=1), OWN),
    "detach": (lambda F, y: y.detach(), [[0, 0]]),
    "numpy detach": (lambda F, y: y.as_np_ndarray().detach().as_nd_ndarray(), [[0, 0]]),
    "detach of BlockGrad": (lambda F, y: F.BlockGrad(y).detach(), [[0, 0]]),
    "zeros_like": (lambda F, y: F.zeros_like(y), [[0, 0]]),
    "pause": (paused, [[0, 0]]),
}


@pytest.mark.parametrize("traced", ["nothing", "the loss", "the rest", "each", "all"])
@pytest.mark.parametrize("name", SHOWN)
def test_only_detach_and_pause_cut_it_wherever_the_trace_ends(name, traced):
    shown, own = SHOWN[name]
    first = block_of(loss, traced in ("the loss", "each"))
    rest = block_of(lambda F, y, x: shown(F, y) + x * 0, traced in ("the rest", "each"))
    whole = gluon.nn.HybridLambda(lambda F, x: rest(first(x), x))
    if traced == "all":
        whole.hybridize()
    assert gradient(whole) == own


@both
@pytest.mark.parametrize("used, own", [(0, OWN), (1, [[2, 2]])])
def test_an_unused_output_sends_nothing(hybridized, used, own):
    block = block_of(lambda F, x: [F.BlockGrad(loss(F, x)), x * 2], hybridized)
    assert gradient(lambda x: block(x)[used]) == own


@both
def test_nor_does_an_input_that_only_an_unused_output_reads(hybridized):
    block = block_of(lambda F, y, x: [F.BlockGrad(y), x * 2], hybridized)
    assert gradient(lambda x: block(loss(nd, x), x)[1]) == [[2, 2]]


@both
def test_no_zeros_flow_that_an_infinite_slope_could_turn_into_nan(hybridized):
    block = block_of(lambda F, x: loss(F, x) * F.sqrt(x), hybridized)
    assert gradient(lambda x: nd.BlockGrad(block(x))) == OWN


@both
@pytest.mark.parametrize("used, own", [(0, OWN), (1, [[2, 2]])])
def test_a_loss_inside_a_loop(hybridized, used, own):
    def forward(F, x):
        def step(row, states):
            return [loss(F, row), row * 2], states

        losses, doubles = F.contrib.foreach(step, x.expand_dims(0), [])[0]
        return [F.BlockGrad(losses), doubles]

    assert gradient(lambda x: block_of(forward, hybridized)(x)[used]) == own


@pytest.mark.parametrize("name", ["BlockGrad", "detach"])
def test_an_exported_graph_keeps_the_two_apart(tmp_path, name):
    shown, own = SHOWN[name]
    block = block_of(lambda F, x: shown(F, loss(F, x)) + x * 0)
    block(nd.zeros((1, 2)))
    block.export(str(tmp_path / "net"))
    assert gradient(gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), "data")) == own


def test_autograd_grad_sees_it_too():
    x = tracked([[0, 0]])
    with autograd.record():
        shown = nd.BlockGrad(loss(nd, x))
    np.testing.assert_array_equal(autograd.grad(shown, [x])[0].asnumpy(), OWN)
