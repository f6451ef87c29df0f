"""A small training run whose step is plain or hybridized, for comparing the two."""

from typing import NamedTuple

import numpy as np

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn

OPTIMIZERS = {
    **{name: {"wd": 0.01} for name in ("adadelta", "adagrad", "adamax", "adamw", "ftml", "ftrl")},
    **{name: {"momentum": 0.9} for name in ("ccsgd", "dcasgd", "lars", "nag", "sgd")},
    **{name: {} for name in ("groupadagrad", "lamb", "nadam", "sgld", "signum")},
    "adam": {"clip_gradient": 0.5},
    "lbsgd": {"batch_scale": 2, "momentum": 0.5},
    "rmsprop": {"centered": True},
}


class Setup(NamedTuple):
    optimizer: str
    schedules: bool = False
    parts: int = 1  # How many backward passes a step adds up.
    clips: bool | None = None  # The `check_isfinite` of `clip_global_norm`, if that is called.
    scales: bool = False
    ctx: mx.Context = mx.cpu()


def batch(seed, size=4, ctx=None):
    numbers = np.random.default_rng(seed)
    return [nd.array(numbers.normal(size=(size, n)), ctx, "float64") for n in (3, 2)]


class Run:
    """Its shapes are deferred. In float64, rounding stays far below any fault."""

    def __init__(self, setup, hybridized):
        mx.random.seed(0)
        self.setup, self.net = setup, nn.HybridSequential()
        self.net.add(nn.Dense(4, use_bias=False), nn.BatchNorm(epsilon=0.1), nn.Activation("tanh"))
        self.net.add(nn.Dropout(0.25), nn.Dense(2))
        self.net.cast("float64")
        self.net.initialize(mx.init.Xavier(), setup.ctx)
        self.net.hybridize()
        self.params, self.request = self.net.collect_params(), ("write", "add")[setup.parts > 1]
        self.params.setattr("grad_req", self.request)
        options = {"learning_rate": 0.05, **OPTIMIZERS[setup.optimizer]}
        if setup.schedules:
            options["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(1, 0.7)
        trained = list(self.params.values())
        if setup.optimizer == "groupadagrad":  # It is for matrices.
            trained = [self.net[0].weight, self.net[4].weight]
        self.trainer = gluon.Trainer(trained, setup.optimizer, options)
        self.scaler = amp.init_trainer(self.trainer) if setup.scales else None
        if self.scaler:
            self.scaler.growth_interval = 2
        self.step = mx.hybridize(self.plain_step) if hybridized else self.plain_step

    def plain_step(self, x, y):
        setup, norm = self.setup, None
        if setup.parts > 1:
            self.params.zero_grad()
        for part in range(setup.parts):
            with autograd.record():
                loss = nd.square(self.net(x + part) - y).sum(axis=1)
                if setup.scales:
                    with amp.scale_loss(loss, self.trainer) as scaled:
                        autograd.backward(scaled)
            if not setup.scales:
                loss.backward()
        if setup.clips is not None:
            if setup.scales:
                amp.unscale(self.trainer)
            norm = gluon.utils.clip_global_norm(self.grads(), 3, check_isfinite=setup.clips)
        self.trainer.step(len(x))
        return loss.mean(), norm

    def grads(self):
        return [x.grad() for x in self.params.values() if x.grad_req != "null"]

    def toggle_first_layer(self):
        weight = self.net[0].weight
        weight.grad_req = self.request if weight.grad_req == "null" else "null"

    def state(self):
        optimizer, states = self.trainer.optimizer, self.trainer._updaters[0].states
        return [
            [x.data() for x in self.params.values()],
            self.grads(),
            optimizer.num_update,
            [(states[i], count) for i, count in sorted(optimizer._index_update_count.items())],
            self.scaler and self.scaler._progress(),
        ]


def assert_same(ours, plain):
    assert type(ours) is type(plain)
    if isinstance(plain, list | tuple):
        for pair in zip(ours, plain, strict=True):
            assert_same(*pair)
    elif plain is not None:
        np.testing.assert_allclose(np.asarray(ours), np.asarray(plain), rtol=1e-6, atol=1e-8)


def in_both_ways(setup, play):
    """Check that `play(run)` gives and leaves the same either way. Return the hybridized run."""
    seen = []
    for hybridized in (False, True):
        run = Run(setup, hybridized)
        seen.append([play(run), run.state(), nd.random.uniform(shape=1, ctx=setup.ctx)])
    assert_same(seen[1], seen[0])
    return run
