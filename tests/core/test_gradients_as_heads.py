"""An `out_grad` may be the very `.grad` that the backward pass overwrites."""

from minigluon import autograd, nd


def leaf(grad):
    x = nd.ones(3)
    x.attach_grad()
    x.grad[:] = grad
    return x


def test_leaves_may_swap_their_gradients():
    a, b = leaf(2), leaf(3)
    autograd.backward([a, b], [b.grad, a.grad])
    assert (a.grad[0].asscalar(), b.grad[0].asscalar()) == (3, 2)


def test_a_head_is_read_as_it_was_before_the_pass():
    a, b = leaf(2), leaf(3)
    with autograd.record():
        first, second = a * 5, b * 7
    autograd.backward([first, second], [b.grad[:], a.grad])
    assert (a.grad[0].asscalar(), b.grad[0].asscalar()) == (15, 14)
