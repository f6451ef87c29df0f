"""What the operator table leaves open about segments: ties, NaN, empty segments and layouts."""

import numpy as np
import pytest
from op_rows_segments import by_segment

from minigluon import autograd, gpu, hybridize, nd


def maxima_and_gradient(function, data, ids, count):
    data = nd.array(data)
    data.attach_grad()
    with autograd.record():
        maxima = function(data, nd.array(ids), count)
    maxima.backward()
    return maxima.asnumpy().tolist(), data.grad.asnumpy().tolist()


@pytest.mark.parametrize("wrap", [lambda function: function, hybridize])
def test_tied_maxima_share_the_gradient_and_an_empty_segment_is_zero(wrap):
    function = wrap(lambda data, ids, count: nd.segment_max(data, ids, count))
    found = maxima_and_gradient(function, [-2, -np.inf, -2, -5], [3, 0, 3, 3], 4)
    assert found == ([-np.inf, 0, 0, -2], [0.5, 1, 0.5, 0])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_maxima_of_many_rows_spread_nan(dtype, transposed):
    rng = np.random.RandomState(0)
    data, ids = rng.randn(2000, 70).astype(dtype), rng.randint(0, 900, 2000)
    data[rng.rand(*data.shape) < 0.05] = np.nan
    function = hybridize(lambda x, ids: nd.segment_max(x.T if transposed else x, ids, 1000))
    given = data.T.copy() if transposed else data
    found = function(nd.array(given, dtype=dtype), nd.array(ids, dtype="int32"))
    np.testing.assert_array_equal(found.asnumpy(), by_segment(np.max)(data, ids, 1000))


def test_segments_can_be_mapped_over_a_batch(on_reference):
    data, ids = nd.array([[1, 4, 2], [6, 3, 5]]), nd.array([[0, 0, 1], [1, 0, 1]])
    maxima = autograd.vmap(lambda x, i: nd.segment_max(x, i, 2))(data, ids)
    assert maxima.asnumpy().tolist() == [[4, 2], [3, 6]]


@pytest.mark.gpu
def test_a_gpu_gives_the_same_maxima_and_gradient():
    with gpu():
        found = maxima_and_gradient(nd.segment_max, [-2, -np.inf, -2, -5], [3, 0, 3, 3], 4)
    assert found == ([-np.inf, 0, 0, -2], [0.5, 1, 0.5, 0])
