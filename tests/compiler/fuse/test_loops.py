"""Loops and guarded regions give the values and derivatives of the same steps written out."""

import numpy as np
import pytest

from minigluon import cpu
from minigluon.base import MXNetError, float64
from minigluon.compiler import ir
from minigluon.compiler.backend.compiling import access_of, plan_for
from minigluon.compiler.grad.backward import gradients
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

SHAPES = [(5, 3, 4), (3, 4), (4, 4), (4,)]


def written_out(body, carries, sequences, reverse=False):
    rows = {}
    for t in range(sequences[0].shape[0])[:: -1 if reverse else 1]:
        slices = [ir.reshape(ir.slices(x, [slice(t, t + 1)]), x.shape[1:]) for x in sequences]
        carries, outputs = body(carries, slices)
        rows[t] = [ir.reshape(y, (1, *y.shape)) for y in outputs]
    return carries, [ir.concatenate(parts, 0) for parts in zip(*(rows[t] for t in sorted(rows)))]


def recurrent(scan, x, h, weight, bias, reverse=False):
    def step(carries, slices):
        product = ir.matmul(
            ir.reshape(carries[0], (1, 3, 4)), ir.reshape(ir.swap_axes(weight, 0, 1), (1, 4, 4))
        )
        new = ir.apply("tanh", ir.reshape(product, (3, 4)) + slices[0] + bias * 2)
        return [new, carries[1] * 0.5 + carries[0]], [new * ir.stop_gradient(ir.apply("exp", new))]

    last, stacks = scan(step, [h, h * h], [x], reverse)
    return [*last, *stacks]


def backwards(scan, *inputs):
    return recurrent(scan, *inputs, reverse=True)


def nested(scan, x, h, weight, bias):
    def inner(carries, slices):
        return [ir.apply("sin", carries[0] * slices[0] + bias)], []

    def outer(carries, slices):
        (row,), _ = scan(inner, [ir.reshape(ir.reduce("sum", carries[0], [0]), (4,))], slices)
        return [carries[0] * row], [row]

    last, stacks = scan(outer, [h], [ir.flip(x, 0)])
    return [*last, *stacks]


def run(inputs, outputs, arrays, order):
    """Return the outputs, or the gradients of the sum of their squares, `order` times over."""
    for _ in range(order - 1):
        graph = ir.Graph(tuple(inputs), tuple(outputs))
        outputs = [g for g in gradients(graph, [y * 2 for y in outputs], inputs) if g is not None]
    program = Program(ir.Graph(tuple(inputs), tuple(outputs)), cpu())
    if not order:
        return program.run(arrays)
    derivative = program.derivative((True,) * len(inputs))
    results = derivative.forward.run(arrays)
    backward, _ = derivative.backward(derivative.differentiable, False)
    heads = [y * 2 for y, has in zip(results, derivative.differentiable) if has]
    return backward.run([*arrays, *(results[i] for i in derivative.saved), *heads])


def sample():
    inputs = [ir.placeholder(shape, float64) for shape in SHAPES]
    return inputs, [np.random.uniform(-0.7, 0.7, shape) for shape in SHAPES]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("model", [recurrent, backwards, nested])
def test_a_scan_equals_its_steps_written_out(model, order, backend):
    inputs, arrays = sample()
    with config.override(backend="reference"):
        expected = run(inputs, model(written_out, *inputs), arrays, order)
    with config.override(backend=backend):
        got = run(inputs, model(ir.scan, *inputs), arrays, order)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)


def test_a_weight_gets_its_gradient_from_one_product_after_the_loop():
    inputs, _ = sample()
    program = Program(ir.Graph(tuple(inputs), tuple(recurrent(ir.scan, *inputs))), cpu())
    derivative = program.derivative((True,) * 4)
    backward = derivative.backward(derivative.differentiable, False)[0].simplified
    plan = plan_for(backward, (), [access_of(np.empty(x.shape)) for x in backward.inputs])
    products = [step for step in plan.leaves if hasattr(step, "node")]
    assert [step.inputs[0].shape[2] for step in products] == [4, 5 * 3]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_guarded_region_that_is_skipped_gives_zeros_and_no_nan(sign, backend):
    x, data = ir.placeholder((3,), float64), sign * np.array([1.0, 4.0, 9.0])
    roots = ir.region(lambda xs: [ir.apply("sqrt", xs[0])], [x], ir.reduce("min", x, [0]) > 0)
    with config.override(backend=backend):
        (value,), (grad,) = (run([x], roots, [data], order) for order in (0, 1))
    assert value.tolist() == ([1, 2, 3] if sign > 0 else [0, 0, 0])
    assert grad.tolist() == ([1, 1, 1] if sign > 0 else [0, 0, 0])


def both_ways(x, limit):
    """Two running sums, of which the backward one complains past `limit`."""

    def step(carries, slices, checked):
        total = carries[0] + slices[0]
        fine = total < (limit if checked else np.inf)
        return [ir.require(total, fine, "too large" if checked else "never")], [total]

    start = ir.constant(0, float64, x.shape[1:])
    forward = ir.scan(lambda *a: step(*a, False), [start], [x])
    backward = ir.scan(lambda *a: step(*a, True), [start], [x], reverse=True)
    return ir.Graph((x,), (*forward[0], *forward[1], *backward[0], *backward[1]))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("steps", [1, 6, 7])
def test_independent_loops_run_side_by_side(steps, threads):
    data = np.arange(steps * 3.0).reshape(steps, 3)
    graph = both_ways(ir.placeholder(data.shape, float64), 1000)
    program = Program(graph, cpu())
    plan = plan_for(program.simplified, (), [access_of(data)])
    assert [len(step.loops) for step in plan.steps if hasattr(step, "loops")] == [2]
    with config.override(backend="native", threads=threads):
        got = program.run([data])
        with pytest.raises(MXNetError, match="too large"):
            program.run([data + 1000])
    wanted = [data.sum(0), data.cumsum(0), data.sum(0), data[::-1].cumsum(0)[::-1]]
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(a, b)


def test_a_plan_is_no_longer_for_a_longer_loop():
    def steps(length):
        graph = Program(both_ways(ir.placeholder((length, 3), float64), 1), cpu()).simplified
        return len(plan_for(graph, (), [access_of(np.empty((length, 3)))]).steps)

    assert steps(10) == steps(100_000)
