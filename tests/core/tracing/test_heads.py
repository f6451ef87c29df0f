"""The results of one hybridized call each have a backward pass, as in imperative code."""

import weakref

import pytest
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.gluon import nn

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])


def in_a_loop(F, a, b):
    (p, q), _ = F.contrib.foreach(lambda rows, _: ([rows[0] * 2, rows[1] * 3], []), [a, b], [])
    return p, q


def recomputed(F, a, b):
    return nn.Recompute(nn.HybridLambda(lambda F, a, b: (a * 2, b * 3)))(a, b)


@both
@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_separate_heads_need_no_retained_graph(hybridized, retain, grad_req):
    a, b = tracked([1], grad_req), tracked([1], grad_req)
    with autograd.record():
        p, q = block_of(lambda F, a, b: (a * 2, b * 3), hybridized)(a * 5, b * 7)
    p.backward(retain_graph=retain)
    assert (values(a.grad), values(b.grad)) == ([10], [0])
    q.backward()
    assert (values(a.grad), values(b.grad)) == ([10], [21])
    with pytest.raises(MXNetError, match="freed"):
        q.backward()


@both
@pytest.mark.parametrize("function", [in_a_loop, recomputed])
def test_heads_that_come_out_of_one_body(hybridized, function):
    a, b = tracked([1]), tracked([1])
    with autograd.record():
        p, q = block_of(function, hybridized)(a, b)
    p.backward(retain_graph=True)
    q.backward()
    assert (values(a.grad), values(b.grad)) == ([2], [3])


def test_a_state_that_a_loop_passes_on_late_gets_its_gradient():
    def rotate(F, a, b, c):
        return F.contrib.foreach(lambda _, s: ([], [s[1], s[2], s[0]]), F.zeros(2), [a, b, c])[1]

    arrays = [tracked([1]) for _ in range(3)]
    with autograd.record():
        block_of(rotate)(*arrays)[0].backward()
    assert [values(x.grad) for x in arrays] == [[0], [0], [1]]


@both
def test_heads_on_one_trunk(hybridized):
    def forked(F, w, a, b):
        trunk = w * w
        return trunk * a, trunk * b

    w, a, b, block = tracked([3]), tracked([1]), tracked([2]), block_of(forked, hybridized)
    with autograd.record():
        p, q = block(w, a, b)
    p.backward(retain_graph=True)
    q.backward()
    assert [values(x.grad) for x in (w, a, b)] == [[12], [9], [9]]
    with pytest.raises(MXNetError, match="freed"):
        p.backward()


@both
def test_a_sum_of_heads_does_not_tie_them(hybridized):
    def with_total(F, a, b):
        p, q = a * 2, b * 3
        return p, q, p + q

    a, b = tracked([1]), tracked([1])
    with autograd.record():
        p, q, _ = block_of(with_total, hybridized)(a, b)
    p.backward()
    with autograd.record():
        again = p * q  # By now `p` is a constant.
    again.backward()
    assert (values(a.grad), values(b.grad)) == ([2], [6])


@both
@pytest.mark.parametrize("cut", [lambda x: x.detach(), autograd.pause()(lambda x: x * 1)])
def test_a_gradient_behind_a_cut_is_left_alone(hybridized, cut):
    a, b = tracked([2]), tracked([3])
    b.grad[:] = 7
    with autograd.record():
        y, copy = block_of(lambda F, a, b: (a * cut(b), cut(b)), hybridized)(a, b)
    y.backward()
    assert (values(a.grad), values(b.grad)) == ([3], [7])
    with pytest.raises(MXNetError, match="not recorded"):
        copy.backward()


def test_a_result_that_is_still_held_keeps_no_finished_call_alive():
    w, x = tracked([3]), nd.ones(1)
    kept = weakref.ref(x._data)
    with autograd.record():
        loss, logits = block_of(lambda F, w, x: ((y := w * x) * y, y + 1))(w, x)
    del x
    loss.backward()
    assert kept() is None and values(logits) == [4]


def test_grad_for_one_head():
    a, b = tracked([2]), tracked([3])
    with autograd.record():
        p, _ = block_of(lambda F, a, b: (a**3, b * b))(a, b)
        slope, other = autograd.grad(p, [a, b], create_graph=True)
    slope.backward()
    assert (values(slope), values(other), values(a.grad)) == ([12], [0], [12])


@both
def test_a_penalty_on_one_heads_gradient_leaves_the_other_head_alone(hybridized):
    a, b = tracked([2]), tracked([3])
    b.grad[:] = 7
    with autograd.record():
        p, _ = block_of(lambda F, a, b: (a**3, b * b), hybridized)(a, b)
        (slope,) = autograd.grad(p, [a], create_graph=True)
    slope.backward()
    assert (values(a.grad), values(b.grad)) == ([12], [7])


@both
def test_grad_of_a_result_that_feeds_another(hybridized):
    def features_and_score(F, x, other):
        features = x * 2
        return features, features**3 + x, other * 5

    block = block_of(features_and_score, hybridized)
    for size in (1, 2, 3, 4):  # The last two have free sizes.
        x = tracked([1] * size)
        with autograd.record():
            features, score, _ = block(x, tracked([1]))
            total = score * 7 + features
            (slope,) = autograd.grad(total, [features], create_graph=True)
        assert values(slope) == [85] * size
        assert values(autograd.grad(slope, [features], retain_graph=True)[0]) == [84] * size
        assert values(autograd.grad(slope, [x], retain_graph=True)[0]) == [168] * size
        found = autograd.grad(total, [score, features, x])
        assert list(map(values, found)) == [[7] * size, [85] * size, [177] * size]
        with pytest.raises(MXNetError, match="freed"):
            total.backward()


@both
def test_grad_of_a_result_is_not_that_of_its_argument_and_has_the_same_draws(hybridized):
    def dropped(F, x):
        doubled = x * 2
        return doubled, F.Dropout(doubled, 0.5)

    def viewed(F, x):
        doubled = x * 2
        same = doubled.reshape((-1,))
        return same, same * 3 + doubled * 5

    with autograd.record():
        same, noisy = block_of(dropped, hybridized)(tracked([0.5] * 32))
        view, total = block_of(viewed, hybridized)(tracked([1]))
    assert values(autograd.grad(noisy, [same])[0]) == values(noisy)
    assert values(autograd.grad(total, [view])[0]) == [3]


@both
def test_grad_of_a_result_that_is_returned_twice(hybridized):
    def last_and_all(F, x):
        hidden = x * 2
        last = hidden * hidden
        return last, [hidden, last]

    with autograd.record():
        last, states = block_of(last_and_all, hybridized)(tracked([1]))
        total = last * 3 + states[1] * 4
    assert list(map(values, autograd.grad(total, [last, *states]))) == [[7], [28], [7]]


def test_the_parameters_of_an_unused_head_are_not_updated():
    class Heads(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.used, self.unused = nn.Dense(1), nn.Dense(1)

        def forward(self, x, other):
            return self.used(x), self.unused(other)

    net, before = Heads(), nn.Dense(1)
    parameters = net.collect_params()
    parameters.update(before.collect_params())
    parameters.initialize(mx.init.One())
    net.hybridize()
    trainer = gluon.Trainer(parameters, "sgd", {"learning_rate": 0.25, "wd": 1})
    with autograd.record():
        net(nd.ones((1, 1)), before(nd.ones((1, 1))))[0].backward()
    trainer.step(1)
    weights = [layer.weight.data().asscalar() for layer in (net.used, net.unused, before)]
    assert weights == [0.5, 1, 1]
    with pytest.raises(UserWarning, match="backward"):
        trainer.step(1)


def branch(F, x, choice, a, b, c):
    return F.contrib.cond(choice == 0, lambda: x * a, lambda: x * b)


def nested_branches(F, x, choice, a, b, c):
    return F.contrib.cond(choice == 2, lambda: x * c, lambda: branch(F, x, choice, a, b, c))


def branches_in_a_loop(F, x, choice, a, b, c):
    def step(row, x):
        return [], nested_branches(F, x, row, a, b, c)

    return F.contrib.foreach(step, F.concat(choice, choice * 0, dim=0), x)[1]


def recomputed_branch(F, *arrays):
    return nn.Recompute(nn.HybridLambda(branch))(*arrays)


def loop_of_some_steps(F, x, choice, a, b, c):
    def step(left, x):
        return [], [left - 1, x * a]

    return F.contrib.while_loop(lambda left, x: left > 0, step, [choice, x * b], 3)[1][1]


@pytest.mark.parametrize(
    "function", [branch, nested_branches, branches_in_a_loop, recomputed_branch, loop_of_some_steps]
)
def test_the_parameters_of_a_branch_that_was_not_taken_are_not_updated(function):
    def trained(block, ignore_stale_grad):
        weights = [gluon.Parameter(name, shape=1, init="ones") for name in "abc"]
        for weight in weights:
            weight.initialize()
        trainer = gluon.Trainer(weights, "sgd", {"momentum": 0.5, "wd": 1})
        for choice in (0, 1, 2, 0):
            with autograd.record():
                arrays = [weight.data() for weight in weights]
                y = block(nd.array([2]), nd.array([choice]), *arrays)
            y.backward()
            trainer.step(1, ignore_stale_grad)
            yield from (array.asscalar() for x in arrays for array in (x, x.grad))

    expected = list(trained(block_of(function, False), True))
    assert list(trained(block_of(function), True)) == pytest.approx(expected)
    if function in (nested_branches, branches_in_a_loop):  # These may use every weight.
        assert list(trained(block_of(function), False)) == pytest.approx(expected)


@both
@pytest.mark.parametrize("arrays", [nd, mx.np])
def test_a_recorded_write_into_an_argument_passes_gradients(hybridized, arrays):
    def accumulate(F, total, x):
        total += x * x
        return x

    block, x, totals = block_of(accumulate, hybridized), arrays.array([3]), arrays.zeros((2, 1))
    x.attach_grad()
    with autograd.record():
        block(totals[1], x)
        block(totals[1], x * 2)
    totals.backward()
    assert values(totals) == [[0], [45]] and values(x.grad) == [30]
    with autograd.record(), pytest.raises(MXNetError, match="cannot write into a recorded"):
        block(x, x * 1)
