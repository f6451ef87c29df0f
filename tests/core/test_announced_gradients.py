"""A backward pass tells a listener of each gradient that is complete. Ranks then send it early."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.core import backward
from minigluon.gluon import nn

CONTEXTS = [mx.cpu(), pytest.param(mx.gpu(), marks=pytest.mark.gpu)]


@pytest.mark.parametrize("ctx", CONTEXTS)
@pytest.mark.parametrize("hybrid", [False, True])
def test_each_gradient_is_announced_once_it_has_its_final_bits(ctx, hybrid, monkeypatch):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(4, "tanh", in_units=4) for _ in range(3)))
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize(hybrid)
    parameters, x = net.collect_params(), nd.random.normal(shape=(5, 4), ctx=ctx)
    grads, seen = [each.grad() for each in parameters.values()], []

    def note(grad):
        seen.append((list(map(id, grads)).index(id(grad)), [x.asnumpy() for x in grads]))

    def run():
        parameters.zero_grad()
        with autograd.record():
            loss = net(x).square()
        loss.backward()
        return [grad.asnumpy() for grad in grads]

    with mx.config.override(backend="auto", cuda_graphs=False):
        wanted = run()
        monkeypatch.setattr(backward, "listener", lambda: note)
        np.testing.assert_equal(run(), wanted)
    assert sorted(position for position, _ in seen) == list(range(6))
    for position, then in seen:
        np.testing.assert_array_equal(then[position], wanted[position])
    position, then = seen[0]
    assert position >= 4 and not then[0].any()  # The first layer's is still to come.
