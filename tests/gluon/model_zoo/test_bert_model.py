"""BERT's padding and inputs, and twelve layers of it in mixed precision."""

import numpy as np
import pytest
from bert_support import BASE, from_hub, narrow, relative_error
from shorthands import times_traced

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon.model_zoo import bert
from minigluon.support import config

LENGTHS = [9, 3, 6, 1]


def batch():
    tokens = np.random.RandomState(0).randint(1, 50, (4, 9))
    arrays = tokens, tokens % 2, LENGTHS
    return [nd.array(array, dtype="int32") for array in arrays]


def classifier(layers, use_pooler=True, dropout=0.0):
    mx.random.seed(0)
    encoder = bert.BERTModel(narrow(layers, dropout), use_pooler)
    net = bert.BERTClassifier(encoder, 3, dropout)
    net.initialize(mx.init.Normal(0.1))
    return net


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("use_pooler", [False, True])
def test_padding_changes_nothing(use_pooler, hybridized, on_reference):
    net, (tokens, types, lengths) = classifier(2, use_pooler), batch()
    net.hybridize(hybridized)
    alone = [net(tokens[i : i + 1, :n], types[i : i + 1, :n]) for i, n in enumerate(LENGTHS)]
    mask = nd.array(np.arange(9) < np.c_[LENGTHS], dtype="bool")
    for padding in (
        {"valid_length": lengths},
        {"mask": mask},
        {"mask": nd.ones((4, 9)), "valid_length": lengths.astype("float32")},
        {"mask": mask, "valid_length": nd.full(4, 99)},
    ):
        scores = net(tokens, types, **padding).asnumpy()
        assert relative_error(scores, nd.concat(*alone, dim=0).asnumpy()) < 1e-5


def test_token_types_matter_and_default_to_zero(on_reference):
    net, (tokens, types, _) = classifier(1), batch()
    np.testing.assert_array_equal(net(tokens).asnumpy(), net(tokens, types * 0).asnumpy())
    assert relative_error(net(tokens).asnumpy(), net(tokens, types).asnumpy()) > 0.01


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_row_of_only_padding_stays_finite(dtype, on_reference):
    net, (tokens, types, _) = classifier(1, use_pooler=False), batch()
    net.cast(dtype)
    with autograd.record():
        scores = net(tokens, types, nd.array([0, 3, 0, 9]))
    scores.backward()
    assert scores.dtype == np.dtype(dtype)
    assert nd.multi_all_finite(scores, *(p.grad() for p in net.collect_params().values()))


def test_one_trace_serves_every_shape(on_reference):
    net = classifier(1)
    net.hybridize()
    for size, length in ((2, 5), (3, 16)):
        assert net(nd.ones((size, length)), None, nd.ones(size)).shape == (size, 3)
    assert times_traced(net) == 1


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ([(2, 17)], "length from 1 to 16"),
        ([(5,)], "tokens must be"),
        ([(2, 5), (2,)], r"token_types must be of shape \(2, 5\)"),
        ([(2, 5), (2, 5), (1,)], "valid_length"),
        ([(2, 5), (2, 5), (2,), (1, 5)], "mask"),
    ],
)
def test_inputs_of_the_wrong_shape_are_named(shapes, complaint):
    net = classifier(1)
    net.hybridize()
    for block in (net, net.encoder):
        with pytest.raises(mx.MXNetError, match=complaint):
            block(*map(nd.ones, shapes))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: bert.BERTConfig(hidden_size=100), "divisor of hidden_size"),
        (lambda: bert.BERTConfig(num_hidden_layers=1.5), "num_hidden_layers"),
        (lambda: bert.BERTConfig(hidden_dropout_prob=2), "hidden_dropout_prob"),
        (lambda: bert.BERTModel("bert-base"), "from_pretrained"),
        (lambda: bert.BERTClassifier(narrow(1)), "encoder must be a BERTModel"),
    ],
)
def test_wrong_settings_are_named(make, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        make()


def train(net, steps, rate=1e-3):
    """Return the loss before each step that was taken, and the first step's gradients."""
    net.hybridize()
    parameters, losses, gradients = net.collect_params(), [], []
    trainer = gluon.Trainer(parameters, "adamw", {"learning_rate": rate, "epsilon": 1e-4})
    scaler = amp.init_trainer(trainer)
    while len(losses) < steps:
        mx.random.seed(len(losses))  # A skipped step is repeated with the same dropout.
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(*batch()), nd.array([0, 1, 2, 1]))
            with amp.scale_loss(loss, trainer) as scaled:
                scaled.backward()
        amp.unscale(trainer)
        trainer.step(4)
        assert scaler.skipped_steps < 12
        if trainer.optimizer.num_update > len(losses):
            losses.append(loss.mean().asscalar())
            gradients = gradients or [p.grad().asnumpy().ravel() for p in parameters.values()]
    return np.array(losses), np.concatenate(gradients)


def follows_float32(make, dtype, tolerance, steps, rate=1e-3, exact_on="reference", **settings):
    with config.override(backend=exact_on):
        exact_losses, exact_gradients = train(make(), steps, rate)
    amp.init(dtype)
    net = make()
    with config.override(**settings):
        losses, gradients = train(net, steps, rate)
    assert 1e-5 < relative_error(gradients, exact_gradients) < tolerance
    np.testing.assert_allclose(losses, exact_losses, rtol=tolerance)
    return net, losses


def assert_fused(net):
    with autograd.record():
        report = mx.explain(net, *batch())
    assert {step.kind for step in report.forward + report.backward} <= {"fused", "library", "copy"}
    assert len(report.forward) < report.operators


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float16", 1e-2), pytest.param("bfloat16", 1e-1, marks=pytest.mark.slow)],
)
def test_twelve_fused_layers_train_in_mixed_precision(dtype, tolerance):
    net, losses = follows_float32(lambda: classifier(12, dropout=0.05), dtype, tolerance, 8)
    assert losses[-1] < 0.8 * losses[0]
    assert_fused(net)


@pytest.mark.slow
def test_the_published_twelve_layers_train_in_float16():
    def pretrained():
        mx.random.seed(0)
        net = bert.BERTClassifier(from_hub(bert.BERTModel, BASE), 3)
        net.classifier.initialize(mx.init.Normal(0.02))
        return net

    net, losses = follows_float32(pretrained, "float16", 3e-2, 5, rate=2e-5, exact_on="auto")
    assert losses[-1] < 0.95 * losses[0]
    assert_fused(net)


def test_twelve_layers_train_in_float16_under_the_naive_engine():
    follows_float32(lambda: classifier(12, dropout=0.05), "float16", 1e-2, 2, naive=True)
