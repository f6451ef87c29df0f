"""A hybridized step on a GPU gives what the plain loop gives, in few calls and with no wait."""

import numpy as np
import pytest
from gpu_harness import GPU, needs_simulator
from step_runs import Run, Setup, batch, in_both_ways

import minigluon as mx
from minigluon import autograd, gluon, nd

pytestmark = pytest.mark.filterwarnings("error:.*imperatively")


@pytest.mark.parametrize(
    "setup",
    [
        Setup("adam", schedules=True, scales=True, ctx=GPU),
        Setup("lars", scales=True, ctx=GPU),  # The host decides for this one.
        Setup("sgd", parts=2, clips=False, scales=True, ctx=GPU),
    ],
    ids=lambda setup: setup.optimizer,
)
def test_it_equals_the_plain_loop(setup):
    def play(run):
        for number in range(6):
            x, y = batch(number, ctx=GPU)
            step = run.plain_step if number == 4 else run.step
            loss, _ = step(x, y * np.inf if number == 2 else y)
        return loss

    in_both_ways(setup, play)


@needs_simulator
def test_a_scaled_and_clipped_step_does_not_wait():
    from simulated_gpu.machine import counts

    run = Run(Setup("adam", schedules=True, clips=False, scales=True, ctx=GPU), hybridized=True)
    batches = [batch(number, ctx=GPU) for number in range(4)]
    run.step(*batches[0])
    before = counts["waits"]
    for x, y in batches:
        run.step(x, y)
    assert counts["waits"] == before
    assert run.trainer.optimizer.num_update == 5


@needs_simulator
def test_a_step_is_under_five_calls_with_graphs():
    from simulated_gpu import machine

    net, criterion = gluon.nn.HybridSequential(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.add(*(gluon.nn.Dense(8, activation="relu") for _ in range(2)), gluon.nn.Dense(3))
    net.initialize(ctx=GPU)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    x, labels = nd.ones((4, 5), GPU), nd.zeros(4, GPU)

    @mx.hybridize
    def step(x, labels):
        with autograd.record():
            loss = criterion(net(x), labels)
        loss.backward()
        trainer.step(4)
        return loss

    step(x, labels)
    with machine.idle():
        for _ in range(12):
            before = machine.counts.copy()
            step(x, labels)
    assert (machine.counts - before).total() < 5, machine.counts - before


def test_vmap_gives_each_examples_gradient():
    w = nd.array([1, 2], GPU)
    w.attach_grad()

    def gradient(x):
        with autograd.record():
            loss = nd.dot(x, w) ** 2
        return autograd.grad(loss, w)[0]

    rows = nd.array([[1, 0], [1, 1]], GPU)
    assert autograd.vmap(gradient)(rows).asnumpy().tolist() == [[2, 0], [6, 6]]
