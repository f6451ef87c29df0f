"""Random graphs, and a case for each schedule, against the reference on the CPU."""

import contextlib

import numpy as np
import pytest
from cuda_sizes import as_if_large
from fuzz.random_graphs import recipes
from gpu_harness import GPU, randn
from hypothesis import given, settings
from shorthands import block_of
from test_random_graphs import tolerance, values_and_gradients

import minigluon as mx
from minigluon.compiler.backend.cuda import compiler, driver
from minigluon.compiler.codegen.cuda import kernels
from minigluon.compiler.codegen.cuda.schedule import Flat, Rows
from minigluon.compiler.codegen.cuda.source import PRELUDE
from minigluon.support import config


class OnGpu:
    def __init__(self, recipe):
        self.recipe, self.__call__ = recipe, recipe.__call__

    def inputs(self):
        return [x.as_in_context(GPU) for x in self.recipe.inputs()]


@pytest.mark.parametrize("size_class", [contextlib.nullcontext, as_if_large])
@settings(max_examples=max(1, settings().max_examples // 6))
@given(recipes())
def test_values_and_gradients_equal_the_reference(size_class, recipe):
    with config.override(backend="reference"):
        expected, allowed = values_and_gradients(recipe, False), tolerance(recipe)
    with GPU, size_class():
        fused = values_and_gradients(OnGpu(recipe), True)
    for got, wanted in zip(fused, expected, strict=True):
        assert (got.shape, got.dtype, got.context) == (wanted.shape, wanted.dtype, GPU)
        got, wanted = got.asnumpy().astype(float), wanted.asnumpy().astype(float)
        if np.isfinite(allowed) and np.isfinite(wanted).all():  # float16 can overflow.
            scale = max(1, np.abs(wanted).max(), wanted.size**-0.5 * 30)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed * scale)


def kind_of(plan):
    if isinstance(plan, Rows):
        split = ", split" * (plan.chunks > 1)
        place = "in registers" if plan.is_resident else "in a loop"
        return f"{plan.team} to a {'row' if plan.by_row else 'lane'} {place}{split}"
    return f"flat by {plan.width}" if isinstance(plan, Flat) else "tiled"


SCHEDULES = {
    "flat by 1": ((3, 5), lambda F, x: F.tanh(x)),
    "flat by 4": ((3, 68), lambda F, x: F.tanh(x)),
    "tiled": ((45, 70), lambda F, x: F.tanh(F.transpose(x))),
    "4 to a row in registers": ((300, 16), lambda F, x: F.softmax(x)),
    "32 to a row in registers": ((33, 384), lambda F, x: F.softmax(x)),
    "384 to a row in registers": ((3, 701), lambda F, x: F.softmax(x)),
    "256 to a row in a loop": ((3, 4099), lambda F, x: F.softmax(x)),
    "256 to a row in a loop, split": ((2, 40001), lambda F, x: F.log_softmax(x)),
    "1 to a lane in registers": ((3, 300), lambda F, x: F.softmax(x, axis=0)),
    "8 to a lane in a loop": ((70, 45), lambda F, x: F.softmax(x, axis=0)),
    "16 to a lane in a loop, split": ((1100, 48), lambda F, x: F.softmax(x, axis=0)),
}


@pytest.mark.parametrize("kind", SCHEDULES)
def test_each_schedule_is_right_in_both_thread_orders(kind, monkeypatch):
    (shape, function), chosen, schedule = SCHEDULES[kind], [], kernels.schedule
    monkeypatch.setattr(kernels, "schedule", lambda *k: chosen.append(schedule(*k)) or chosen[-1])
    x, block = randn(*shape), block_of(function)
    with as_if_large():  # The simulator alternates its order.
        first, second = block(x).asnumpy(), block(x).asnumpy()
    with config.override(backend="reference"):
        expected = function(mx.nd, x.as_in_context(mx.cpu())).asnumpy()
    assert kind in map(kind_of, chosen)
    np.testing.assert_allclose(first, expected, 1e-5, 1e-6)
    np.testing.assert_array_equal(first, second)


def test_many_sums_of_columns_fit_into_shared_memory():
    x = mx.nd.ones((100, 64), GPU, "float64")
    with as_if_large():
        sums = block_of(lambda F, x: [F.sum(x * n, axis=0) for n in range(2, 16)])(x)
    assert [set(each.asnumpy()) for each in sums] == [{100 * n} for n in range(2, 16)]


@pytest.mark.parametrize("architecture", ["75", "80", "100"])
def test_each_schedule_compiles_for_other_architectures(architecture):
    for (shape, function), dtype in zip(SCHEDULES.values(), ["float16", "bfloat16", "float64"] * 9):
        with as_if_large():
            steps = mx.explain(block_of(function), randn(*shape, dtype=dtype)).forward
        for step in steps:
            source = step.source.split(PRELUDE)[1]
            options = [f"-arch=sm_{architecture}", *compiler.OPTIONS]
            compiled = driver.compile_source(compiler.with_prelude(PRELUDE + source), options)
            assert f".target sm_{architecture}" in compiled.ptx and ".entry" in compiled.ptx


def test_random_bits_equal_those_of_the_cpu():
    def draw(ctx):
        mx.random.seed(5)
        return mx.nd.random.randint(0, 2**30, (1001,), ctx=ctx).asnumpy()

    np.testing.assert_array_equal(draw(GPU), draw(mx.cpu()))
