"""Errors are also of the kinds that programs written for MXNet catch."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import gluon, nd, sym
from minigluon.gluon import nn


@pytest.mark.parametrize(
    "kind, call",
    [
        (ValueError, lambda x: x.reshape(2, 2)),
        (ValueError, lambda x: x.broadcast_to((4, 3))),
        (ValueError, lambda x: nd.moveaxis(x, 3, 0)),
        (ValueError, lambda x: nd.moveaxis(x, (0, 0), (0, 1))),
        (ValueError, lambda x: nd.moveaxis(x, 0, (0, 1))),
        (ValueError, lambda x: nd.split_v2(x, 2, axis=1)),
        (ValueError, lambda x: x.__setitem__(0, np.ones(2))),
        (ValueError, lambda x: mx.random.seed(1.5)),
        (TypeError, lambda x: x + np.ones(3)),
        (TypeError, lambda x: nd.array("a")),
        (AssertionError, lambda x: gluon.Parameter("w", stype="other")),
        (AssertionError, lambda x: nn.Conv2D(2, 3, layout="NCW")),
    ],
)
def test_errors_are_also_of_mxnets_kind(kind, call):
    with pytest.raises(kind) as caught:
        call(nd.ones((2, 3)))
    assert isinstance(caught.value, mx.MXNetError)


def test_wrong_arguments_are_value_errors():
    block = gluon.nn.Activation("relu")
    block.hybridize()
    for call in (lambda: sym.var("a", attr={"x": 1}), lambda: block(nd.ones(1).asnumpy())):
        with pytest.raises(ValueError):
            call()
