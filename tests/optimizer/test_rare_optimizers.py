"""The rarer optimizers. The figures are MXNet 1.9.1's."""

import json
from pathlib import Path

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd

RUNS = json.loads(Path(__file__).with_name("mxnet_optimizer_runs.json").read_text())


def steps(updater, weights, first, last):
    for t in range(first, last):
        grads = [nd.array(np.sin(np.arange(4).reshape(2, 2) + t + 9 * i)) for i in range(2)]
        updater([0, 1], grads, weights)


@pytest.mark.parametrize("name, options, due", RUNS, ids=[run[0] for run in RUNS])
def test_steps_equal_mxnet_even_when_resumed(name, options, due):
    options = {"learning_rate": 0.2, "rescale_grad": 0.7, "clip_gradient": 0.6, **options}
    first, second = (mx.optimizer.Updater(mx.optimizer.create(name, **options)) for _ in range(2))
    weights = [nd.array([[1, -2], [0.5, 3]]) * (i + 1) for i in range(2)]
    steps(first, weights, 0, 3)
    second.set_states(first.get_states(dump_optimizer=True))
    steps(second, weights, 3, 6)
    np.testing.assert_allclose(nd.stack(*weights).asnumpy().ravel(), due, 1e-4, 1e-5)


def test_nadam_follows_pytorch_however_many_weights_there_are():
    torch = pytest.importorskip("torch")
    weights = [nd.array([[1, -2], [0.5, 3]]) * (i + 1) for i in range(2)]
    theirs = [torch.tensor(weight.asnumpy()) for weight in weights]
    peer = torch.optim.NAdam(theirs, 0.1, weight_decay=0.1)
    steps(mx.optimizer.Updater(mx.optimizer.Nadam(0.1, wd=0.1)), weights, 0, 60)
    for t in range(60):
        for i, weight in enumerate(theirs):
            weight.grad = torch.sin(torch.arange(4.0).reshape(2, 2) + t + 9 * i)
        peer.step()
    np.testing.assert_allclose(nd.stack(*weights).asnumpy(), torch.stack(theirs), atol=1e-4)


def test_sgld_adds_noise_of_the_right_size():
    mx.random.seed(0)
    weight = nd.zeros(10_000)
    mx.optimizer.SGLD(learning_rate=0.25).update(0, weight, nd.ones(10_000) * 8, None)
    np.testing.assert_allclose([weight.asnumpy().mean(), weight.asnumpy().std()], [-1, 0.5], 0.03)


def test_adamax_leaves_a_weight_whose_gradient_is_zero():
    weight = nd.ones(2)
    mx.optimizer.Updater(mx.optimizer.Adamax())(0, nd.zeros(2), weight)
    assert weight.asnumpy().tolist() == [1, 1]


@pytest.mark.parametrize(
    "scale, moves", [(0.5, True), (0, False), (np.inf, False), (np.nan, False)]
)
def test_adamw_on_lists_skips_a_step_with_a_useless_scale(scale, moves):
    weights, grads = [nd.ones(2, dtype="float16")], [nd.ones(2, dtype="float16")]
    mean, var, master = [nd.zeros(2)], [nd.zeros(2)], [nd.ones(2)]
    nd.contrib.multi_mp_adamw_update(
        weights, grads, mean, var, master, scale, [1], [2], [1e-6], out=weights
    )
    np.testing.assert_allclose(mean[0].asnumpy(), 0.05 * moves, 1e-6)
    np.testing.assert_allclose(master[0].asnumpy(), 1 - 1e-6 * (10**0.5 + 2) * moves, 1e-7)


def test_lamb_on_lists_equals_the_optimizer():
    ours, due, grad = nd.array([1, -2]), nd.array([1, -2]), nd.array([3, 1])
    nd.contrib.multi_lamb_update(
        [ours], [grad], [nd.zeros(2)], [nd.zeros(2)], [1], [0.1], [0.2], out=[ours]
    )
    mx.optimizer.Updater(mx.optimizer.LAMB(0.1, wd=0.2))(0, grad, due)
    np.testing.assert_allclose(ours.asnumpy(), due.asnumpy(), 1e-5)


@pytest.mark.parametrize("method", ["update", "update_multi_precision"])
def test_an_optimizer_takes_lists(method):
    weights = [nd.ones(1), nd.ones(1)]
    getattr(mx.optimizer.SGD(learning_rate=1), method)(
        [0, 1], weights, [nd.ones(1), -nd.ones(1)], [None, None]
    )
    assert [weight.asscalar() for weight in weights] == [0, 2]


def test_lars_decays_only_weights_unless_a_symbol_says_otherwise():
    names = {0: "a_weight", 1: "b_gamma"}
    lars = mx.optimizer.LARS(wd=1, sym=mx.sym.var("a_weight", wd_mult=0.5), param_idx2name=names)
    assert lars._get_wds([0, 1]) == [0.5, 0]
