"""AdamW, LAMB, clipping and accumulated gradients."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd, optimizer
from minigluon.gluon import nn
from minigluon.support import config

START = [0.5, -1, 2, 0.25]
GRADS = [[1, -2, 0.5, 3], [-0.5, 4, 0.25, 1], [2, 0.1, -1, -3]]


def after(name, start=START, grads=GRADS, **options):
    updater = optimizer.get_updater(optimizer.create(name, learning_rate=0.1, **options))
    weight = nd.array(start)
    for grad in grads:
        updater(0, nd.array(grad), weight)
    return weight.asnumpy()


# The results are MXNet 1.9.1's.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.167504, -1.021396, 1.793698, -0.014662]),
        (
            {"wd": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.8},
            [0.156212, -0.873949, 1.727635, -0.037466],
        ),
        ({"wd": 0.1, "bias_correction": False}, [0.165129, -1.012353, 1.777578, -0.009762]),
        ({"wd": 0.1, "lower_bound": 3}, [0.008832, -0.992384, 1.628606, -0.086260]),
        ({"wd": 0.1, "upper_bound": 1}, [0.335486, -0.995316, 1.872519, 0.135031]),
    ],
)
def test_lamb_gives_mxnets_numbers(options, expected):
    np.testing.assert_allclose(after("lamb", **options), expected, atol=3e-6)


def test_lamb_copes_with_norms_of_zero():
    np.testing.assert_allclose(after("lamb", [0, 0], [[1, -2]]), [-0.1, 0.1], rtol=1e-4)
    assert after("lamb", [1, 2], [[0, 0]]).tolist() == [1, 2]


def test_lamb_refuses_crossed_bounds():
    with pytest.raises(mx.MXNetError, match="upper_bound"):
        optimizer.LAMB(lower_bound=2, upper_bound=1)


@pytest.mark.parametrize(
    ("name", "options"), [("adamw", {}), ("adamw", {"correct_bias": False}), ("lamb", {})]
)
def test_several_weights_follow_the_formula_each_with_its_own_count(name, options):
    draw = np.random.default_rng(0).normal
    expected = [draw(size=shape) for shape in [(300, 70), (1,)]]
    weights, means, squares, counts = [nd.array(w) for w in expected], [0, 0], [0, 0], [0, 0]
    made = optimizer.create(name, learning_rate=0.1, wd=0.2, epsilon=0.01, **options)
    updater = optimizer.get_updater(made)
    for due in ([0, 1], [1], [0, 1], [0, 1]):
        grads = [draw(size=expected[i].shape) for i in due]
        updater(due, [nd.array(grad) for grad in grads], [weights[i] for i in due])
        for i, grad in zip(due, grads):
            counts[i] += 1
            m = means[i] = 0.9 * means[i] + 0.1 * grad
            v = squares[i] = 0.999 * squares[i] + 0.001 * grad**2
            if not options:
                m, v = m / (1 - 0.9 ** counts[i]), v / (1 - 0.999 ** counts[i])
            direction = m / (np.sqrt(v) + 0.01) + 0.2 * expected[i]
            trust = np.linalg.norm(expected[i]) / np.linalg.norm(direction) if name == "lamb" else 1
            expected[i] = expected[i] - 0.1 * trust * direction
    for weight, wanted in zip(weights, expected):
        np.testing.assert_allclose(weight.asnumpy(), wanted, atol=2e-5)


def test_adamw_gives_pytorchs_numbers():
    torch = pytest.importorskip("torch", reason="the `peers` extra is not installed")
    weight = torch.tensor(START)
    theirs = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.3)
    for grad in GRADS:
        weight.grad = torch.tensor(grad)
        theirs.step()
    np.testing.assert_allclose(after("adamw", wd=0.3), weight.numpy(), atol=5e-6)


class Regression:
    def __init__(self, name="adamw", grad_req="write", hybridized=True):
        mx.random.seed(0)
        self.x, self.y = nd.random.normal(shape=(12, 3)), nd.random.normal(shape=(12, 1))
        self.net = nn.HybridSequential()
        self.net.add(nn.Dense(5, "tanh", in_units=3), nn.Dense(1, in_units=5))
        self.net.initialize()
        self.net.hybridize(hybridized)
        self.parameters = self.net.collect_params()
        self.parameters.setattr("grad_req", grad_req)
        self.trainer = gluon.Trainer(self.parameters, name, {"learning_rate": 0.1})

    def backward(self, rows=slice(None)):
        with autograd.record():
            loss = gluon.loss.L2Loss()(self.net(self.x[rows]), self.y[rows])
        loss.backward()

    def flat(self, what):
        return np.concatenate(
            [getattr(p, what)().asnumpy().ravel() for p in self.parameters.values()]
        )


@pytest.mark.parametrize("hybridized", [False, True])
def test_accumulated_parts_train_as_the_whole_batch_does(hybridized):
    whole, parts = Regression(), Regression(grad_req="add", hybridized=hybridized)
    for _ in range(3):
        whole.backward()
        for start in (0, 4, 8):
            parts.backward(slice(start, start + 4))
        np.testing.assert_allclose(parts.flat("grad"), whole.flat("grad"), atol=1e-5)
        whole.trainer.step(12)
        parts.trainer.step(12)
        assert parts.flat("grad").any()
        parts.parameters.zero_grad()
    np.testing.assert_allclose(parts.flat("data"), whole.flat("data"), atol=1e-4)


@pytest.mark.parametrize("check_isfinite", [False, True])
def test_a_clipped_step_keeps_its_direction_and_has_the_allowed_length(check_isfinite):
    model = Regression("sgd")
    model.backward()
    before, gradient = model.flat("data"), model.flat("grad")
    grads = [parameter.grad() for parameter in model.parameters.values()]
    norm = float(gluon.utils.clip_global_norm(grads, 0.01, check_isfinite))
    model.trainer.step(1)
    assert norm == pytest.approx(np.linalg.norm(gradient)) and norm > 0.01
    np.testing.assert_allclose(before - model.flat("data"), 1e-3 * gradient / norm, atol=2e-8)


@pytest.mark.parametrize("name", ["adamw", "lamb"])
def test_saved_states_resume_the_run(name, tmp_path):
    first, second = Regression(name), Regression(name)
    with config.override(backend="reference"):
        first.backward()
        first.trainer.step(12)
        first.net.save_parameters(tmp_path / "weights")
        first.trainer.save_states(tmp_path / "states")
        second.net.load_parameters(tmp_path / "weights")
        second.trainer.load_states(tmp_path / "states")
        for model in (first, second):
            model.backward()
            model.trainer.step(12)
    np.testing.assert_array_equal(first.flat("data"), second.flat("data"))


@pytest.mark.parametrize("name", ["adamw", "lamb"])
def test_a_sparse_gradient_gives_what_the_dense_one_does(name, on_reference):
    def table(sparse):
        layer = gluon.nn.Embedding(3, 2, sparse_grad=sparse)
        layer.initialize("ones")
        trainer = gluon.Trainer(layer.collect_params(), name, {"learning_rate": 0.1, "wd": 0.5})
        trainer.optimizer.lazy_update = True  # As states of version 1 say.
        for row in (0, 1):
            with autograd.record():
                loss = layer(nd.array([row]))
            loss.backward()
            trainer.step(1)
        return layer.weight.data().asnumpy()

    np.testing.assert_array_equal(table(True), table(False))
    assert table(True).max() < 1
    with pytest.raises(mx.MXNetError, match="lazy_update must be False"):
        mx.optimizer.create(name, lazy_update=True)
