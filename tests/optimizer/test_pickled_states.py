"""Optimizer states that MXNet pickled. The figures are MXNet 1.9.1's."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, gluon

HERE = Path(__file__).parent


def adam_trainer():
    params = {n: gluon.Parameter(n, shape=s) for n, s in (("b_weight", (2, 3)), ("a_weight", (2,)))}
    for parameter in params.values():
        parameter.initialize(mx.init.Constant(0.75255436))
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5)
    return gluon.Trainer(params, "adam", {"learning_rate": 0.1, "lr_scheduler": schedule}), params


def test_a_run_that_mxnet_saved_goes_on_as_it_would_have():
    trainer, params = adam_trainer()
    trainer.load_states(HERE / "mxnet_adam.states")
    for _ in range(2):
        with mx.autograd.record():
            loss = sum((parameter.data() ** 3).sum() for parameter in params.values())
        loss.backward()
        trainer.step(1)
    for parameter in params.values():
        np.testing.assert_allclose(parameter.data().asnumpy(), 0.6815283, 1e-5)


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(MXNetError, match="mkdir"):
        mx.optimizer.Updater(mx.optimizer.SGD()).set_states(pickle.dumps({0: Trap()}))
    assert not (tmp_path / "ran").exists()


def test_damaged_pickles_are_refused():
    whole = (HERE / "mxnet_adam.states").read_bytes()
    updater = mx.optimizer.Updater(adam_trainer()[0].optimizer)
    nested = ()
    for _ in range(60):
        nested = nested, nested
    for data in [pickle.dumps({0: nested}), *(whole[:cut] for cut in range(1, len(whole), 7))]:
        with pytest.raises(MXNetError, match="damaged"):
            updater.set_states(data)
    rng, refused = np.random.default_rng(0), 0
    for place in range(len(whole)):
        try:
            updater.set_states(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        except MXNetError:
            refused += 1
    assert refused > len(whole) / 3
