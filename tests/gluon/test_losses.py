"""Every loss against a NumPy formula, and at the extremes."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax, xlogy

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import loss

both_modes = pytest.mark.parametrize("hybridize", [False, True], ids=["imperative", "hybridized"])

_random = np.random.default_rng(0)
PRED, OTHER, THIRD = _random.normal(size=(3, 3, 4))
SIGNS, CLASSES, COUNTS = np.sign(OTHER), np.array([3, 0, 1]), np.array([[0, 1, 2, 5]] * 3)
BITS, SHARES, WEIGHTS = (SIGNS + 1) / 2, COUNTS / 8, np.array([[1.0], [0.0], [2.0]])


def binary(p, label, positive=1):
    return -(positive * label * np.log(p) + (1 - label) * np.log(1 - p))


def huber(error, rho):
    return np.where(error > rho, error - rho / 2, error**2 / (2 * rho))


def divergence(target, log_probability):
    return (xlogy(target, target) - target * log_probability).sum(1)


def stirling(count):
    return np.where(count > 1, xlogy(count + 0.5, count.clip(1)) - count + 0.91893853, 0)


def cosine(x):
    cos = (x * OTHER).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(OTHER, axis=1)
    return np.where([True, False, False], 1 - cos, (cos + 0.3).clip(0))[:, None]


def smoothed_metric(x):
    distances = ((x[:, None] - OTHER) ** 2).sum(2)
    return divergence(0.15 + 0.55 * np.eye(3), log_softmax(-distances, 1))


# The loss, its inputs, and its value as a function of the first input.
CASES = [
    (loss.L2Loss(), [PRED, OTHER.ravel()], lambda x: ((x - OTHER) ** 2).mean(1) / 2),
    (loss.L1Loss(3, batch_axis=1), [PRED, OTHER], lambda x: 3 * abs(x - OTHER).mean(0)),
    (loss.L1Loss(), [PRED, OTHER, THIRD[0]], lambda x: (abs(x - OTHER) * THIRD[0]).mean(1)),
    (loss.HuberLoss(0.7), [PRED, OTHER], lambda x: huber(abs(x - OTHER), 0.7).mean(1)),
    (loss.SigmoidBCELoss(), [PRED, SHARES], lambda x: binary(expit(x), SHARES).mean(1)),
    (
        loss.SigmoidBCELoss(),
        [PRED, BITS, WEIGHTS, COUNTS[:1]],
        lambda x: (binary(expit(x), BITS, COUNTS) * WEIGHTS).mean(1),
    ),
    (
        loss.SigmoidBCELoss(from_sigmoid=True),
        [expit(PRED), BITS, None, COUNTS[:1]],
        lambda x: binary(x, BITS, COUNTS).mean(1),
    ),
    (loss.LogisticLoss(), [PRED, SIGNS], lambda x: np.log1p(np.exp(-x * SIGNS)).mean(1)),
    (
        loss.LogisticLoss(label_format="binary"),
        [PRED, BITS],
        lambda x: binary(expit(x), BITS).mean(1),
    ),
    (loss.SoftmaxCELoss(), [PRED, CLASSES], lambda x: -log_softmax(x, 1)[range(3), CLASSES]),
    (
        loss.SoftmaxCELoss(axis=0, from_logits=True, batch_axis=1),
        [PRED.T, CLASSES],
        lambda x: -x[CLASSES, range(3)],
    ),
    (
        loss.SoftmaxCELoss(sparse_label=False),
        [PRED, SHARES, WEIGHTS],
        lambda x: -(log_softmax(x, 1) * SHARES * WEIGHTS).sum(1),
    ),
    (loss.KLDivLoss(), [PRED, SHARES], lambda x: divergence(SHARES, x)),
    (loss.KLDivLoss(False), [PRED, SHARES], lambda x: divergence(SHARES, log_softmax(x, 1))),
    (loss.HingeLoss(0.5), [PRED, SIGNS], lambda x: (0.5 - x * SIGNS).clip(0).mean(1)),
    (loss.SquaredHingeLoss(), [PRED, SIGNS], lambda x: ((1 - x * SIGNS).clip(0) ** 2).mean(1)),
    (
        loss.TripletLoss(2, weight=3),
        [PRED, OTHER, THIRD],
        lambda x: 3 * (((x - OTHER) ** 2 - (x - THIRD) ** 2).sum(1) + 2).clip(0),
    ),
    (loss.PoissonNLLLoss(), [PRED, COUNTS], lambda x: (np.exp(x) - COUNTS * x).mean()[None]),
    (
        loss.PoissonNLLLoss(from_logits=False, compute_full=True),
        [np.exp(PRED), COUNTS],
        lambda x: (x - COUNTS * np.log(x) + stirling(COUNTS)).mean()[None],
    ),
    (loss.CosineEmbeddingLoss(margin=-0.3), [PRED, OTHER, [1, -1, -1]], cosine),
    (loss.SDMLLoss(weight=2), [PRED, OTHER], lambda x: 2 * smoothed_metric(x)),
]


def evaluate(block, inputs, hybridize=False, dtype="float32"):
    """Return the loss, and the gradient of its sum with respect to the first input."""
    arrays = [None if array is None else nd.array(array, dtype=dtype) for array in inputs]
    arrays[0].attach_grad()
    block.hybridize(hybridize)
    with autograd.record():
        output = block(*arrays)
    output.backward()
    return output.asnumpy(), arrays[0].grad.asnumpy()


def test_every_loss_has_a_case():
    classes = {getattr(loss, name) for name in loss.__all__}
    # CTC is tested with the sequence operators.
    assert {type(block) for block, _, _ in CASES} == classes - {loss.Loss, loss.CTCLoss}


@both_modes
@pytest.mark.parametrize(
    ("block", "inputs", "formula"), CASES, ids=[type(case[0]).__name__ for case in CASES]
)
def test_values_and_gradients_follow_the_formula(block, inputs, formula, hybridize):
    output, gradient = evaluate(block, inputs, hybridize)
    x = inputs[0]
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(formula(x + step) - formula(x - step)).sum() / 2e-6 for step in steps]
    assert output.shape == formula(x).shape
    np.testing.assert_allclose(output, formula(x), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-4, atol=1e-5)


@both_modes
@pytest.mark.parametrize("block", [loss.SigmoidBCELoss(), loss.LogisticLoss(label_format="binary")])
def test_binary_losses_are_exact_at_zero_and_at_huge_logits(block, hybridize):
    output, gradient = evaluate(block, [[0, 0, 1e4, -1e4, 30], [1, 0, 0, 1, 1]], hybridize)
    np.testing.assert_allclose(output, [np.log(2), np.log(2), 1e4, 1e4, np.exp(-30)], rtol=1e-5)
    np.testing.assert_allclose(gradient, [-0.5, 0.5, 1, -1, 0], atol=1e-6)


@both_modes
def test_softmax_cross_entropy_survives_huge_and_masked_scores(hybridize):
    scores = np.array([[1e4, -1e4, 0], [0, 0, -np.inf]])
    output, gradient = evaluate(loss.SoftmaxCELoss(), [scores, [1, 0]], hybridize)
    np.testing.assert_allclose(output, [2e4, np.log(2)], rtol=1e-6)
    np.testing.assert_allclose(gradient, softmax(scores, 1) - np.eye(3)[[1, 0]], atol=1e-6)


@both_modes
@pytest.mark.parametrize(
    ("block", "inputs", "expected"),
    [
        (loss.SigmoidBCELoss(from_sigmoid=True), [[0, 1], [0, 1]], [0, 0]),
        (loss.KLDivLoss(), [[[-2, -1]], [[0, 1]]], [1]),
        (loss.HuberLoss(), [[1000], [0]], [999.5]),
        (loss.CosineEmbeddingLoss(), [[[0, 0], [3e4, 0]], [[1, 1], [3e4, 0]], [1, 1]], [[1], [0]]),
    ],
    ids=["certain", "impossible class", "large error", "zero and long vectors"],
)
def test_float16_stays_finite(block, inputs, expected, hybridize):
    output, gradient = evaluate(block, inputs, hybridize, "float16")
    np.testing.assert_allclose(output, expected, atol=1e-3)
    assert np.isfinite(gradient).all()


@both_modes
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS.ravel()], ids=["column", "vector"])
def test_one_weight_for_each_sample_weights_that_sample(weights, hybridize):
    output, _ = evaluate(loss.SoftmaxCELoss(), [PRED, CLASSES, weights], hybridize)
    expected = -log_softmax(PRED, 1)[range(3), CLASSES] * WEIGHTS.ravel()
    np.testing.assert_allclose(output, expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float64"])
def test_class_numbers_may_have_any_dtype(dtype):
    output = loss.SoftmaxCELoss()(nd.array(PRED), nd.array(CLASSES, dtype=dtype))
    np.testing.assert_allclose(output.asnumpy(), -log_softmax(PRED, 1)[range(3), CLASSES], 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: loss.L2Loss(weight="heavy"), "L2Loss: weight"),
        (lambda: loss.HuberLoss(rho=0), "HuberLoss: rho"),
        (lambda: loss.LogisticLoss(label_format="text"), "label_format"),
        (lambda: loss.SDMLLoss(batch_axis=1), "batch_axis"),
        (lambda: loss.SDMLLoss()(nd.ones((1, 4)), nd.ones((1, 4))), "batch of 2"),
        (lambda: loss.L2Loss()(nd.ones((3, 4)), nd.ones((3, 1))), r"3, 1"),
        (lambda: loss.L2Loss()(nd.ones(3), nd.ones(3), 2.0), "sample_weight"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
