"""Errors that come after the forward pass still name their source."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.compiler.backend import reference
from minigluon.gluon import nn
from minigluon.support import config


@mx.operator.register("raises_in_backward")
class Properties(mx.operator.CustomOpProp):
    def create_operator(self, *unused):
        return Raising()


class Raising(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, *unused, **named):
        raise ValueError("no gradient")


class Misshapen(autograd.Function):
    def forward(self, x):
        return x * 2

    def backward(self, head):
        return nd.ones(7)


def recorded(function, x):
    x.attach_grad()
    with autograd.record():
        return nn.Lambda(function, prefix="inner_")(x)


def place(function):
    return f"in inner at {__file__}:{function.__code__.co_firstlineno}"


@pytest.mark.parametrize("naive", [False, True])
def test_an_imperative_backward_pass_names_the_forward_line(naive):
    calls = [
        ("Custom", lambda x: nd.Custom(x, op_type="raises_in_backward")),
        ("Custom", lambda x: nd.Custom(x, op_type="raises_in_backward")),  # The cached program.
        ("Misshapen", lambda x: Misshapen()(x)),
    ]
    for operator, function in calls:
        with config.override(naive=naive), pytest.raises(mx.MXNetError) as caught:
            recorded(function, nd.ones(2)).backward()
        assert str(caught.value).count(f"{operator} {place(function)}") == 1


@pytest.mark.parametrize("size", [2, 2**24])
def test_running_out_of_memory_names_the_operator_and_a_large_ones_line(size, monkeypatch):
    def fail(*unused):
        raise MemoryError("none left")

    function, x = (lambda x: nd.max(x)), nd.from_numpy(np.zeros(size, np.float32))
    with config.override(backend="reference"):
        y = recorded(function, x)
        monkeypatch.setattr(reference, "_straight_line", lambda *_: fail)
        with pytest.raises(MemoryError) as caught:
            y.backward()
    assert str(caught.value).endswith(f"of max {place(function)}" if size > 2 else "of max")


def stepped(optimizer, gradient, check="all", **options):
    net = nn.Dense(1, in_units=1, prefix="net_")
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, options)
    for bias_gradient in (1, gradient):
        with autograd.record():
            y = net(nd.ones((1, 1)))
        y.backward()
        net.bias.grad()[:] = bias_gradient
        with config.override(finite=check):
            trainer.step(1)
    return net.bias.data().asscalar()


@pytest.mark.parametrize(
    ("optimizer", "gradient", "options", "complaint"),
    [
        ("SGD", 1e38, {"learning_rate": 100}, "it made NaN or infinity in the update of net_bias"),
        ("Adam", 1e30, {}, "it made NaN or infinity in the update of net_bias"),  # In its state.
        ("SGD", np.nan, {}, "NaN or infinity reached net_bias from its argument grad"),
    ],
)
def test_an_update_that_is_not_finite_is_named(optimizer, gradient, options, complaint):
    with pytest.raises(FloatingPointError, match=rf"^{optimizer} at .*errors.py:\d+: {complaint}$"):
        stepped(optimizer, gradient, **options)


def test_an_update_passes_if_it_leaves_nothing_that_is_sought():
    assert np.isfinite(stepped("sgd", np.inf, clip_gradient=1))
    assert stepped("sgd", np.inf, "nan") == -np.inf


@pytest.mark.parametrize("hybridize", [False, True])
def test_finite_gradients_that_overflow_in_their_sum_are_found(hybridize):
    block, x = nn.HybridLambda(lambda F, x: x * 3e38 + x * 2e38), nd.zeros(1)
    block.hybridize(hybridize)
    x.attach_grad()
    with config.override(finite="all", backend="reference"):
        with autograd.record():
            y = block(x)
        with pytest.raises(FloatingPointError, match="its gradient holds NaN or infinity"):
            y.backward()


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_forward_pass_that_runs_out_of_memory_names_the_operator(hybridize):
    def function(F, x):
        return F.sum(x), F.tile(x, (2**22, 2**22))

    block = nn.HybridLambda(function, prefix="inner_")
    block.hybridize(hybridize)
    with pytest.raises(MemoryError, match=r"is float32.8388608, 12582912., from tile") as caught:
        block(nd.ones((2, 3)))
    assert f"in inner at {__file__}:{function.__code__.co_firstlineno + 1}" in str(caught.value)
