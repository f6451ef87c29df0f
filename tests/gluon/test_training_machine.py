"""A training loop that is compiled, saved, restored and copied at random equals a plain one."""

import contextlib
import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings, stateful
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.core import streams
from minigluon.gluon import nn
from minigluon.support import config

OPTIMIZERS = {
    "sgd": {"momentum": 0.9, "wd": 0.01},
    "adam": {"clip_gradient": 0.5},
    "rmsprop": {"centered": True},
    "nadam": {},
    "lamb": {},
    "sgld": {},
    "adagrad": {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)},
}
# Batches are small and runs are short, so in float64 rounding stays far below any fault.
CLOSE = {"rtol": 1e-7, "atol": 1e-8}


class Run:
    """A network and its trainer, with random streams of their own."""

    def __init__(self, backend, optimizer, grad_req, seed=0):
        self.backend, self.loss = backend, None
        mx.random.seed(seed)
        self.net = nn.HybridSequential()
        self.net.add(
            nn.Dense(4, use_bias=False, in_units=3), nn.BatchNorm(epsilon=0.1, in_channels=4)
        )
        self.net.add(nn.Activation("tanh"), nn.Dropout(0.25), nn.Dense(2, in_units=4))
        self.net.cast("float64")
        self.net.initialize(mx.init.Uniform(1))
        self.net.collect_params().setattr("grad_req", grad_req)
        options = copy.deepcopy(OPTIMIZERS[optimizer]) | {"learning_rate": 0.01}
        self.trainer = gluon.Trainer(self.net.collect_params(), optimizer, options)
        self.streams = streams.positions()

    @contextlib.contextmanager
    def turn(self):
        streams.resume(self.streams)
        with config.override(backend=self.backend):
            yield
        self.streams = streams.positions()

    def do(self, name, *arguments):
        with self.turn():
            return getattr(self, name)(*arguments)

    def predict(self, rows):
        return self.net(nd.random.normal(shape=(rows, 3), dtype="float64"))

    def forward(self, rows):
        with autograd.record():
            self.loss = (self.predict(rows) - 1).square().sum(axis=1)
        return self.loss

    def backward(self):
        self.loss.backward()

    def step(self, batch_size):
        self.trainer.step(batch_size)

    def zero_grad(self):
        self.net.collect_params().zero_grad()

    def set_rate(self, rate):
        self.trainer.set_learning_rate(rate)

    def state(self, with_grads):
        parameters = self.net.collect_params().values()
        grads = [p.grad() for p in parameters if with_grads and p.grad_req != "null"]
        return [p.data() for p in parameters] + grads


class Training(stateful.RuleBasedStateMachine):
    """`plain` is imperative and never saved: after a restore it repeats its history instead."""

    def __init__(self, backend):
        super().__init__()
        self.backend, self.folder = backend, tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "run")
        self.history, self.saved_history = [], None
        self.recorded = self.fresh = False

    def teardown(self):
        self.folder.cleanup()

    @stateful.initialize(
        optimizer=st.sampled_from(list(OPTIMIZERS)),
        grad_req=st.sampled_from(["write", "add"]),
        hybridized=st.booleans(),
    )
    def start(self, optimizer, grad_req, hybridized):
        self.optimizer, self.grad_req = optimizer, grad_req
        self.plain, self.run = (Run(x, optimizer, grad_req) for x in ("reference", self.backend))
        self.hybridize(hybridized)

    def both(self, *action):
        self.history.append(action)
        wanted, got = self.plain.do(*action), self.run.do(*action)
        if wanted is not None:
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), **CLOSE)

    @rule(rows=st.sampled_from([2, 5]))
    def predict(self, rows):
        self.both("predict", rows)

    @rule(rows=st.sampled_from([2, 5]))
    def forward(self, rows):
        self.both("forward", rows)
        self.recorded = True

    @precondition(lambda self: self.recorded)
    @rule()
    def backward(self):
        self.both("backward")
        self.recorded, self.fresh = False, True

    @precondition(lambda self: self.fresh)
    @rule(batch_size=st.integers(1, 5))
    def step(self, batch_size):
        self.both("step", batch_size)
        self.fresh = False

    @rule(rows=st.sampled_from([2, 5]))
    def train(self, rows):
        self.forward(rows)
        self.backward()
        self.step(rows)

    @rule(rows=st.sampled_from([2, 5]))
    def step_between_forward_and_backward(self, rows):
        self.forward(rows)
        self.backward()
        self.forward(rows)
        self.step(rows)
        self.backward()

    @rule()
    def zero_grad(self):
        self.both("zero_grad")

    @precondition(lambda self: "lr_scheduler" not in OPTIMIZERS[self.optimizer])
    @rule(rate=st.sampled_from([0, 0.003, 0.03]))
    def set_rate(self, rate):
        self.both("set_rate", rate)

    @rule(active=st.booleans())
    def hybridize(self, active):
        self.run.net.hybridize(active)
        self.hybridized = active

    @rule()
    def save(self):
        with self.run.turn():
            gluon.Checkpoint(self.run.net, self.run.trainer).save(self.path)
        self.saved_history = list(self.history)

    @precondition(lambda self: self.saved_history is not None)
    @rule(anew=st.booleans())
    def restore(self, anew):
        if anew:
            self.run = Run(self.backend, self.optimizer, self.grad_req, seed=1)
            self.run.net.hybridize(self.hybridized)
        with self.run.turn():
            gluon.Checkpoint(self.run.net, self.run.trainer).load(self.path)
        self.history = list(self.saved_history)
        self.plain = Run("reference", self.optimizer, self.grad_req)
        for action in self.history:
            self.plain.do(*action)
        self.recorded = self.fresh = False

    @rule(pickles=st.booleans())
    def go_on_with_a_copy(self, pickles):
        old = self.run.net, self.run.trainer
        new = pickle.loads(pickle.dumps(old)) if pickles else copy.deepcopy(old)
        self.run.net, self.run.trainer = new
        for parameter in old[0].collect_params().values():
            parameter.data()[:] = np.nan  # The copy shares nothing with it.
        self.recorded = self.fresh = False

    @stateful.invariant()
    def the_runs_agree(self):
        with_grads = self.fresh or self.grad_req == "add"
        for got, wanted in zip(
            self.run.state(with_grads), self.plain.state(with_grads), strict=True
        ):
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), equal_nan=False, **CLOSE)
        assert self.run.trainer.learning_rate == self.plain.trainer.learning_rate


@pytest.mark.parametrize("backend", ["reference", pytest.param("native", marks=pytest.mark.slow)])
def test_any_order_of_training_saving_and_copying(backend):
    fewer = settings(max_examples=settings().max_examples // 5, stateful_step_count=25)
    stateful.run_state_machine_as_test(lambda: Training(backend), settings=fewer)
