"""Independent, equal loops as one: which ones join, and that no value changes."""

import numpy as np
import pytest

import minigluon as mx
from minigluon.compiler import ir
from minigluon.compiler.backend import compiling, reference
from minigluon.compiler.fuse import loop_batching
from minigluon.compiler.fuse.plan import Repeats
from minigluon.compiler.ir.simplify import simplify
from minigluon.gluon import rnn

STEPS = 40
SHAPES = [(1, 2, 3), (STEPS, 1, 2, 3), (STEPS, 1, 2, 3), (1, 3, 3), (1, 3, 3)]


def run(h, xs, w, reverse=False, activation="tanh", gain=1):
    def step(states, slices):
        new = ir.apply(activation, ir.matmul(states[0], w) * gain + slices[0])
        return [new], [new, states[0] - new]

    finals, stacks = ir.scan(step, [h], [xs], reverse)
    return [*finals, *stacks]


def repeated(xs):
    return ir.broadcast_to(ir.slices(xs, [slice(1)]), xs.shape)


def checked(h, xs):
    return ir.scan(lambda h, x: ([ir.require(h[0] + x[0], x[0] < 99, "big")], []), [h], [xs])[0]


def two_layers(h, x, y, v, w):
    first, second = run(h, x, v)[1], run(h, y, w, True)[1]
    return run(h, first * second, w) + run(h, first, v, True)


def crossed(h, x, y, v, w):
    """Each kind of loop needs one of the other kind, so joining both kinds would form a cycle."""
    return run(h, run(h, x, v)[1], v, gain=2) + run(h, run(h, y, w, gain=2)[1], w)


CASES = {
    "both ways": (lambda h, x, y, v, w: run(h, x, v) + run(-h, y, w, True), 1),
    "one sequence": (lambda h, x, y, v, w: run(h, x, v, True) + run(h, x, v), 1),
    "three": (lambda h, x, y, v, w: run(h, x, v) + run(h, y, v) + run(h, y, w, True), 1),
    "the same": (lambda h, x, y, v, w: run(h, x, v) + run(h, x, v), 1),
    "broadcasts": (lambda h, x, y, v, w: run(h, repeated(x), v) + run(h, repeated(y), w, True), 1),
    "one broadcast": (lambda h, x, y, v, w: run(h, x, v) + run(h, repeated(y), w, True), 1),
    "two layers": (two_layers, 2),
    "dependent": (lambda h, x, y, v, w: run(run(h, x, v)[0], y, w), 2),
    "crossed": (crossed, 4),
    "other work": (lambda h, x, y, v, w: run(h, x, v) + run(h, y, w, activation="sin"), 2),
    "other numbers": (lambda h, x, y, v, w: run(h, x, v, gain=2) + run(h, y, w, gain=3), 2),
    "other items": (lambda h, x, y, v, w: [run(h, x, v)[1], run(h, y, w)[2]], 2),
    "other lengths": (lambda h, x, y, v, w: run(h, x, v) + run(h, ir.slices(y, [slice(35)]), w), 2),
    "checks": (lambda h, x, y, v, w: checked(h, x) + checked(h, y), 2),
}


def count_loops(graph):
    return sum(node.op == "loop" for node in graph.nodes)


@pytest.mark.parametrize("function, loops", CASES.values(), ids=CASES)
def test_equal_loops_join_and_give_the_same_values(function, loops):
    before = simplify(ir.Graph.of(function, *SHAPES, dtype=np.dtype("float64")))
    after = simplify(loop_batching.with_loops_batched(before))
    assert count_loops(after) == loops
    arrays = [np.random.randn(*shape) / 4 for shape in SHAPES]
    results, expected = (reference.Executable(graph, ())(arrays) for graph in (after, before))
    for got, due in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, due, 1e-9, 1e-12)


@pytest.mark.parametrize("steps, rows", [(4, 2), (STEPS, 1 << 20)])
def test_loops_stay_apart_where_stacking_would_cost_more(steps, rows):
    shapes = (1, rows, 3), *[(steps, 1, rows, 3)] * 2, (1, 3, 3), (1, 3, 3)
    graph = ir.Graph.of(CASES["both ways"][0], *shapes)
    assert count_loops(loop_batching.with_loops_batched(graph)) == 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "make",
    [
        lambda: rnn.LSTM(4, bidirectional=True),
        pytest.param(lambda: rnn.GRU(3, 2, "NTC", bidirectional=True), marks=pytest.mark.slow),
        pytest.param(
            lambda: rnn.LSTM(4, bidirectional=True, projection_size=3), marks=pytest.mark.slow
        ),
    ],
)
def test_both_directions_share_their_steps_at_any_length(make, monkeypatch):
    monkeypatch.setattr(loop_batching, "_FEWEST_STEPS", 2)
    layer = make()
    layer.initialize(mx.init.Normal(0.5), [mx.cpu(), mx.gpu()])
    layer.hybridize()

    def train(data, ctx):
        x = mx.nd.array(data, ctx)
        x.attach_grad()
        with mx.autograd.record():
            y = layer(x)
        y.backward(y)
        grads = [parameter.grad(ctx) for parameter in layer.collect_params().values()]
        return [each.asnumpy() for each in (y, x.grad, *grads)]

    plans, plan = [], compiling.make_plan
    monkeypatch.setattr(compiling, "make_plan", lambda *x: plans.append(plan(*x)) or plans[-1])
    for length in (5, 6, 9):
        data = np.random.randn(length, 3, 2)
        with mx.config.override(backend="reference"):
            expected = train(data, mx.cpu())
        for got, due in zip(train(data, mx.gpu()), expected):
            np.testing.assert_allclose(got, due, 1e-4, 1e-5)
    steps = [step for plan in plans for step in plan.steps if isinstance(step, Repeats)]
    assert len(steps) >= 2 and all(len(step.loops) == 1 for step in steps)
