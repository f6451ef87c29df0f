"""Whole random graphs: fused equals the reference, whatever the order of the outputs."""

import dataclasses

import numpy as np
from fuzz.random_graphs import ROUNDING, recipes
from hypothesis import given

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import nn
from minigluon.support import config


def values_and_gradients(recipe, hybridize):
    block, inputs = nn.HybridLambda(recipe.__call__), recipe.inputs()
    block.hybridize(hybridize)
    for x in inputs:
        x.attach_grad()
    mx.random.seed(0)
    with autograd.record():
        outputs = block(*inputs)
    random = np.random.RandomState(1)
    autograd.backward(outputs, [nd.array(random.randn(*y.shape), dtype=y.dtype) for y in outputs])
    return [*outputs, *(x.grad for x in inputs)]


def largest_finite(values):
    return np.abs(values).max(initial=1, where=np.isfinite(values))


def tolerance(recipe):
    """Return the rounding error of the coarsest dtype, at the scale of the largest value."""
    everything = dataclasses.replace(recipe, outputs=range(len(recipe.steps)))
    values = everything(nd, *recipe.inputs())
    rounding = max(ROUNDING.get(np.dtype(value.dtype).name, 0) for value in values)
    return rounding * max(largest_finite(value.asnumpy().astype(float)) for value in values)


@given(recipes())
def test_fused_values_and_gradients_equal_the_reference(recipe):
    with config.override(backend="reference"):
        expected, allowed = values_and_gradients(recipe, False), tolerance(recipe)
    with config.override(backend="native"):  # Under which a fallback is an error.
        fused = values_and_gradients(recipe, True)
    for got, wanted in zip(fused, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = got.asnumpy().astype(float), wanted.asnumpy().astype(float)
        scale = max(largest_finite(wanted), wanted.size**-0.5 * 30)
        # An element that is not finite, as when float16 overflows, must be the same in both.
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed * scale)


@given(recipes())
def test_the_order_of_the_outputs_leaves_the_plan_as_it_is(recipe):
    def plan(outputs):
        block = nn.HybridLambda(dataclasses.replace(recipe, outputs=outputs).__call__)
        with config.override(backend="reference"), autograd.record():  # Nothing need compile.
            report = mx.explain(block, *recipe.inputs())
        return [(step.operators, step.source) for step in report.forward + report.backward]

    outputs = list(dict.fromkeys(recipe.outputs))
    assert plan(outputs) == plan(outputs[::-1])
