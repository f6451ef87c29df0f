import pytest

from minigluon import autograd, gluon, nd, np


def gradient(function, x, hybrid):
    block = gluon.nn.HybridLambda(lambda F, x: function(x))
    block.hybridize(hybrid)
    x.attach_grad()
    with autograd.record():
        y = block(x)
    y.backward()
    assert x.grad.dtype == x.dtype
    return x.grad.asnumpy().tolist()


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x * x - x).sum(), [3, 5, 9]),
        (lambda x: np.tile(x, 2)[1:].cumsum(), [3, 7, 5]),
        (lambda x: np.take(x, np.array([2, 2], "int32")) * 2.0, [0, 0, 4]),
        (lambda x: np.prod(x), [15, 10, 6]),
        (lambda x: 2**x + 7 % x + np.lcm(x, x) + (x ^ x) + x.argmax() + (x > 2), [0, 0, 0]),
    ],
)
def test_integers_of_np_have_gradients(function, expected, hybrid):
    assert gradient(function, np.array([2, 3, 5], "int32"), hybrid) == expected


def test_classic_integers_and_integers_made_from_floats_have_none(on_reference):
    assert gradient(lambda x: x * x, nd.array([2], dtype="int32"), False) == [0]
    assert gradient(lambda x: x.astype("int32") * x, np.array([2.5]), True) == [2]
