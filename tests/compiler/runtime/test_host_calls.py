"""Python functions inside a graph: what runs, how often, and what is still fused."""

import numpy as np
import pytest

import minigluon as mx
from minigluon.base import MXNetError, float32
from minigluon.compiler import ir
from minigluon.compiler.backend import storage
from minigluon.compiler.explain.report import steps_of
from minigluon.compiler.runtime.program import Program

X = np.linspace(0.1, 1.2, 12, dtype="float32").reshape(3, 4)
CONTEXTS = [mx.cpu(), pytest.param(mx.gpu(), marks=pytest.mark.gpu)]


def sine_and_cosine(x, log, effect=False):
    def function(array):
        log.append(array.shape)
        return np.sin(array), np.cos(array)

    results = ir.host_call(function, [x], [x.type] * 2, "sincos", effect)
    return ir.joint_gradient(results, [x], lambda g, y, x: [g[0] * y[1] - g[1] * y[0]])


def program_of(function, ctx=None, updates=()):
    x = ir.placeholder(X.shape, float32)
    return Program(ir.Graph((x,), tuple(function(x))), ctx or mx.cpu(), updates)


def value_and_gradient(program):
    derivative = program.derivative((True,))
    x = program.ctx.device.copy_of(X)
    results = derivative.forward.run([x])
    backward, _ = derivative.backward((True,), create_graph=False)
    head = program.ctx.device.copy_of(np.ones(results[0].shape, "float32"))
    (grad,) = backward.run([x, *(results[i] for i in derivative.saved), head])
    return np.asarray(results[0]), np.asarray(grad)


@pytest.mark.parametrize("ctx", CONTEXTS)
def test_a_call_runs_once_between_fused_stages(ctx):
    log = []

    def function(x):
        shared = ir.apply("exp", x * 0.5)
        return [sine_and_cosine(shared + 1, log)[0] * shared + 2]

    program = program_of(function, ctx)
    value, grad = value_and_gradient(program)
    e = np.exp(X / 2)
    np.testing.assert_allclose(value, np.sin(e + 1) * e + 2, rtol=1e-5)
    np.testing.assert_allclose(grad, (np.cos(e + 1) * e + np.sin(e + 1)) * e / 2, atol=1e-5)
    assert log == [(3, 4)]
    assert [step.kind == "host" for step in steps_of(program, [])] == [False, True, False]


def test_equal_calls_are_not_merged():
    log = []
    program = program_of(lambda x: [sine_and_cosine(x, log)[0] for _ in range(2)])
    program.run([X])
    assert len(log) == 2


@pytest.mark.parametrize("ctx", CONTEXTS)
def test_results_share_no_memory_and_updates_come_last(ctx):
    def function(x):
        (same,) = ir.host_call(lambda a: [a], [ir.swap_axes(x, 0, 1)], [((4, 3), float32)], "same")
        return [same, same, x, x + ir.swap_axes(same, 0, 1)]

    x, target = ctx.device.copy_of(X), ctx.device.empty(X.shape, float32)
    first, second, third = program_of(function, ctx, [0]).run([x], [None, None, target])
    assert third is target and not storage.overlap(first, second)
    for got, expected in [(first, X.T), (second, X.T), (third, X), (x, 2 * X)]:
        np.testing.assert_array_equal(np.asarray(got), expected)


@pytest.mark.parametrize("ctx", CONTEXTS)
def test_a_loop_calls_once_in_each_step(ctx):
    log = []

    def function(x):
        def step(carries, slices):
            return [sine_and_cosine(carries[0] + slices[0], log)[0]], []

        return ir.scan(step, [ir.constant(0, float32, (4,))], [x])[0]

    value, grad = value_and_gradient(program_of(function, ctx))
    second = np.sin(X[0]) + X[1]
    third = np.sin(second) + X[2]
    np.testing.assert_allclose(value, np.sin(third), rtol=1e-5)
    np.testing.assert_allclose(grad[0], np.cos(third) * np.cos(second) * np.cos(X[0]), atol=1e-5)
    assert len(log) == 3


def test_a_loop_before_a_call_also_serves_what_follows():
    def function(x):
        start = [ir.constant(0, float32, (4,))]
        (total,), (sums,) = ir.scan(lambda c, s: ([c[0] + s[0]], [c[0] + s[0]]), start, [x])
        return [sums * sine_and_cosine(total, [])[1]]

    (value,) = program_of(function).run([X])
    np.testing.assert_allclose(value, X.cumsum(0) * np.cos(X.sum(0)), atol=1e-5)


def test_an_effect_is_never_run_again():
    log = []

    def body(inputs):
        return sine_and_cosine(inputs[0], log, effect=True)[:1]

    program = program_of(lambda x: ir.region(body, [x], recomputed=True))
    np.testing.assert_allclose(value_and_gradient(program)[1], np.cos(X), rtol=1e-5)
    assert len(log) == 1
    with pytest.raises(MXNetError, match="sincos: create_graph"):
        program.derivative((True,)).backward((True,), create_graph=True)


def test_a_joint_gradient_differentiates_again():
    program = program_of(lambda x: sine_and_cosine(x, [])[:1])
    first, _ = program.derivative((True,)).backward((True,), create_graph=True)
    second, _ = first.derivative((True, False)).backward((True,), create_graph=True)
    ones = np.ones_like(X)
    np.testing.assert_allclose(second.run([X, ones, ones])[0], -np.sin(X), rtol=1e-5)


def test_a_result_of_another_shape_is_refused():
    program = program_of(lambda x: ir.host_call(lambda a: [a[0]], [x], [x.type], "row"))
    with pytest.raises(MXNetError, match=r"row: .*\(3, 4\).*\(4,\)"):
        program.run([X])


def test_collectives_run_in_the_order_in_which_they_were_made():
    order = []

    def exchange(name, x):
        def function(array):
            order.append(name)
            return [array + 1]

        return ir.collective(function, [x], [x.type], name)[0]

    def branches(x):
        long = exchange("second", exchange("first", x * 1) * 2)  # Simplifying makes these anew.
        return exchange("third", x) + long

    (result,) = Program(ir.Graph.of(branches, (2,)), mx.cpu()).run([np.ones(2, "float32")])
    assert order == ["first", "second", "third"]
    assert result.tolist() == [7, 7]
