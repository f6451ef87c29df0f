"""At repeated eigenvalues and singular values, a gradient is right or else not finite."""

import numpy
import pytest
from shorthands import block_of

from minigluon import autograd, nd, np

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])

TURN = numpy.linalg.qr(numpy.random.default_rng(0).normal(size=(3, 3)))[0]
HEAD = numpy.arange(1.0, 10).reshape(3, 3)


def gradient(function, matrix, head=None, hybridized=False, dtype="float64"):
    x = np.array(matrix, dtype)
    x.attach_grad()
    with autograd.record():
        y = block_of(lambda F, x: function(x), hybridized)(x)
    y.backward(None if head is None else np.array(head, dtype))
    return x.grad.asnumpy()


def of_eigenvalues(function, factorize=np.linalg.eigh):
    def rebuilt(x):
        values, vectors = factorize(x)
        return (vectors * function(values)) @ np.linalg.inv(vectors)

    return rebuilt


def nearest_rotation(x):
    u, _, v = np.linalg.svd(x)
    return u @ v


@both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "matrix", "head"),
    [
        (of_eigenvalues(np.exp), TURN @ numpy.diag([1, 1, 2]) @ TURN.T, HEAD),
        (of_eigenvalues(np.log), numpy.eye(3), numpy.eye(3, k=1)),
        (of_eigenvalues(np.exp, np.linalg.eig), numpy.eye(3), HEAD),
        (nearest_rotation, TURN, HEAD),
        (nearest_rotation, [[1, 2, 3], [2, 4, 6]], HEAD[:2]),
        (lambda x: np.linalg.qr(x)[0], HEAD, HEAD),
        (lambda x: np.linalg.slogdet(x)[1], numpy.ones((2, 2)), None),
    ],
)
def test_a_gradient_that_cannot_be_known_is_not_finite(function, matrix, head, dtype, hybridized):
    assert not numpy.isfinite(gradient(function, matrix, head, hybridized, dtype)).all()


@both
def test_the_values_alone_keep_their_gradient(hybridized):
    nuclear = gradient(lambda x: np.linalg.norm(x, "nuc"), TURN, None, hybridized)
    numpy.testing.assert_allclose(nuclear, TURN)
    squares = gradient(lambda x: nd.linalg.syevd(x)[1].square(), numpy.eye(3), None, hybridized)
    numpy.testing.assert_allclose(squares, 2 * numpy.eye(3))


@both
def test_a_distinct_vector_keeps_its_gradient_beside_repeated_ones(hybridized):
    got = gradient(lambda x: np.linalg.eigh(x)[1][0, -1], numpy.diag([0, 0, 2]), None, hybridized)
    assert got.tolist() == [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]]


@both
@pytest.mark.parametrize("matrix", [TURN, TURN[:2], TURN[:, :2], numpy.diag([2.0, 2, 0])])
def test_the_pseudo_inverse_is_smooth_at_equal_singular_values(matrix, hybridized):
    head = HEAD[: matrix.shape[1], : matrix.shape[0]]
    step = numpy.random.normal(size=matrix.shape) * 1e-6
    ahead, behind = (numpy.linalg.pinv(matrix + way * step, 1e-3) for way in (1, -1))
    got = gradient(lambda x: np.linalg.pinv(x, 1e-3), matrix, head, hybridized)
    numpy.testing.assert_allclose((got * step).sum(), ((ahead - behind) * head).sum() / 2, 1e-6)


@both
def test_running_products_have_their_gradient_at_zeros(hybridized):
    assert gradient(np.cumprod, [2, 0, 3, 0], None, hybridized).tolist() == [1, 8, 0, 0]
