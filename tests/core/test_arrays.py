"""NDArray: creation, indexing, aliasing and writes."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import minigluon as mx
from minigluon import MXNetError, autograd, nd
from minigluon.base import DTYPES
from minigluon.gluon import nn

SHAPE = (3, 4, 5)
VALUES = np.arange(60, dtype="float32").reshape(SHAPE)
ROWS = st.lists(st.integers(-3, 2), min_size=2, max_size=2)
ITEMS = st.one_of(st.integers(-3, 2), st.slices(3), ROWS, st.none())
KEYS = st.one_of(
    arrays.basic_indices(SHAPE, allow_newaxis=True),
    arrays.integer_array_indices(SHAPE),
    st.lists(ITEMS, max_size=3).map(tuple),
    st.tuples(ITEMS, st.just(...), ITEMS),
)


def test_array_is_float32_unless_told_or_given_an_ndarray():
    assert nd.array(np.arange(3, dtype="int64")).dtype is np.float32
    assert nd.array(nd.array([1], dtype="int8")).dtype is np.int8
    assert nd.array(2.5).shape == (1,)


def test_ctx_can_be_given_by_position_as_in_mxnet():
    made = [
        nd.zeros((2,), mx.cpu(1), "int32"),
        nd.full((2,), 7, mx.cpu(1), "int32"),
        nd.random.randint(0, 5, (2,), "int32", mx.cpu(1)),
    ]
    assert {(x.context, x.dtype) for x in made} == {(mx.cpu(1), np.int32)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives_pickling_and_dlpack(dtype):
    x = nd.array([[0, 1], [1, 0]], dtype=dtype)
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), nd.from_dlpack(x)):
        assert twin.dtype is x.dtype and twin.asnumpy().tolist() == x.asnumpy().tolist()


@given(KEYS)
def test_indexing_reads_and_differentiates_as_numpy_indexes(key):
    expected, counts = np.atleast_1d(VALUES[key]), np.zeros(SHAPE)
    np.add.at(counts.reshape(-1), expected.astype(int).ravel(), 1)
    assert nd.array(VALUES)[key].asnumpy().tolist() == expected.tolist()
    for hybridize in (False, True):
        x, block = nd.array(VALUES), nn.HybridLambda(lambda F, x: x[key])
        x.attach_grad()
        block.hybridize(hybridize)
        with autograd.record():
            y = block(x)
        y.backward()
        assert y.shape == expected.shape and y.asnumpy().tolist() == expected.tolist()
        assert x.grad.asnumpy().tolist() == counts.tolist()


@given(KEYS)
def test_indexing_writes_as_numpy_does(key):
    x, expected = nd.array(VALUES), VALUES.copy()
    expected[key] = -VALUES[key]
    x[key] = -x[key]
    assert x.asnumpy().tolist() == expected.tolist()


def test_a_float_array_gathers_rows_and_only_a_bool_array_is_a_mask():
    x = nd.array([5, -1, 7])
    assert x[nd.array([1, 0, 1])].asnumpy().tolist() == [-1, 5, -1]
    assert x[nd.array([-1, 0.9])].asnumpy().tolist() == [7, 5]
    assert x[(x > 0).astype("bool")].asnumpy().tolist() == [5, 7]


@pytest.mark.parametrize(
    "key", [3, -4, (0, 0, 0, 0), [3], 0.5, "a", slice(0.5), slice(0, 1, 0), [True]]
)
def test_a_bad_index_is_refused_for_reading_and_writing(key):
    x = nd.array(VALUES)
    with pytest.raises(MXNetError) as reading:
        x[key]
    with pytest.raises(MXNetError) as writing:
        x[key] = 0
    assert isinstance(reading.value, IndexError) and isinstance(writing.value, IndexError)
    assert x.asnumpy().tolist() == VALUES.tolist()


def test_an_index_out_of_range_in_a_kernel_names_its_line():
    block = nn.HybridLambda(lambda F, x, rows: x[rows] * 2)
    block.hybridize()
    with pytest.raises(MXNetError, match=r"test_arrays\.py:\d+: an index is out of range"):
        block(nd.array(VALUES), nd.array([0, 3]))
    assert block(nd.array(VALUES), nd.array([0, 2])).shape == (2, 4, 5)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "derive, is_view",
    [
        (lambda x: x[1], True),
        (lambda x: x[1:3], True),
        (lambda x: x[1, 1:3], True),
        (lambda x: x.reshape(-1), True),
        (lambda x: x.detach(), True),
        (lambda x: x.as_in_context(mx.cpu()), True),
        (lambda x: x[:, 1], False),
        (lambda x: x[::2], False),
        (lambda x: x[[1]], False),
        (lambda x: x.T, False),
        (lambda x: nd.reshape(x, shape=-1), False),
        (lambda x: x.flatten(), False),
        (lambda x: x.expand_dims(0), False),
        (lambda x: x.astype("float32"), False),
        (lambda x: x.as_in_context(mx.cpu(1)), False),
        (lambda x: x * 1, False),
    ],
)
def test_what_aliases_follows_mxnet(derive, is_view, recorded):
    x = nd.ones(SHAPE)
    x.attach_grad()
    with autograd.record() if recorded else autograd.pause():
        derived = derive(x)
    derived[:] = 0
    assert (x.asnumpy().min() == 0) == is_view


@pytest.mark.parametrize("side", [3, 200])
def test_in_place_operators_read_before_they_write(side):
    values = np.random.randn(side, side).astype("float32")
    x = nd.array(values)
    alias = x.reshape(-1)
    x += nd.from_dlpack(np.from_dlpack(x).T)
    x[1:] *= x[:-1]
    expected = values + values.T
    expected[1:] *= expected[:-1].copy()
    np.testing.assert_array_equal(alias.asnumpy(), expected.ravel())


def test_out_receives_the_result_and_must_fit_it():
    out = nd.zeros(2)
    assert nd.exp(nd.zeros(2), out=out) is out and out.asnumpy().tolist() == [1, 1]
    with pytest.raises(
        MXNetError, match=r"exp: the result is float32\[3\], but out is float32\[2\]"
    ):
        nd.exp(nd.zeros(3), out=out)


def test_a_repeated_call_is_not_taken_for_one_that_only_compares_equal():
    x = nd.ones(1)
    for _ in range(2):
        assert [np.signbit((x * zero).asscalar()) for zero in (0.0, -0.0)] == [False, True]
        assert [(a - b).asscalar() for a, b in ((x, 5.0), (5.0, x))] == [-4, 4]
        assert nd.subtract(rhs=x, lhs=x * 3).asscalar() == 2
        assert nd.zeros(1).context is mx.cpu(0)
        with mx.cpu(1):
            assert nd.zeros(1).context is mx.cpu(1)


def test_a_number_takes_the_arrays_dtype():
    x = nd.array([3, -7], dtype="int32")
    assert (x * 1.5).asnumpy().tolist() == [3, -7]
    assert (x / 2).asnumpy().tolist() == [1, -3]
    assert (x / 0).asnumpy().tolist() == [0, 0]
    assert (np.float64(2) * x).dtype is np.int32


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: nd.ones(2) + nd.ones(2, dtype="float64"), "add.*float32.*float64"),
        (lambda: nd.ones(2) + nd.ones(3), r"add.*\(2,\).*\(3,\)"),
        (lambda: nd.ones(2) + nd.ones(2, ctx=mx.cpu(1)), r"add: lhs is on cpu\(0\).*rhs.*cpu\(1\)"),
        (lambda: nd.ones(2) + np.ones(2), "add: rhs must be an NDArray or a number, got ndarray"),
        (lambda: nd.sum(nd.ones(2), axes=0), "sum: has no argument 'axes'"),
        (lambda: nd.ones(4).reshape(3), "reshape.*4"),
        (lambda: nd.array([[1], [2, 3]]), "array: source_array"),
        (lambda: nd.array(["a"]), "array: source_array"),
        (lambda: nd.array([1], dtype="complex64"), "array: dtype"),
        (lambda: nd.zeros((2**30, 2**30)), "past the limit"),
        (lambda: nd.zeros(2**44), "memory"),
        (lambda: nd.ones(2).asscalar(), "one element"),
        (lambda: nd.ones(2).__setitem__(slice(None), nd.ones(3)), "does not broadcast"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(MXNetError, match=words):
        call()


def test_a_seed_fixes_the_draws_that_follow():
    def draws():
        mx.random.seed(7)
        return [nd.random.normal(shape=3).asnumpy().tolist() for _ in range(2)]

    first, second = draws()
    assert first != second and draws() == [first, second]
