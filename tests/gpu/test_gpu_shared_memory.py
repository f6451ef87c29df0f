"""On a GPU too, gradients stay right under writes through views and shared memory."""

from gpu_harness import GPU
from shorthands import tracked, values

from minigluon import autograd, nd


def test_a_recorded_write_through_a_view():
    y, a = tracked([2], ctx=GPU), nd.zeros((2, 2), GPU)
    with autograd.record():
        a[1][1] = y * 3
        total = (a * nd.arange(4, ctx=GPU).reshape(2, 2)).sum()
    total.backward()
    assert values(y.grad) == [9]


def test_a_write_through_dlpack_after_the_forward_pass():
    x = tracked([1, 2], ctx=GPU)
    other = nd.from_dlpack(x)
    with autograd.record():
        y = x * x
    other[:] = 10
    y.backward()
    assert values(x.grad) == [2, 4] and values(x) == [10, 10]
