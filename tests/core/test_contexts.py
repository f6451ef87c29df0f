"""The current context, and pinned memory."""

import pytest

import minigluon as mx
from minigluon import nd

pytestmark = pytest.mark.usefixtures("on_reference")


def test_the_default_context_can_be_assigned():
    with mx.cpu(1):
        assert mx.Context.default_ctx is mx.cpu(1)
        mx.Context.default_ctx = mx.cpu(2)
        assert nd.ones(1).context is mx.cpu(2)
    assert mx.current_context() is mx.cpu()


def test_results_stay_in_pinned_memory():
    pinned = nd.ones(2, ctx=mx.cpu_pinned())
    assert (pinned + 1).context is mx.cpu_pinned()
    assert (pinned + nd.ones(2)).context is mx.cpu()
    net = mx.gluon.nn.Dense(1)
    net.initialize()
    assert net(pinned * 2).context is mx.cpu()
