import math

import numpy as np
import pytest
from sklearn import metrics as reference

import minigluon as mx
from minigluon import metric, nd
from minigluon.base import MXNetError

pytestmark = pytest.mark.usefixtures("on_reference")

generator = np.random.default_rng(0)
CLASSES, SCORES = generator.integers(0, 4, 30), generator.dirichlet(np.ones(4), 30)
BITS, ODDS = generator.integers(0, 2, 30), generator.dirichlet(np.ones(2), 30)
GUESS = generator.normal(size=30) + 1e4
LOG_LOSS = reference.log_loss(CLASSES, SCORES)


def feed(scorer, labels, preds, parts=(slice(20), slice(20, None))):
    for part in parts:
        scorer.update([nd.array(labels[part])], [nd.array(preds[part], dtype="float64")])
    return scorer.get()[1]


@pytest.mark.parametrize(
    ("scorer", "labels", "preds", "expected"),
    [
        (metric.Accuracy(), CLASSES, SCORES, np.mean(SCORES.argmax(1) == CLASSES)),
        (metric.Accuracy(), BITS, CLASSES[:, None], np.mean(BITS == CLASSES)),
        (metric.TopKAccuracy(2), CLASSES, SCORES, reference.top_k_accuracy_score(CLASSES, SCORES)),
        (metric.F1(average="micro"), BITS, ODDS, reference.f1_score(BITS, ODDS.argmax(1))),
        (
            metric.MCC(average="micro"),
            BITS,
            ODDS,
            reference.matthews_corrcoef(BITS, ODDS.argmax(1)),
        ),
        (metric.CrossEntropy(), CLASSES, SCORES, LOG_LOSS),
        (metric.NegativeLogLikelihood(), CLASSES, SCORES, LOG_LOSS),
        (metric.Perplexity(None), CLASSES, SCORES, math.exp(LOG_LOSS)),
        (metric.PearsonCorrelation(average="micro"), BITS, GUESS, np.corrcoef(BITS, GUESS)[0, 1]),
        (metric.MAE(), CLASSES, GUESS[:, None], reference.mean_absolute_error(CLASSES, GUESS)),
        (metric.MSE(), BITS, ODDS[:, 0], reference.mean_squared_error(BITS, ODDS[:, 0])),
        (metric.RMSE(), BITS, ODDS[:, 0], reference.root_mean_squared_error(BITS, ODDS[:, 0])),
        (metric.np(lambda y, p: (y == p).mean()), BITS, CLASSES, np.mean(BITS == CLASSES)),
        (metric.Loss(), BITS, SCORES, 0.25),
        (metric.np(lambda y, p: ((y == p).sum(), len(y))), BITS, CLASSES, np.mean(BITS == CLASSES)),
    ],
)
def test_batches_add_up_to_the_score_of_all_samples(scorer, labels, preds, expected):
    scorer = metric.create(scorer.get_config())
    assert math.isnan(scorer.get()[1])
    value = feed(scorer, labels, preds)
    assert type(value) is float and value == pytest.approx(expected)

    scorer.reset_local()
    assert math.isnan(scorer.get()[1]) and scorer.get_global()[1] == value
    local = feed(scorer, labels, preds, [slice(9)])
    scorer.reset()
    assert math.isnan(scorer.get_global()[1])
    assert feed(scorer, labels, preds, [slice(9)]) == local


@pytest.mark.parametrize(
    ("name", "labels", "preds", "score"),
    [
        ("pearsonr", CLASSES, GUESS, lambda y, p: np.corrcoef(y, p)[0, 1]),
        ("f1", BITS, ODDS, lambda y, p: reference.f1_score(y, p.argmax(1))),
    ],
)
def test_a_macro_average_is_that_of_the_batches_scores(name, labels, preds, score):
    expected = (score(labels[:20], preds[:20]) + score(labels[20:], preds[20:])) / 2
    assert feed(metric.create(name), labels, preds) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["acc", "top_k_acc", "ce", "mse"])
def test_an_empty_batch_changes_nothing(name):
    scorer, preds = metric.create(name), CLASSES if name == "mse" else ODDS
    value = feed(scorer, BITS, preds)
    assert feed(scorer, BITS, preds, [slice(0)]) == value


def test_ties_go_to_the_first_class_and_a_stray_label_is_a_miss():
    labels, preds = np.array([0, 1, 2, 3, -1, np.nan]), np.ones((6, 3), np.uint16)
    for scorer, hits in [(metric.Accuracy(), 1), *((metric.TopKAccuracy(k), k) for k in (1, 2, 3))]:
        scorer.update(labels, preds)
        assert scorer.get()[1] == hits / 6


def test_kernels_give_what_the_reference_does():
    def values(backend):
        scorer = metric.create(["acc", metric.TopKAccuracy(2), "ce"])
        with mx.config.override(backend=backend):
            return feed(scorer, CLASSES, SCORES, [slice(None)])

    assert values("native") == pytest.approx(values("reference"))


def test_perplexity_follows_its_axis_and_skips_padding():
    scorer = metric.Perplexity(ignore_label=-1, axis=1)
    scorer.update(nd.array([[0, -1, 1]]), nd.array([[[0.5, 0.1, 0.875], [0.5, 0.9, 0.125]]]))
    assert scorer.get() == ("perplexity", pytest.approx(4))


def test_half_precision_losses_do_not_overflow():
    scorer = metric.Loss()
    scorer.update(None, nd.array([60000, 60000], dtype="float16"))
    assert scorer.get_name_value() == [("loss", 60000)]


def test_a_composite_hands_each_member_its_named_arrays():
    both = metric.create([metric.Loss(output_names=["b"])])
    both.add(metric.MAE(output_names=["a"], label_names=["y"]))
    both.update_dict({"y": nd.array([1])}, {"a": nd.array([3]), "b": nd.array([5])})
    assert both.get() == (["loss", "mae"], [5, 2])
    both.reset_local()
    assert both.get_global_name_value() == [("loss", 5), ("mae", 2)]
    assert math.isnan(both.get_metric(1).get()[1])


def test_a_users_metric_needs_only_update():
    @metric.register
    class Largest(metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += preds[0].asnumpy().max()
            self.num_inst += 1

    scorer = metric.create("largest", name="peak")
    assert type(feed(scorer, BITS, BITS)) is float and scorer.get_global() == ("peak", 1)


@pytest.mark.parametrize(
    ("name", "labels", "preds", "message"),
    [
        ("acc", SCORES, CLASSES, r"\(30, 4\) and preds \(30,\). Labels come first"),
        ("acc", [CLASSES, CLASSES], [SCORES], "2 arrays but preds has 1"),
        ("acc", [1], [1], "must hold arrays, got int"),
        ("f1", CLASSES, ODDS, "two classes"),
        ("mcc", BITS, SCORES, "two classes"),
        ("ce", BITS - 1, ODDS, "from 0 to 1, got -1"),
        ("mae", GUESS, GUESS[None], "one value"),
    ],
)
def test_mismatched_batches_are_refused(name, labels, preds, message):
    with pytest.raises(MXNetError, match=message):
        metric.create(name).update(labels, preds)


def test_pcc_pools_batches_of_any_classes():
    pcc = mx.metric.create("pcc")
    pcc.update(nd.array([0, 1]), nd.array([[1, 0], [0, 1]]))
    pcc.reset_local()
    pcc.update(nd.array([2, 1]), nd.array([1, 1]))
    assert np.isnan(pcc.get()[1])
    assert pcc.get_global()[1] == pytest.approx(0.6454972)
    with pytest.raises(ValueError, match="differ"):
        mx.metric.check_label_shapes([1], [1, 2])
