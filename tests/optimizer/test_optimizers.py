import copy

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd, optimizer
from minigluon.base import MXNetError
from minigluon.lr_scheduler import CosineScheduler, FactorScheduler
from minigluon.optimizer import fused

COMMON = {"learning_rate": 0.1, "wd": 0.25, "rescale_grad": 0.5}


def sgd(w, g, s, t, clip, momentum=0):
    s[0] = momentum * s[0] - 0.1 * (clip(g) + 0.25 * w)
    return w + s[0]


def nag(w, g, s, t, clip, momentum=0):
    new = w + momentum**2 * s[0] - (1 + momentum) * 0.1 * (clip(g) + 0.25 * w)
    s[0] = momentum * s[0] - 0.1 * (clip(g) + 0.25 * new)
    return new


def adam(w, g, s, t, clip, beta1=0.9, epsilon=1e-8):
    g = clip(g + 0.25 * w)
    s[0], s[1] = beta1 * s[0] + (1 - beta1) * g, 0.999 * s[1] + 0.001 * g**2
    return w - 0.1 * (1 - 0.999**t) ** 0.5 / (1 - beta1**t) * s[0] / (s[1] ** 0.5 + epsilon)


def rmsprop(w, g, s, t, clip, centered=False, gamma2=0, clip_weights=np.inf):
    g = clip(g + 0.25 * w)
    s[0], s[1] = 0.9 * s[0] + 0.1 * g**2, 0.9 * s[1] + 0.1 * g * centered
    s[2] = gamma2 * s[2] - 0.1 * g / (s[0] - s[1] ** 2 + 1e-8) ** 0.5
    return np.clip(w + s[2], -clip_weights, clip_weights)


RULES = [
    (sgd, {}),
    (sgd, {"momentum": 0.9}),
    (nag, {}),
    (nag, {"momentum": 0.9}),
    (adam, {"beta1": 0.7, "epsilon": 0.01}),
    (rmsprop, {"clip_weights": 0.6}),
    (rmsprop, {"centered": True, "gamma2": 0.5}),
]


def after(steps, updater, weight, grad):
    for _ in range(steps):
        updater(0, grad, weight)
    return weight.asnumpy().astype(np.float64)


@pytest.mark.parametrize(
    ("dtype", "limit", "error"), [("float32", None, 1e-5), ("float64", 0.4, 1e-12)]
)
@pytest.mark.parametrize(("rule", "options"), RULES)
def test_each_rule_follows_its_formula(rule, options, dtype, limit, error):
    generator = np.random.default_rng(0)
    expected = [generator.normal(size=shape) for shape in [(3, 11), (3, 11), (1,)]]
    weights, states = [nd.array(w, dtype=dtype) for w in expected], np.zeros((3, 3)).tolist()
    made = optimizer.create(rule.__name__, clip_gradient=limit, **COMMON, **options)
    updater = optimizer.get_updater(made)

    def clip(g):
        return g if limit is None else np.clip(g, -limit, limit)

    for step in range(1, 5):
        grads = [generator.normal(size=w.shape) for w in expected]
        updater([0, 1, 2], [nd.array(g, dtype=dtype) for g in grads], weights)
        expected = [
            rule(w, g / 2, s, step, clip, **options) for w, g, s in zip(expected, grads, states)
        ]
    for weight, wanted in zip(weights, expected):
        np.testing.assert_allclose(weight.asnumpy(), wanted, atol=error)


def test_new_settings_take_effect_and_build_no_program(monkeypatch):
    made = optimizer.SGD(learning_rate=1, momentum=0.5, clip_gradient=9)
    updater, weight, grad = optimizer.Updater(made), nd.zeros(1), nd.ones(1)
    assert after(1, updater, weight, grad) == -1
    monkeypatch.setattr(fused, "_compiled", None)
    made.set_learning_rate(2)
    made.wd, made.momentum, made.rescale_grad, made.clip_gradient = 1, 0.25, 8, 4
    assert after(1, updater, weight, grad) == -1 - 0.25 - 2 * (4 - 1)


def test_clipping_and_momentum_can_be_turned_on_later():
    made = optimizer.SGD(learning_rate=1)
    updater, weight, grad = optimizer.Updater(made), nd.zeros(1), nd.array([4])
    assert after(1, updater, weight, grad) == -4
    made.clip_gradient = 1
    assert after(1, updater, weight, grad) == -5
    made.momentum = 0.5
    assert after(2, updater, weight, grad) == -7.5


def test_multipliers_go_by_index_or_name_and_spare_biases():
    made = optimizer.SGD(learning_rate=1, wd=1, param_idx2name={0: "a_weight", 1: "a_bias"})
    made.set_lr_mult({"a_weight": 2, 1: 3})
    weights = [nd.ones(1) for _ in range(3)]
    optimizer.Updater(made)([0, 1, 2], [nd.ones(1)] * 3, weights)
    assert [weight.asscalar() for weight in weights] == [-3, -2, -1]


def test_the_scheduler_sees_counts_from_one_after_the_beginning():
    made = optimizer.SGD(lr_scheduler=lambda count: 10.0**count, begin_num_update=1)
    assert after(2, optimizer.Updater(made), nd.zeros(1), nd.ones(1)) == -1100
    with pytest.raises(UserWarning, match="lr_scheduler"):
        made.set_learning_rate(1)


def test_a_chosen_rate_replaces_that_of_any_scheduler():
    assert optimizer.SGD(learning_rate=2, lr_scheduler=CosineScheduler(9)).learning_rate == 2
    assert optimizer.SGD(lr_scheduler=FactorScheduler(9, base_lr=3)).learning_rate == 3
    assert optimizer.Adam(lr_scheduler=CosineScheduler(9, base_lr=3)).learning_rate == 3
    assert optimizer.Adam(lr_scheduler=FactorScheduler(9)).learning_rate == 0.001


class Plain(optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        self._update_count(index)
        weight -= self._get_lr(index) * grad


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", [optimizer.SGD, optimizer.Adam, Plain])
def test_a_float32_copy_keeps_small_steps_and_follows_outside_writes(kind, dtype):
    def train(multi_precision):
        updater = optimizer.Updater(kind(learning_rate=2**-13, multi_precision=multi_precision))
        weight, grad = nd.ones(1, dtype=dtype), nd.ones(1, dtype=dtype)
        trained = after(32, updater, weight, grad)
        weight[:] = 5
        return trained, after(1, updater, weight, grad)

    assert train(False) == (1, 5) and train(True) == (1 - 2**-8, 5)


def test_adam_remembers_small_float16_gradients():
    weight, grad = nd.zeros(1, dtype="float16"), nd.array([1e-3], dtype="float16")
    assert after(10, optimizer.Updater(optimizer.Adam()), weight, grad) == pytest.approx(
        -0.01, 0.01
    )


def test_a_decaying_state_ends_at_zero_rather_than_at_a_denormal():
    updater, weight = optimizer.Updater(optimizer.SGD(momentum=0.9)), nd.zeros(1)
    after(1, updater, weight, nd.array([1e-35]))
    after(30, updater, weight, nd.zeros(1))
    assert updater.states[0].asscalar() == 0


def test_an_override_of_a_built_in_optimizer_is_called():
    class Ascent(optimizer.Adam):
        def update(self, index, weight, grad, state):
            super().update(index, weight, -grad, state)

    class Frozen(optimizer.Adam):
        def _get_lr(self, index):
            return 0

    ends = [
        after(3, optimizer.Updater(kind()), nd.zeros(1), nd.ones(1))
        for kind in (optimizer.Adam, Ascent, Frozen)
    ]
    assert ends[0] == -ends[1] == pytest.approx(-0.003, 1e-4) and ends[2] == 0


def test_weights_may_lie_on_different_contexts():
    weights = [nd.zeros(1, ctx=mx.cpu(i)) for i in range(2)]
    optimizer.Updater(optimizer.SGD(learning_rate=1))([0, 1], [w + 1 for w in weights], weights)
    assert [weight.asscalar() for weight in weights] == [-1, -1]


def test_a_copied_updater_goes_its_own_way():
    first = optimizer.Updater(optimizer.SGD(learning_rate=1, momentum=0.5))
    after(1, first, nd.zeros(1), nd.ones(1))
    second = optimizer.Updater(optimizer.SGD(learning_rate=1, momentum=0.5))
    second.set_states(first.get_states())
    for updater in (first, second, copy.deepcopy(first)):
        assert after(1, updater, nd.zeros(1), nd.ones(1)) == -1.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optimizer.create("adman"), "adam.*got 'adman'"),
        (lambda: optimizer.create("adam", momentum=0.9), "Adam: .*'momentum'"),
        (lambda: optimizer.Adam(beta1=1), "beta1"),
        (lambda: optimizer.SGD(learning_rate="0.1"), "learning_rate"),
        (lambda: optimizer.SGD().update(0, nd.ones(2), nd.ones(3), None), r"got float32\[3\]"),
        (lambda: optimizer.Adam().update(0, nd.ones(2), nd.ones(2), None), "create_state"),
        (lambda: optimizer.SGD().update(0, *[nd.ones(2, dtype="int32")] * 2, None), "floating"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
