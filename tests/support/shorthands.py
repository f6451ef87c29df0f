"""Small helpers that tests of many folders use."""

from minigluon import nd
from minigluon.gluon import nn


def values(array):
    return array.asnumpy().tolist()


def tracked(data, grad_req="write", ctx=None):
    """Return an array that has a gradient."""
    x = nd.array(data, ctx)
    x.attach_grad(grad_req)
    return x


def block_of(function, hybridized=True):
    """Return a block that computes `function(F, ...)`."""
    block = nn.HybridLambda(function)
    block.hybridize(hybridized)
    return block
