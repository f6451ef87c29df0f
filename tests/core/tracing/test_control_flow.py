"""Loops, branches and recomputed blocks give the same traced as they do imperatively."""

import numpy as np
import pytest
from shorthands import times_traced

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.gluon import nn
from minigluon.support import config


class Recurrent(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.mix, self.norm, self.drop = nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.3)

    def hybrid_forward(self, F, x):
        scale = F.mean(x)

        def step(row, states):
            new = F.tanh(self.norm(self.mix(self.drop(row)) + states[0]) * scale)
            return [new, F.argmax(new, axis=1)], [new, states[1] + 1]

        (outputs, best), (last, count) = F.contrib.foreach(step, x, [x[0], F.zeros(1)])
        return self.drop(outputs), best, last, count


def halving(F, x):
    outputs, (rest, steps) = F.contrib.while_loop(
        lambda value, steps: F.norm(value) > 1,
        lambda value, steps: (F.log(F.norm(value) - 1), [value * 0.5 + x * 0.01, steps + 1]),
        [x, F.zeros(1, dtype="int32")],
        max_iterations=9,
    )
    return outputs, rest, steps


def never_starting(F, x):
    return F.contrib.while_loop(lambda v: v.sum() > 1e6, lambda v: (v * 2, v + 1), x, 3)


def root_or_square(F, x):
    return [F.contrib.cond(F.min(x) > 0, lambda: F.sqrt(x), lambda: x * x)]


def branch_in_a_loop(F, x):
    def step(row, total):
        total = F.contrib.cond(row.sum() > 0, lambda: total * row, lambda: total - F.exp(row))
        return total, total

    return F.contrib.foreach(step, x, x[0])


def outcome(make, data, hybridize):
    """Return the outputs, the gradients and the parameters after one recorded call."""
    block, x = make(), nd.array(data)
    mx.random.seed(1)
    block.initialize(mx.init.Xavier())
    block(x)
    block.hybridize(hybridize)
    x.attach_grad()
    mx.random.seed(2)
    with autograd.record():
        outputs = list(block(x))
        total = nd.add_n(*(nd.sin(y.astype("float32")).sum() for y in outputs))
    total.backward()
    parameters = list(block.collect_params().values())
    grads = [p.grad() for p in parameters if p.grad_req != "null"]
    return [a.asnumpy() for a in (*outputs, x.grad, *grads, *(p.data() for p in parameters))]


def assert_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-4, equal_nan=False)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize(
    "model", [Recurrent, halving, never_starting, root_or_square, branch_in_a_loop]
)
def test_traced_control_flow_equals_python_control_flow(model, offset, backend):
    make = model if isinstance(model, type) else lambda: nn.HybridLambda(model)
    data = (np.random.randn(5, 6, 4) + offset) / (1 + offset)
    expected = outcome(make, data, False)
    with config.override(backend=backend):
        assert_same(outcome(make, data, True), expected)


def test_one_trace_of_a_loop_serves_every_length():
    def running_sum(F, x):
        return F.contrib.foreach(lambda row, total: (total + row,) * 2, x, F.zeros(1))[0]

    block = nn.HybridLambda(running_sum)
    block.hybridize()
    for length in (1, 4, 7):
        assert block(nd.ones(length)).asnumpy().ravel().tolist() == list(range(1, length + 1))
    assert times_traced(block) == 1


class Tower(gluon.HybridBlock):
    def __init__(self, wrap):
        super().__init__()
        self.layers = nn.HybridSequential()
        for _ in range(3):
            layer = nn.HybridSequential()
            layer.add(nn.Dense(32, "tanh"), nn.BatchNorm(), nn.Dropout(0.2), nn.Dense(4))
            self.layers.add(wrap(layer))

    def hybrid_forward(self, F, x):
        return [self.layers(x)]


@pytest.mark.parametrize("hybridize", [False, True])
def test_recomputing_changes_no_value_gradient_mask_or_statistic(hybridize):
    data = np.random.randn(16, 4)
    expected = outcome(lambda: Tower(lambda layer: layer), data, False)
    assert_same(outcome(lambda: Tower(nn.Recompute), data, hybridize), expected)


def test_recomputing_keeps_only_each_blocks_input_and_the_same_file_keys():
    def kept_widths(net):
        net.initialize()
        net.hybridize()
        with autograd.record():
            (y,) = net(nd.ones((100, 4)))
        return {data.size // 100 for data in y._source.entry.kept if data.size % 100 == 0}

    plain, recomputed = Tower(lambda layer: layer), Tower(nn.Recompute)
    assert 32 in kept_widths(plain)
    assert kept_widths(recomputed) == {4}
    assert list(plain._collect_params_with_prefix()) == list(
        recomputed._collect_params_with_prefix()
    )


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    "function, words",
    [
        (lambda F, x: F.contrib.foreach(lambda r, s: (r, s.sum()), x, x[0]), "keep its states'"),
        (lambda F, x: F.contrib.foreach(lambda r, s: r, x, []), r"must return \(outputs, states\)"),
        (lambda F, x: F.contrib.foreach(lambda r, s: (r, s), [x, x.T], []), "one length"),
        (lambda F, x: F.contrib.while_loop(lambda v: v, lambda v: (v, v), x), "max_iterations"),
        (lambda F, x: F.contrib.while_loop(lambda v: v, lambda v: (v, v), x, 2), "one element"),
        (lambda F, x: F.contrib.cond(x, lambda: x, lambda: x), "pred must have one element"),
    ],
)
def test_a_malformed_loop_or_branch_is_refused(function, words, hybridize):
    block = nn.HybridLambda(function)
    block.hybridize(hybridize)
    with pytest.raises(MXNetError, match=words):
        block(nd.ones((2, 3)))


def test_a_value_may_not_leak_out_of_a_traced_body():
    def leaking(F, x):
        seen = []
        F.contrib.foreach(lambda row, states: (seen.append(row * 2), states), x, [])
        return seen[0] + 1

    block = nn.HybridLambda(leaking)
    block.hybridize()
    with pytest.raises(MXNetError, match="body of a loop"):
        block(nd.ones((2, 3)))


@pytest.mark.parametrize("hybridized", [False, True])
def test_states_stay_nested_as_they_were_given(hybridized):
    def doubling(F, x):
        _, listed = F.contrib.while_loop(lambda v: v < 3, lambda v: ([], v * 2), [x], 5)
        _, alone = F.contrib.while_loop(lambda v: v < 3, lambda v: ([], [v * 2]), x, 5)
        return listed, alone

    block = nn.HybridLambda(doubling)
    block.hybridize(hybridized)
    listed, alone = block(nd.ones(1))
    assert isinstance(listed, list) and listed[0].asscalar() == alone.asscalar() == 4


def test_a_body_that_is_no_function_is_refused():
    x = nd.ones(1)
    with pytest.raises(MXNetError, match="cond: then_func must be a function, got NDArray"):
        nd.contrib.cond(x, x, x)


def test_zoneout_of_outputs_is_refused_where_a_traced_loop_would_forget_them():
    cell = gluon.rnn.ZoneoutCell(gluon.rnn.RNNCell(2, input_size=2), zoneout_outputs=0.5)
    cell.initialize()

    def run(body):
        block = nn.HybridLambda(lambda F, x: F.contrib.foreach(body, x, [x[0]])[0])
        block.hybridize()
        with config.override(backend="reference"), autograd.train_mode():
            return block(nd.ones((3, 1, 2)))

    with pytest.raises(MXNetError, match="zoneout_outputs needs the last step's output"):
        run(cell)
    assert run(lambda x, s: cell.unroll(2, [x, x], s, merge_outputs=True)).shape == (3, 1, 2, 2)


@pytest.mark.parametrize("hybridized", [False, True])
def test_dicts_of_states_and_of_results_are_matched_by_key(hybridized):
    def function(F, x):
        first = {"a": x[0], "b": x[1]}
        _, last = F.contrib.foreach(
            lambda row, s: (row, {"b": s["b"] + row, "a": s["a"]}), x, first
        )
        chosen = F.contrib.cond(x[0] > 5, lambda: first, lambda: {"b": last["b"], "a": last["a"]})
        return chosen["a"], chosen["b"]

    block = nn.HybridLambda(function)
    block.hybridize(hybridized)
    with config.override(backend="reference"):
        assert [x.asscalar() for x in block(nd.array([1, 10, 100]))] == [1, 121]


@pytest.mark.parametrize(
    ("then", "otherwise", "message"),
    [
        (lambda x: (x, None), lambda x: (None, x), "None in place of an array"),
        (lambda x: (None, x), lambda x: (x, None), "an array in place of None"),
    ],
)
def test_traced_branches_must_nest_alike(then, otherwise, message):
    block = nn.HybridLambda(lambda F, x: F.contrib.cond(x, lambda: then(x), lambda: otherwise(x)))
    block.hybridize()
    with pytest.raises(MXNetError, match=message):
        block(nd.zeros(1))


def test_states_under_other_keys_go_by_their_order():
    with pytest.warns(UserWarning, match=r"keys \['b'\] in place of \['a'\]"):
        _, last = nd.contrib.foreach(
            lambda x, s: (x, {"b": s["a"] + x}), nd.ones((2, 1)), {"a": nd.ones(1)}
        )
    assert last["a"].asscalar() == 3


def test_a_loop_that_makes_no_step_shows_its_body_symbols():
    def step(x):
        assert isinstance(x, sym.Symbol) and x.list_outputs() == ["data0"]
        return x * 2, [x]

    rows, _ = nd.contrib.while_loop(lambda x: x < 0, step, [nd.ones(1)], 3)
    assert rows.asnumpy().tolist() == [[0], [0], [0]]


def test_the_loops_of_nd_refuse_variables():
    with pytest.raises(MXNetError, match=r"use sym\.contrib\.foreach"):
        nd.contrib.foreach(lambda x, s: (x, s), sym.var("x"), [])
