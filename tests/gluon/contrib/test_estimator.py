"""The estimator and its handlers. Figures and file names are MXNet 1.9.1's."""

import os
from pathlib import Path

import numpy as np
import pytest

import minigluon as mx
from minigluon import gluon, nd
from minigluon.gluon.contrib import estimator as loop


@pytest.fixture
def data():
    return gluon.data.DataLoader(
        gluon.data.ArrayDataset(nd.ones((6, 3)), nd.array([0, *[1] * 5])), 2
    )


def made(momentum=0, **options):
    net = gluon.nn.Dense(2, in_units=3)
    net.initialize("zeros")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": momentum})
    return loop.Estimator(
        net, gluon.loss.SoftmaxCELoss(), trainer=trainer, context=mx.cpu(), **options
    )


def test_an_epoch_trains_validates_and_logs(data, capsys):
    estimator = made()
    estimator.fit(data, data, 1, loop.LoggingHandler(2, estimator.train_metrics))
    scores = dict(metric.get() for metric in estimator.train_metrics + estimator.val_metrics)
    assert scores == pytest.approx(
        {
            "training accuracy": 0.5,
            "training softmaxcrossentropyloss": 0.6865,
            "validation accuracy": 0.8333,
            "validation softmaxcrossentropyloss": 0.6675,
        },
        abs=1e-4,
    )
    log = capsys.readouterr().out
    assert log.count("[Batch") == 2
    assert "[Epoch 0][Batch 2][Samples 6]" in log and "validation accuracy: 0.8333" in log


def test_handlers_hear_events_in_order_and_may_stop(data):
    heard = []

    class Listener(loop.TrainBegin, loop.BatchEnd, loop.EpochEnd):
        def __init__(self, priority):
            self.priority = priority

        def batch_end(self, estimator, **details):
            heard.append((self.priority, estimator.trainer.optimizer.num_update, *details))
            return True

        def epoch_end(self, estimator):
            return True

    made().fit(data, epochs=5, event_handlers=[Listener(0), Listener(-3000)])
    assert heard == [(*when, "batch", "pred", "label", "loss") for when in ((-3000, 0), (0, 1))]


def test_a_resumed_run_equals_the_unbroken_one(data, tmp_path):
    unbroken, first, second = (made(0.9) for _ in range(3))
    unbroken.fit(data, epochs=4)
    for estimator, epochs in ((first, 2), (second, 4)):
        estimator.net.hybridize()
        saver = loop.CheckpointHandler(
            tmp_path,
            "m",
            estimator.train_metrics[1],
            save_best=True,
            max_checkpoints=2,
            resume_from_checkpoint=True,
        )
        estimator.fit(data, epochs=epochs, event_handlers=saver)
    np.testing.assert_allclose(*(x.net.weight.data().asnumpy() for x in (unbroken, second)), 1e-6)
    pairs = [
        f"m-{stem}.{kind}"
        for stem in ("best", "epoch2batch9", "epoch3batch12")
        for kind in ("params", "states")
    ]
    assert sorted(os.listdir(tmp_path)) == [*pairs, "m-progress.json", "m-symbol.json"]
    with pytest.raises(ValueError, match="all the training"):
        second.fit(data, epochs=4, event_handlers=saver)


@pytest.mark.parametrize("batches", [3, 4])
def test_a_run_resumed_within_an_epoch_makes_the_rest_of_it(data, tmp_path, batches):
    unbroken, first, second = (made(0.9) for _ in range(3))
    unbroken.fit(data, epochs=2)
    for estimator, length in ((first, {"batches": batches}), (second, {"epochs": 2})):
        periods = {"epoch_period": None, "batch_period": 1}
        saver = loop.CheckpointHandler(tmp_path, resume_from_checkpoint=True, **periods)
        estimator.fit(data, event_handlers=saver, **length)
    np.testing.assert_array_equal(*(x.net.weight.data().asnumpy() for x in (unbroken, second)))


@pytest.mark.parametrize("periods", [{}, {"epoch_period": None, "batch_period": 2}])
def test_a_run_resumed_by_batches_makes_them_all(data, tmp_path, periods):
    for batches in (2, 4, 7):
        estimator = made()
        saver = loop.CheckpointHandler(tmp_path, resume_from_checkpoint=True, **periods)
        estimator.fit(data, batches=batches, event_handlers=saver)
        assert estimator.trainer.optimizer.num_update == batches


def test_a_resumed_run_keeps_a_better_best(data, tmp_path):
    def fit(epochs):
        estimator = made()
        loss = estimator.train_metrics[1]  # It falls, so the first epoch has its maximum.
        saver = loop.CheckpointHandler(
            tmp_path, "m", loss, save_best=True, mode="max", resume_from_checkpoint=True
        )
        estimator.fit(data, epochs=epochs, event_handlers=saver)
        return (tmp_path / "m-best.params").read_bytes()

    assert fit(1) == fit(2)
    (tmp_path / "m-progress.json").write_text("[")
    with pytest.raises(mx.MXNetError, match=r"m-progress\.json.*Delete it"):
        fit(3)
    (tmp_path / "m-progress.json").unlink()
    assert fit(3) == (tmp_path / "m-epoch2batch9.params").read_bytes()


@pytest.mark.parametrize(
    "options, epochs",
    [
        ({}, 3),
        ({"patience": 2}, 4),
        ({"baseline": 1.1}, 1),
        ({"min_delta": 0.5}, 2),
        ({"mode": "min", "patience": 3}, 4),
    ],
)
def test_early_stopping(data, options, epochs):
    estimator = made()
    stopper = loop.EarlyStoppingHandler(estimator.train_metrics[0], **options)
    estimator.fit(data, epochs=9, event_handlers=[stopper])
    assert estimator.trainer.optimizer.num_update == 3 * epochs


def test_batches_limit_the_run_across_epochs(data):
    estimator = made()
    estimator.fit(data, batches=4)
    assert estimator.trainer.optimizer.num_update == 4


def test_bad_input_is_named(data):
    stray = loop.LoggingHandler(metrics=mx.metric.Accuracy())
    empty = gluon.data.DataLoader(gluon.data.SimpleDataset([]), 2)
    for call, cause in [
        (lambda: made().fit(data), "one of epochs and batches"),
        (lambda: made().fit([1], epochs=1), "DataLoader"),
        (lambda: made().fit(empty, batches=1), "no batch"),
        (lambda: made().fit(data, epochs=1, event_handlers=[1]), "EventHandler"),
        (lambda: made().fit(data, epochs=1, event_handlers=stray), "nothing updates"),
        (lambda: made(train_metrics="acc"), "EvalMetric"),
        (lambda: loop.EarlyStoppingHandler(None), "monitor"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_version_1_of_the_progress_is_read_and_a_later_one_refused(data, tmp_path):
    def fit(batches):
        estimator = made()
        loss = estimator.train_metrics[1]
        saver = loop.CheckpointHandler(
            tmp_path, "m", loss, save_best=True, mode="max", resume_from_checkpoint=True
        )
        estimator.fit(data, batches=batches, event_handlers=saver)
        return estimator.trainer.optimizer.num_update, saver.best

    fit(3)
    sample = Path(__file__).with_name("progress_version_1.json").read_text()
    (tmp_path / "m-progress.json").write_text(sample)
    assert fit(6) == (6, 1000)
    (tmp_path / "m-progress.json").write_text(sample.replace('"version": 1', '"version": 2'))
    with pytest.raises(mx.MXNetError, match="version 2 needs a later"):
        fit(9)
