"""Recording, the backward walk, and the tape's safety from writes."""

import threading
import weakref

import numpy as np
import pytest
from shorthands import tracked, values

import minigluon as mx
from minigluon import MXNetError, autograd, nd
from minigluon.base import float32, int32
from minigluon.compiler import ir
from minigluon.compiler.grad.backward import gradients
from minigluon.gluon import nn


@pytest.fixture(params=[False, True], ids=["imperative", "hybridized"])
def block(request):
    def make(function):
        made = nn.HybridLambda(function)
        made.hybridize(request.param)
        return made

    return make


@pytest.mark.parametrize("grad_req, expected", [("write", [2, 40]), ("add", [4, 80])])
def test_backward_weighs_by_the_head_and_honours_grad_req(block, grad_req, expected):
    x, square = tracked([1, 2], grad_req), block(lambda F, x: x * x)
    for _ in range(2):
        with autograd.record():
            y = square(x)
        y.backward(nd.array([1, 10]))
    assert values(x.grad) == expected


def test_a_graph_is_freed_unless_it_is_retained(block):
    x = tracked([3])
    with autograd.record():
        y = block(lambda F, x: x * x)(x)
    y.backward(retain_graph=True)
    y.backward()
    assert values(x.grad) == [6]
    with pytest.raises(MXNetError, match="retain_graph"):
        y.backward()


def test_a_result_of_a_freed_graph_is_a_constant_in_the_next():
    x, state = tracked([2]), nd.ones(1)
    for _ in range(3):
        with autograd.record():
            state = state * x
        state.backward()
    assert values(x.grad) == [4]


def test_what_passes_no_gradient_sets_it_to_zero(block):
    x = tracked([1, 2])
    x.grad[:] = 5
    with autograd.record():
        y = block(lambda F, x: F.BlockGrad(x) + (x > 1))(x)
    y.backward()
    assert values(x.grad) == [0, 0]


def test_an_input_that_gives_only_its_shape_gets_a_zero_gradient(block):
    x = tracked([1, 2])
    x.grad[:] = 5
    with autograd.record():
        y = block(lambda F, x: F.ones_like(x))(x)
    y.backward()
    assert values(x.grad) == [0, 0]


def test_running_statistics_may_have_a_gradient_attached(block):
    inputs = [tracked([[0], [4]]), *(tracked([1]) for _ in range(4))]
    with autograd.record():
        y = block(lambda F, *arrays: F.BatchNorm(*arrays, momentum=0.5))(*inputs)
    y.backward()
    assert values(inputs[3]) == [1.5] and values(inputs[3].grad) == [0]


def test_an_unused_output_cannot_spoil_the_gradient(block):
    x = tracked([0, 4])
    with autograd.record():
        y, _ = block(lambda F, x: (x * 3, F.log(x)))(x)
    y.backward()
    assert values(x.grad) == [3, 3]


def test_pause_holds_inside_a_block(block):
    def half_frozen(F, x):
        with autograd.pause():
            frozen = x * 2
        return frozen * x

    x = tracked([3])
    with autograd.record():
        y = block(half_frozen)(x)
    y.backward()
    assert values(x.grad) == [6]


def test_no_node_is_built_for_an_unwanted_input():
    table, rows, scale = (
        ir.placeholder((4,), float32),
        ir.placeholder((2,), int32),
        ir.placeholder((2,), float32),
    )
    output = ir.gather(table, rows + 1, 0) * ir.apply("exp", scale) * ir.cast(rows, float32)
    graph = ir.Graph((table, rows, scale), (output,))
    head = ir.placeholder(*output.type)
    (of_table,) = gradients(graph, [head], [table])
    assert ir.placeholder((), float32).serial - head.serial == 4  # Two products and one scatter.
    assert of_table.op == "scatter_add"


def test_derivatives_of_any_order(block):
    x = tracked([0.5, 1.5])
    with autograd.record():
        y = block(lambda F, x: F.sin(x) * x)(x)
        for _ in range(2):
            (y,) = autograd.grad(y, [x], create_graph=True)
    assert values(x.grad) == [0, 0]
    y.backward()
    at = x.asnumpy()
    np.testing.assert_allclose(x.grad.asnumpy(), -3 * np.sin(at) - at * np.cos(at), rtol=1e-5)


def test_grad_serves_intermediate_values_and_refuses_unrelated_ones():
    x = tracked([3])
    with autograd.record():
        middle = x * 2
        y = middle * middle
    assert [values(g) for g in autograd.grad(y, [middle, x], retain_graph=True)] == [[12], [24]]
    with pytest.raises(MXNetError, match=r"variables\[0\]"):
        autograd.grad(y, [tracked([1])])


@pytest.mark.parametrize("size", [2, 100_000])
def test_writes_after_recording_do_not_reach_the_gradient(block, size):
    x, weight = tracked(np.zeros(size)), nd.full(size, 3)
    with autograd.record():
        y = block(lambda F, x, w: F.exp(x * w))(x, weight)
    weight[:1] = 100
    weight.reshape(2, -1)[1] *= 7
    y[:] = 0
    x += 1
    y.backward()
    assert set(values(x.grad)) == {3}


def test_a_gradient_may_be_its_own_head_or_a_saved_value():
    x = tracked([1, 2])
    x.grad[:] = nd.array([3, 5])
    with autograd.record():
        y = nd.flip(x, axis=0) * x.grad
    y.backward(x.grad)
    assert values(x.grad) == [25, 9]


def test_a_recorded_array_refuses_writes_but_a_plain_one_takes_recorded_values():
    x = tracked([1, 2])
    with autograd.record():
        y = x * 2
        with pytest.raises(MXNetError, match="recorded"):
            y += 1
        with pytest.raises(MXNetError, match="recorded"):
            y[0] = 1
        total = nd.zeros((2, 2))
        total[0] = x
        total += y
        total[1, 1] = 0
    total.backward()
    assert values(total) == [[3, 6], [2, 0]] and values(x.grad) == [5, 3]


def test_gradients_travel_between_contexts():
    x = tracked([1, 2])
    with autograd.record():
        y = x.as_in_context(mx.cpu(1)) * 4
    y.backward()
    assert values(x.grad) == [4, 4] and x.grad.context is mx.cpu(0)


def test_modes_nest_and_belong_to_their_thread():
    seen = []

    def look():
        seen.append((autograd.is_recording(), autograd.is_training()))

    with autograd.record():
        for scope in (autograd.pause(), autograd.predict_mode(), autograd.pause(True)):
            with scope:
                look()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        look()
    assert seen == [(False, False), (True, False), (False, True), (False, False), (True, True)]


def test_a_long_tape_is_walked_and_freed_without_recursion():
    x = tracked([1])
    for differentiate in (True, False):
        with autograd.record():
            y = first = x + x
            for _ in range(20_000):
                y = y + x
        first = weakref.ref(first._source.entry)
        if differentiate:
            y.backward()
        del y
        assert first() is None
    assert values(x.grad) == [20_002]


class Scaled(autograd.Function):
    def forward(self, x, factor):
        self.save_for_backward(factor)
        return x * factor, x

    def backward(self, first, second):
        return first * self.saved_tensors[0] * 10 + second, None


def test_a_function_supplies_its_own_gradient():
    x, factor = tracked([1, 2]), nd.array([3, 4])
    with autograd.record():
        y = Scaled()(x * 2, factor)[0]
    factor[:] = 0
    y.backward()
    assert values(y) == [6, 16] and values(x.grad) == [60, 80]


def test_a_functions_gradient_is_checked_and_never_silently_constant():
    x = tracked([1, 2])
    with autograd.record():
        wrong = Scaled()(x[:1], nd.ones(2))[0]
        (slope,) = autograd.grad(Scaled()(x, x)[0], [x], create_graph=True)
    with pytest.raises(MXNetError, match=r"Scaled.backward.*float32\[1\].*float32\[2\]"):
        wrong.backward()
    with pytest.raises(MXNetError, match="differentiated again"):
        slope.backward()


def test_backward_refuses_what_it_cannot_use():
    x = tracked([1, 2])
    with pytest.raises(MXNetError, match="not recorded"):
        (x * 2).backward()
    with autograd.record():
        y = x * 2
    with pytest.raises(MXNetError, match=r"out_grad.*float32\[2\].*float32\[3\]"):
        y.backward(nd.ones(3))


def test_an_out_grad_may_differ_in_axes_of_size_one():
    x = nd.ones((2, 3))
    x.attach_grad()
    with autograd.record():
        y = x.sum(1)
    with pytest.raises(RuntimeError, match="out_grad must be like"):
        y.backward(nd.ones((3, 1)))
    y.backward(nd.array([[2], [3]]))
    assert x.grad.asnumpy().tolist() == [[2] * 3, [3] * 3]
