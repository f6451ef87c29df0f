"""Rarer spellings of array operations, and writes that must mean the same once hybridized."""

import collections
import threading

import numpy as np
import pytest
from shorthands import block_of, values

from minigluon import MXNetError, autograd, gluon, nd

pytestmark = pytest.mark.usefixtures("on_reference")

both_modes = pytest.mark.parametrize("hybridized", [False, True])


def gradient(function, hybridized, data):
    x = nd.array(data)
    x.attach_grad()
    with autograd.record():
        y = block_of(function, hybridized)(x)
    y.backward()
    return values(x.grad)


def test_two_numbers_give_a_number():
    results = [nd.maximum(1, 2), nd.divide(1, 2), nd.greater(1, 2), nd.logical_xor(0, 2)]
    assert list(map(repr, results)) == ["2", "0.5", "0", "1"]
    with pytest.raises(MXNetError, match="divide"):
        nd.divide(1, 0)


@both_modes
def test_a_tie_with_a_number_sends_the_gradient_to_the_array(hybridized):
    assert gradient(lambda F, x: F.maximum(0, x), hybridized, [-1, 0, 1]) == [0, 1, 1]
    assert gradient(lambda F, x: F.minimum(0, x), hybridized, [-1, 0, 1]) == [1, 1, 0]


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("method", "args", "shape"),
    [("expand_dims", [0], (1, 2, 1, 3)), ("flatten", [], (2, 3)), ("squeeze", [], (2, 3))],
)
def test_inplace_makes_a_change_of_shape_a_view(method, args, shape, inplace):
    x = nd.zeros((2, 1, 3))
    y = getattr(x, method)(*args, inplace=inplace)
    y[:] = 1
    assert (y.shape, x.sum().asscalar()) == (shape, 6 * inplace)


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 3), (3, 4)), ((2, 3), (3,)), ((5, 2, 3), (3, 4)), ((5, 2, 3), (5, 3, 4))],
)
def test_the_matrix_product_is_numpys(left, right):
    a, b = (np.arange(np.prod(shape)).reshape(shape) for shape in (left, right))
    assert values(nd.array(a) @ nd.array(b)) == (a @ b).tolist()


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_floor_division_is_numpys(dtype):
    a, b = np.array([[-128], [-7], [0], [6], [127]], dtype), np.array([-128, -3, 1, 2, 3], dtype)
    x, y = nd.array(a, dtype=dtype), nd.array(b, dtype=dtype)
    assert values(x // y) == (a // b).tolist()
    assert values(-7 // y) == (-7 // b).tolist()
    view = x[1]
    view //= 2
    assert values(x[1]) == [-4]


@pytest.mark.parametrize("hybridized", [False, True])
def test_floor_division_by_infinity_is_numpys(hybridized):
    divisors = [np.inf, -np.inf]
    assert values(block_of(lambda F, x: -5 // x, hybridized)(nd.array(divisors))) == [-1, 0]
    assert values(block_of(lambda F, x: x // -np.inf, hybridized)(nd.array([5, 0]))) == [-1, 0]
    assert gradient(lambda F, x: -5 // x, hybridized, divisors) == [0, 0]
    assert gradient(lambda F, x: -5 % x, hybridized, divisors) == [1, 0]


@pytest.mark.parametrize("array", [nd.array, nd.np.array])
def test_floor_division_keeps_a_quotient_with_no_room_for_a_half(array):
    odd = 2.0**23 + 1
    assert values(array([odd, -odd]) // 1.0) == [odd, -odd]


@pytest.mark.parametrize("array", [nd.array, nd.np.array])
def test_floor_division_gives_zeros_the_signs_that_python_does(array):
    tops = [-1.0, -0.0, 0.0, 1.0]
    for bottom in (-2.0, 2.0, -np.inf, np.inf):
        expected = str([top // bottom for top in tops])
        assert str(values(array(tops) // bottom)) == expected
        assert str(values(array(tops) // array([bottom]))) == expected


def test_concatenate_takes_a_list_and_joins_rows():
    x = nd.ones((1, 2))
    assert nd.concatenate([x, x]).shape == (2, 2)
    assert nd.concatenate([x, x], axis=1).shape == (1, 4)
    assert nd.concatenate([x], always_copy=False) is x
    assert nd.concatenate([x]) is not x


@both_modes
@pytest.mark.parametrize(
    "copy", [nd.array, lambda x: x.copyto(x.context), lambda x: x.copyto(nd.zeros(2))]
)
def test_copies_pass_the_gradient_on(copy, hybridized):
    assert gradient(lambda F, x: copy(x) * x, hybridized, [1, 2]) == [2, 4]


def test_a_hybridized_block_may_return_a_defaultdict():
    result = block_of(lambda F, x: collections.defaultdict(list, y=-x), True)(nd.ones(1))
    assert (values(result["y"]), result["other"]) == ([-1], [])


def test_threads_may_share_a_function_that_a_mode_decorates():
    entered, left = threading.Event(), threading.Event()

    @autograd.record()
    def recorded(action):
        action()

    def other():
        autograd.set_training(True)
        recorded(lambda: (entered.set(), left.wait()))

    thread = threading.Thread(target=other)
    recorded(lambda: (thread.start(), entered.wait()))
    left.set()
    thread.join()
    assert not autograd.set_training(False)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x + 10**400, "add: rhs"),
        (lambda x: x[(None,) * 70], "more than 32 axes"),
        (lambda x: autograd.mark_variables(x, x, None), "grad_reqs"),
        (lambda x: nd.concatenate(x), "arrays must be a list"),
        (lambda x: x @ 2, "dot: rhs"),
    ],
)
def test_odd_arguments_are_refused_by_name(call, words):
    with pytest.raises(MXNetError, match=words):
        call(nd.ones(2))


@both_modes
def test_a_paused_write_keeps_the_place_on_the_tape(hybridized):
    def shifted(F, x):
        y = x * 2
        with autograd.pause():
            y += 1
        return y * x

    assert gradient(shifted, hybridized, [1, 2]) == [5, 9]


@both_modes
def test_a_block_may_constrain_its_own_weight(hybridized):
    class Shrinking(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(2,), init="ones")

        def forward(self, x):
            self.weight.set_data(self.weight.data() / 2)
            return x * self.weight.data() ** 2

    block = Shrinking()
    block.initialize()
    block.hybridize(hybridized)
    with autograd.record():
        y = block(nd.array([3, 4]))
    y.backward()
    assert (values(block.weight.data()), values(block.weight.grad())) == ([0.5, 0.5], [3, 4])


@both_modes
def test_a_recorded_argument_cannot_be_written(hybridized):
    with pytest.raises(MXNetError, match="cannot write into a recorded"):
        gradient(lambda F, x: F.square(x, out=x), hybridized, [1, 2])


def test_slice_assignment():
    x = nd.zeros((2, 3))
    assert x.slice_assign(nd.ones((1, 2)), (0, 1), (1, None), ()) is x
    x.slice_assign_scalar(5, (None, 2), (None, None), (None, -2))
    assert x.asnumpy().tolist() == [[5, 1, 5], [5, 0, 5]]
    with pytest.raises(MXNetError, match=r"shape \(1, 2\)"):
        x.slice_assign(nd.ones((1, 1)), (0, 1), (1, None), ())
