"""`record`, `backward`, `grad` and `attach_grad` in a hybridized function or block."""

import pickle
import warnings

import numpy as np
import pytest
from shorthands import block_of, times_traced, tracked, values

import minigluon as mx
from minigluon import autograd, nd
from minigluon.base import MXNetError

pytestmark = [pytest.mark.usefixtures("on_reference"), pytest.mark.filterwarnings("error")]


def square_backward(x, w):
    with autograd.record():
        y = x * x * w
    y.backward()
    return y


def third_derivative(x, w):
    with autograd.record():
        y = nd.sin(x * w)
        for _ in range(2):
            (y,) = autograd.grad(y, x, create_graph=True)
    y.backward()
    return y


def weighted_heads(x, w):
    with autograd.record():
        heads = [x * w, nd.exp(w)]
    autograd.backward(heads, [x.detach() + 1, None])
    return x.grad * 2, w.grad


def computed_before_recording(x, w):
    constant = x * w
    w *= 2
    with autograd.record():
        y = constant * w
    y.backward()


def paused_inside(x, w):
    with autograd.record():
        with autograd.pause():
            constant = x * 3
        (constant * w * w.detach()).backward()


def retained(x, w):
    with autograd.record():
        shared = x * w
        first, second = shared * 2, shared * x
    first.backward(retain_graph=True)
    kept = w.grad.copy()
    second.backward()
    return kept


def freed_then_used(x, w):
    y = square_backward(x, w)
    with autograd.record():
        z = y * w
    z.backward()


def written_between(x, w):
    with autograd.record():
        y = x * w * w
    w += 5
    y.backward()
    return square_backward(x, w)


def of_an_intermediate(x, w):
    with autograd.record():
        hidden = x * w
        y = hidden * hidden + x
    return autograd.grad(y, [hidden, x, w])


def of_its_own_variable(x, w):
    moved = x + 0
    moved.attach_grad()
    for _ in range(3):
        with autograd.record():
            y = moved * moved * w
        y.backward()
        moved -= moved.grad / 8
    return moved + 0


def attached_anew(x, w):
    x.attach_grad("add")
    square_backward(x, w), square_backward(x, w)
    return x.grad + 1


def reached_without_a_gradient(x, w):
    with autograd.record():
        y = nd.BlockGrad(x) * w
    y.backward()


def through_a_loop(x, w):
    with autograd.record():
        rows, _ = nd.contrib.foreach(lambda row, h: (h * row, nd.tanh(h * w)), nd.stack(x, x), w)
    rows.backward()


def with_a_loss_operator(x, w):
    with autograd.record():
        y = nd.LinearRegressionOutput(x * w, nd.ones(2))
    y.backward()


def left_on_the_tape(x, w):
    early = x * 2
    with autograd.record():
        (slope,) = autograd.grad(x * x * w, x, create_graph=True)
        return slope * early


COMPILED = [
    square_backward, third_derivative, weighted_heads, computed_before_recording, paused_inside,
    retained, freed_then_used, written_between, of_an_intermediate, of_its_own_variable,
    attached_anew, reached_without_a_gradient, through_a_loop, with_a_loss_operator,
    left_on_the_tape,
]  # fmt: skip


def one_branch(x, w):
    with autograd.record():
        y = nd.contrib.cond(x.sum() < 0, lambda: w * 2, lambda: x * 3)
    y.backward()


def of_a_reshape(x, w):
    with autograd.record():
        same = x.reshape(2)
        y = same * x * w
    return autograd.grad(y, same)


def returns_its_variable(x, w):
    own = x + 1
    own.attach_grad()
    square_backward(own, w)
    return own


def numbers(result):
    if isinstance(result, list | tuple):
        return [x for part in result for x in numbers(part)]
    return [] if result is None else [*values(result), *numbers(result.grad)]


def outcome(function, request):
    """Return all that three calls give and leave. The last has new arrays."""
    seen, w = [], tracked([0.5, -1], request)
    for x in [tracked([1, 2], request)] * 2 + [tracked([-3, 1], request)]:
        result = function(x, w)
        if function.__name__ == "left_on_the_tape":
            result.backward()
        seen += [*numbers([result, x, w]), x._fresh_grad, w._fresh_grad]
    return seen


@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("function", COMPILED)
def test_it_compiles_and_equals_imperative_code(function, request_):
    hybridized = mx.hybridize(function)
    np.testing.assert_allclose(outcome(hybridized, request_), outcome(function, request_), 1e-5)
    assert times_traced(hybridized) == 1


@pytest.mark.parametrize("function", [one_branch, of_a_reshape, returns_its_variable])
def test_what_a_graph_cannot_tell_runs_imperatively(function):
    with pytest.warns(UserWarning, match="runs imperatively"):
        assert outcome(mx.hybridize(function), "write") == outcome(function, "write")


def test_it_follows_which_arrays_have_gradients():
    step, x, w = mx.hybridize(square_backward), nd.array([3]), tracked([2])
    step(x, w)
    x.attach_grad()
    step(x, w)
    w.attach_grad("add")
    step(x, w), step(x, w)
    assert (values(x.grad), values(w.grad)) == ([12], [18])


def test_an_argument_with_a_gradient_may_change_its_shape():
    step, w = mx.hybridize(square_backward), tracked([2])
    for size in (2, 3, 4, 2, 5):
        step(x := tracked([1] * size), w)
        assert (values(x.grad), values(w.grad)) == ([4] * size, [size])
    assert times_traced(step) == 2


def test_one_array_given_twice_gets_both_gradients():
    step, x = mx.hybridize(square_backward), tracked([2])
    step(tracked([1]), tracked([1]))
    step(x, x)
    assert values(x.grad) == [12]


def test_gradients_go_on_into_what_was_recorded_before():
    step, x, w = mx.hybridize(square_backward), tracked([3]), tracked([1])
    step(x, w)
    with autograd.record():
        doubled = x * 2
    step(doubled, w)
    assert values(x.grad) == [24]


def test_a_result_whose_graph_is_freed_is_a_constant():
    x, w = tracked([3]), tracked([2])
    with autograd.record():
        z = mx.hybridize(square_backward)(x, w) * w
    z.backward()
    assert values(w.grad) == [18]


def test_a_block_may_return_a_derivative_to_be_differentiated():
    def slope(F, x, w):
        return autograd.grad(x * x * w, x, create_graph=True)[0]

    block, x, w = block_of(slope), tracked([3]), tracked([2])
    with autograd.record():
        y = block(x * 2, w)
    y.backward()
    assert (values(y), values(x.grad), values(w.grad)) == ([24], [8], [12])


def twice(x, w):
    square_backward(x, w).backward()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (twice, "freed by an earlier backward"),
        (lambda x, w: (x * w).backward(), "was not recorded"),
        (autograd.record()(lambda x, w: autograd.grad(x * 2, w)), "not computed from"),
    ],
)
def test_mistakes_raise_as_in_imperative_code(function, words):
    with warnings.catch_warnings(), pytest.raises(MXNetError, match=words):
        warnings.simplefilter("ignore")
        mx.hybridize(function)(tracked([1]), tracked([1]))


def test_a_block_that_takes_gradients_cannot_be_exported(tmp_path):
    block = block_of(lambda F, x: square_backward(x, x.detach()))
    block(tracked([1]))
    with pytest.raises(MXNetError, match="exported or bound cannot"):
        block.export(tmp_path / "model")


def test_a_function_takes_what_a_block_would_refuse():
    def first_doubled(x, scale):
        x[0] *= float(scale[0])
        return x

    with pytest.warns(UserWarning, match="hashable constants") as caught:
        assert values(mx.hybridize(first_doubled)(nd.ones(2), np.array([2]))) == [2, 1]
    assert caught[0].filename == __file__


@mx.hybridize
def doubled(x):
    return x * 2


def test_a_sparse_argument_stays_sparse():
    x = nd.ones((2, 2))
    assert [doubled(y).stype for y in (x, x.tostype("csr"))] == ["default", "csr"]


def test_a_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert values(pickle.loads(pickle.dumps(mx.hybridize(abs)))(-nd.ones(1))) == [1]


def test_a_metric_sees_every_call():
    metric = mx.metric.Accuracy()
    score = mx.hybridize(lambda labels, scores: metric.update([labels], [scores * 2]))
    with pytest.warns(UserWarning, match="runs imperatively"):
        for label in (0, 1, 1, 1):
            score(nd.array([label]), nd.array([[0, 1]]))
    assert metric.get() == ("accuracy", 0.75)
