"""A hybridized block gives the imperative answer, or refuses."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from write_programs import Calling, keys

import minigluon as mx
from minigluon import MXNetError, autograd, nd
from minigluon.core.keys import parse
from minigluon.core.tracing.sharing import _is_contiguous
from minigluon.support import config


def grid(rows=2):
    return nd.arange(3 * rows).reshape(rows, 3)


def bump(x):
    x += 1
    return x


def after_a_write(written, read):
    def function(x):
        y = x * 2
        target, other = written(y), read(y)
        target += 1
        return other * 1

    return function


VIEWS = {
    "reshape": lambda y: y.reshape(-1),
    "row": lambda y: y[1],
    "detach": lambda y: y.detach(),
    "in place": lambda y: y.expand_dims(0, inplace=True),
    "view of a view": lambda y: y.reshape(-1)[2:4],
    "numpy row": lambda y: y.as_np_ndarray()[1],
    "numpy detach": lambda y: y.as_np_ndarray().detach(),
}


def left_by(function, hybrid, rows=2):
    result = Calling(function, hybrid)(x := grid(rows))
    return [result.asnumpy().tolist(), x.asnumpy().tolist()]


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_passes_between_views(name, on_reference):
    view, whole = VIEWS[name], lambda y: y
    for function in (
        after_a_write(view, whole),
        after_a_write(whole, view),
        lambda x: bump(view(x)),
    ):
        assert left_by(function, True) == left_by(function, False)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("writes_the_view", [False, True])
def test_gradients_pass_between_views(name, writes_the_view, on_reference):
    def function(w):
        y = nd.zeros((2, 3))
        y[:] = w
        view = VIEWS[name](y)
        target = view if writes_the_view else y
        target *= w.as_np_ndarray() if target._numpy else w
        return (y * grid()).sum() + 10 * view.sum().as_nd_ndarray()

    grads = []
    for hybrid in (False, True):
        w = nd.array([3])
        w.attach_grad()
        with autograd.record():
            total = Calling(function, hybrid)(w)
        total.backward()
        grads.append((total.asscalar(), w.grad.asscalar()))
    assert grads[0] == grads[1]


def whole_slice(x):
    x[:] += 1
    return x * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: bump((x * 2).reshape(-1)),
        lambda x: bump(x[1].copy()),
        lambda x: bump(nd.reshape(x, shape=-1)),
        after_a_write(lambda y: y[0], lambda y: y[1]),
        after_a_write(lambda y: y[:, 0], lambda y: y),
        whole_slice,
    ],
)
def test_a_write_that_no_view_sees_gives_the_imperative_answer(function):
    assert left_by(function, True) == left_by(function, False)


@given(keys(), st.sampled_from([(3, 4, 2), (3, 4, 2, 1)]))
def test_a_trace_knows_which_parts_are_views(key, shape):
    key = tuple(slice(1) if isinstance(item, str | tuple) else item for item in key)
    assume(Ellipsis not in key or len(shape) == 3)
    x = nd.zeros(shape)
    part = np.zeros(shape)[key if Ellipsis in key else (*key, ...)]
    assert _is_contiguous(shape, parse(key, x)[0]) == part.flags.c_contiguous


def test_a_column_is_a_view_when_there_is_one_row():
    block = Calling(after_a_write(lambda y: y[:, 0], lambda y: y))
    assert block(grid(2)).asnumpy()[0].tolist() == [0, 2, 4]
    assert block(grid(1)).asnumpy()[0].tolist() == [1, 2, 4]


def test_a_write_to_a_view_of_a_captured_array_reaches_it():
    state = grid()
    Calling(lambda x: x + bump(state.reshape(-1))[0])(grid())
    assert state.asnumpy().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_written_argument_may_not_share_memory_with_another():
    block, x = Calling(lambda a, b: bump(a) * b), grid()
    assert block(x[0], x[1]).asnumpy().tolist() == [3, 8, 15]
    for pair in ((x, x), (x[0], x[0]), (x[1], x)):
        with pytest.raises(MXNetError, match="shares memory with another"):
            block(*pair)
    assert x.asnumpy().tolist() == [[1, 2, 3], [3, 4, 5]]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_power_of_one_half_is_c_s_pow_and_no_square_root(backend, dtype):
    x = nd.array([[-np.inf, -0.0, 4, -4]] * 2, dtype=dtype)
    halves = mx.nd.full((2, 1), 0.5, dtype=dtype)
    with config.override(backend=backend):
        for result in (x**0.5, x**halves, Calling(lambda x: x**0.5)(x)):
            assert str(result.asnumpy().tolist()) == str([[np.inf, 0.0, 2.0, np.nan]] * 2)
