"""Classic arrays and symbols of shape (), under `np_shape` and outside it."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd, sym

pytestmark = pytest.mark.usefixtures("on_reference")


def test_elementwise_operators_keep_a_lack_of_axes():
    with mx.np_shape():
        a = nd.array(3.0)
        a.attach_grad()
        with autograd.record():
            results = [a * a, 2 - a, a > 1, nd.add_n(a, a), nd.where(a, a, a)]
        results[0].backward()
        assert [x.asnumpy().tolist() for x in (*results, a.grad)] == [9, -1, 1, 6, 3, 6]
        assert (a + nd.ones(1)).shape == (1,)


def test_numbers_alone_give_an_axis():
    assert nd.add(1, 2, ctx=mx.cpu()).shape == nd.hypot(5, 12, ctx=mx.cpu()).shape == (1,)
    assert nd.add(1, 7, out=nd.zeros(1)).asscalar() == 8


def test_a_variable_without_axes_is_known_under_np_shape():
    with mx.np_shape():
        graph = sym.var("x", shape=()) * 2
        assert graph.infer_shape() == ([()], [()], [])
        assert graph.simple_bind(mx.cpu()).forward()[0].shape == ()
    assert graph.infer_shape_partial(x=(2,))[1] == [(2,)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nd.array(1),
        lambda: nd.ones(()),
        lambda: nd.random.uniform(0, 1, ()).astype("float64"),
        lambda: nd.random.normal(shape=()).copy(),
        lambda: mx.test_utils.rand_ndarray(()),
    ],
)
def test_new_arrays_may_lack_axes_under_numpy_shapes(make):
    for active in (False, True, False):
        with mx.util.np_shape(active):
            assert make().shape == (() if active else (1,))


def test_checks_take_symbols_without_axes():
    with mx.util.np_shape():
        x = sym.var("x").as_np_ndarray()
        mx.test_utils.check_numeric_gradient((x * x).as_nd_ndarray(), [np.ones(())])
        with pytest.raises(AssertionError, match="differ"):
            mx.test_utils.check_symbolic_backward(x.sum().as_nd_ndarray(), [[1, 2]], [1], [[1, 2]])
