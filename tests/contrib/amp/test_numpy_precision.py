"""The functions of `mx.np` under `amp.init`."""

import pytest

from minigluon import np
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.support import config


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("function", "due"),
    [
        (lambda F, h: F.np.exp(h[0] / 5000), 162754.8),
        (lambda F, h: abs(h).sum(), 120000),
        (lambda F, h: h[0] ** 2, 3.6e9),
        (lambda F, h: h.var(), 3.6e9),
    ],
)
def test_what_outgrows_float16_runs_in_float32(function, due, hybridized):
    block = nn.HybridLambda(function)
    block.hybridize(hybridized)
    with config.override(backend="reference"):
        amp.init()
        result = block(np.array([60000, -60000], "float16"))
    assert result.dtype == np.float32
    assert result.item() == pytest.approx(due, rel=1e-5)


def test_a_list_of_classic_names_governs_their_namesakes():
    with config.override(backend="reference"):
        amp.init(fp32_ops=["tanh"])
        half = np.ones(1, "float16")
        assert (np.tanh(half).dtype, np.exp(half).dtype) == (np.float32, np.float16)
