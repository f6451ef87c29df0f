"""Compares a compiled random graph with its imperative run on NumPy."""

import random

import numpy as np

import minigluon as mx
from fuzz.awkward_graphs import awkward_recipe
from fuzz.random_graphs import ROUNDING
from minigluon import autograd, nd
from minigluon.gluon import nn
from minigluon.support import config

THREADS = (2, 3, 7)
# Which zero is the larger is left open, as it is in NumPy.
_CHOOSE_A_ZERO = {"maximum", "minimum", "max", "min", "relu", "Pooling"}


def _heads(outputs):
    rng = np.random.default_rng(1)
    return [nd.array(rng.normal(size=y.shape), dtype=y.dtype) for y in outputs]


def run(block, recipe, seed):
    """Return the outputs, and the gradients of some of them. The seed chooses how to get those."""
    rng, inputs = random.Random(seed), recipe.inputs()
    for x in inputs:
        x.attach_grad(rng.choice(["write", "write", "add"]))
    mx.random.seed(0)
    with autograd.record():
        outputs = block(*inputs)
        used = [outputs[0], *(y for y in outputs[1:] if rng.random() < 0.7)]
        if rng.random() < 0.25:  # Second derivatives. Every input is a head, so each is reached.
            used += [x * x for x in inputs]
            used = autograd.grad(used, inputs, _heads(used), create_graph=True)
            used = [grad + x for grad, x in zip(used, inputs)]
    values = [y.copy() for y in outputs]
    for x in inputs if rng.random() < 0.3 else ():  # The gradients belong to the recorded pass.
        if x._data.flags.writeable:
            x[:] = 1
    autograd.backward(used, _heads(used))
    return [x.asnumpy() for x in (*values, *(x.grad for x in inputs))]


def _rounding(values):
    """Return the error to allow, and whether all of a graph's `values` are finite."""
    floats = [value._data for value in values if value._data.dtype.name in ROUNDING]
    sizes = [np.abs(value.astype(float)) for value in floats]
    largest = max([1, *(size[np.isfinite(size)].max(initial=0) for size in sizes)])
    coarsest = max([0, *(ROUNDING[value.dtype.name] for value in floats)])
    return coarsest * largest, all(np.isfinite(size).all() for size in sizes)


def _assert_same(got, wanted, signed_zeros):
    if got.tobytes() == wanted.tobytes():
        return
    if got.dtype.name in ROUNDING:
        got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_array_equal(got, wanted)
    if signed_zeros:
        zero = wanted == 0
        np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), "zeros")


def _assert_close(got, wanted, allowed, same_infinities):
    if got.tobytes() == wanted.tobytes():
        return
    got, wanted = got.astype(float), wanted.astype(float)
    if same_infinities:  # Rounding decides between NaN and infinity: inf * 0, or inf * 1e-9.
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted), "what is finite")
    finite = np.isfinite(got) & np.isfinite(wanted)
    if finite.any():
        scale = max(1, np.abs(wanted[finite]).max(), wanted.size**-0.5 * 30)
        np.testing.assert_allclose(got[finite], wanted[finite], rtol=0, atol=allowed * scale)


def check(seed):
    """Raise if graph number `seed` gives other results once it is compiled."""
    recipe, drawing = awkward_recipe(seed)
    exact = [drawing.exact[i] for i in recipe.outputs]
    block = nn.HybridLambda(recipe.__call__)
    with config.override(backend="reference"):
        expected, (allowed, all_finite) = run(block, recipe, seed), _rounding(drawing.values)
    block.hybridize()
    runs = []
    for threads in (1, THREADS[seed % len(THREADS)]):
        with config.override(backend="native", threads=threads):  # A fallback is then an error.
            runs.append(run(block, recipe, seed))
    signed_zeros = _CHOOSE_A_ZERO.isdisjoint(getattr(x, "operator", "") for x in recipe.steps)
    for place, (wanted, got, *others) in enumerate(zip(expected, *runs, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        for other in others:
            _assert_same(other, got, True)
        if place < len(exact) and exact[place]:
            _assert_same(got, wanted, signed_zeros)
        else:
            is_output = place < len(exact)
            finite_gradient = all_finite and np.isfinite(wanted.astype(float)).all()
            _assert_close(got, wanted, allowed, is_output or finite_gradient)
