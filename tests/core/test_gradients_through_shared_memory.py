"""Gradients stay right when memory is written through a view, or by another library."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shorthands import tracked, values

import minigluon as mx
from minigluon import MXNetError, autograd, nd
from minigluon.compiler.backend import dlpack, outside

pytestmark = pytest.mark.usefixtures("on_reference")


def reshaped(a, shape):
    return a.reshape_view(shape) if isinstance(a, mx.np.ndarray) else a.reshape(shape)


VIEWS = [
    lambda a: a,
    lambda a: a[0],
    lambda a: a[1],
    lambda a: a[1][1:],
    lambda a: reshaped(a, (6,))[2:5],
    lambda a: reshaped(a, (3, 2))[1],
]
views = st.integers(0, len(VIEWS) - 1)
writes = st.tuples(views, st.sampled_from(["set", "part", "add", "zero"]), st.booleans())


def run_writes(a, y, steps, read):
    """The same code serves NumPy, whose result is linear in `y`, and so gives the gradient."""
    early = [view(a) for view in VIEWS]
    for number, (which, how, is_early) in enumerate(steps):
        target = early[which] if is_early else VIEWS[which](a)
        value = y[number : number + 1] * (number + 2)
        if how == "set":
            target[:] = value
        elif how == "part":
            target[1:2] = value
        elif how == "add":
            target += value
        else:
            target[:1] = 0
    flat = early[read].reshape((-1,))
    return sum(flat[i : i + 1] * (i + 1) for i in range(len(flat))) + y[:1] * 0


@given(steps=st.lists(writes, min_size=1, max_size=4), read=views, numpy=st.booleans())
def test_a_recorded_write_reaches_every_view(steps, read, numpy):
    wanted = [run_writes(np.zeros((2, 3)), unit, steps, read)[0] for unit in np.eye(4)]
    arrays = mx.np if numpy else nd
    y = arrays.ones(4)
    y.attach_grad()
    with autograd.record():
        total = run_writes(arrays.zeros((2, 3)), y, steps, read)
    total.backward()
    assert values(total) == [sum(wanted)] and values(y.grad) == wanted


def test_a_write_reaches_a_twin_and_an_element_without_axes():
    y, a = tracked([2]), nd.zeros(3)
    element = a.as_np_ndarray()[1]
    with autograd.record():
        a.as_np_ndarray()[:] = (y * 3).as_np_ndarray()
        total = a.sum() + (element * 10).reshape(1).as_nd_ndarray()
    total.backward()
    assert values(y.grad) == [39]


def test_a_write_through_a_column_of_column_major_memory():
    y, a = tracked([1, 1]), nd.from_numpy(np.zeros((2, 3), "float32", order="F"))
    with autograd.record():
        a[:, 1][:] = y
        total = (a * nd.arange(6).reshape(2, 3)).sum()
    total.backward()
    assert values(y.grad) == [1, 4]


def test_a_recorded_value_may_not_go_into_a_view_of_a_leaf():
    w, y = tracked([[1, 2]]), tracked([5, 6])
    row = w[0]
    with autograd.record(), pytest.raises(MXNetError, match="cannot write into a recorded"):
        row[:] = y
    assert values(w) == [[1, 2]]


def test_views_that_have_gone_are_forgotten():
    a = nd.zeros((500, 1))
    assert sum(row.size for row in a) == 500 and len(a._family._members) < 40


class Square(autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * x

    def backward(self, head):
        return 2 * self.saved_tensors[0] * head


def compiled_square(x):
    block = mx.gluon.nn.HybridLambda(lambda F, x: x * x)
    block.hybridize()
    return block(x)


@pytest.mark.parametrize("square", [lambda x: x * x, compiled_square, lambda x: Square()(x)])
@pytest.mark.parametrize("way", ["from_numpy", "from_dlpack", "lent before", "lent after"])
def test_what_numpy_writes_after_the_forward_pass_is_not_seen(way, square):
    theirs = np.array([1, 2, 3], "float32")
    x = getattr(nd, way)(theirs[:]) if way.startswith("from") else nd.array(theirs)
    x.attach_grad()
    if way == "lent before":
        theirs = dlpack.adopt(x)  # Some versions of NumPy would lock it.
    with autograd.record():
        y = square(x[1:])
    if way == "lent after":
        theirs = dlpack.adopt(x)
    theirs *= 10
    y.backward()
    assert values(x.grad) == [0, 4, 6] and values(x) == [10, 20, 30]


def test_a_shared_array_is_copied_once_for_each_content():
    buffer, w = np.ones(3, "float32"), tracked([1, 1, 1])
    x = nd.from_numpy(buffer)
    with autograd.record():
        first, second = x * w, x * w
        buffer[:] = 5
        third = x * w
    assert first._source.entry.kept[0] is second._source.entry.kept[0]
    autograd.backward([first, second, third])
    assert values(w.grad) == [7, 7, 7]


def test_memory_is_not_copied_once_the_other_library_has_let_go():
    x = tracked([1, 2])
    assert np.from_dlpack(x).sum() == 3
    gc.collect()
    with autograd.record():
        y = x * x
    assert y._source.entry.kept[0] is x._data and id(x._data) not in outside.holders
