"""Products that run the next kernel on each block of their sums, and channels-last layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from native_harness import needs_compiler

import minigluon as mx
from minigluon import nd
from minigluon.compiler import ir
from minigluon.compiler.backend.compiling import access_of, plan_for
from minigluon.compiler.fuse.channels_last import with_channels_last
from minigluon.compiler.fuse.plan import Kernel, LibraryCall
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import Sliding, convolution
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.runtime.program import Program
from minigluon.gluon import nn
from minigluon.support import config

pytestmark = needs_compiler
SEEDS = st.integers(0, 2**32 - 1)


def whole_numbers(rng, *shape):
    """Their sums are exact. None is zero, which would turn Winograd's way down."""
    return rng.choice(np.float32([-2, -1, 1, 2]), shape)


def steps_of(graph, arrays=None, updates=()):
    dense = [Access.dense(x.size) for x in graph.inputs]
    accesses = [access_of(x) for x in arrays] if arrays else dense
    return plan_for(simplify(graph), updates, accesses).steps


def epilogues(steps):
    return [step for step in steps if isinstance(step, Kernel) and step.is_epilogue]


def run(graph, arrays, backend):
    with config.override(backend=backend):
        return Program(graph, mx.cpu()).run(arrays)


def dense_layer(x, weight, bias, skip):
    return ir.apply("relu", ir.matmul(x, weight) + bias) + skip


@given(
    st.sampled_from([1, 3]),
    st.sampled_from([2, 7, 50, 131]),
    st.sampled_from([5, 70, 330, 2100]),
    st.sampled_from([16, 37, 64, 530]),
    st.tuples(st.booleans(), st.booleans()),
    SEEDS,
)
def test_an_epilogue_sees_each_sum_once(batch, m, k, n, transposed, seed):
    rng = np.random.default_rng(seed)
    shapes = (batch, m, k), (batch, k, n), (n,), (batch, m, n)
    arrays = [whole_numbers(rng, *shape) for shape in shapes]
    for at in np.flatnonzero(transposed):
        arrays[at] = np.ascontiguousarray(arrays[at].swapaxes(1, 2)).swapaxes(1, 2)
    graph = ir.Graph.of(dense_layer, *shapes)
    assert len(epilogues(steps_of(graph, arrays))) == 1
    x, weight, bias, skip = arrays
    (result,) = run(graph, arrays, "native")
    np.testing.assert_array_equal(result, np.maximum(x @ weight + bias, 0) + skip)


@given(
    st.integers(1, 2),
    st.sampled_from([3, 33, 70]),
    st.sampled_from([16, 37, 130]),
    st.tuples(st.integers(3, 40), st.integers(3, 19)),
    st.sampled_from([(1, 1), (3, 1), (3, 2)]),
    st.sampled_from([None, 0, np.inf]),
    SEEDS,
)
def test_convolutions_with_channels_last(batch, channels, filters, space, kind, odd_tap, seed):
    (kernel, stride), rng = kind, np.random.default_rng(seed)
    how = Sliding(1, (stride, stride), (1, 1), (kernel // 2, kernel // 2))

    def two_layers(x, first, bias, second):
        y = ir.apply("minimum", ir.apply("relu", convolution(x, first, how) + bias), 6)
        return convolution(y, second, how)

    shapes = (batch, channels, *space), (filters, channels, kernel, kernel), (filters, 1, 1)
    arrays = [whole_numbers(rng, *x) for x in (*shapes, (32, filters, kernel, kernel))]
    if odd_tap is not None:
        arrays[1][1, 2, 0, 0] = odd_tap
    graph = ir.Graph.of(two_layers, *(x.shape for x in arrays))
    (result,) = run(with_channels_last(graph), arrays, "native")
    np.testing.assert_array_equal(result, run(graph, arrays, "reference")[0])


def test_channels_stay_last_between_layers():
    how = Sliding(1, (1, 1), (1, 1), (1, 1))

    def two_layers(x, weight, bias):
        return convolution(ir.apply("relu", convolution(x, weight, how) + bias), weight, how)

    graph = ir.Graph.of(two_layers, (2, 32, 20, 20), (32, 32, 3, 3), (32, 1, 1))
    steps = steps_of(with_channels_last(graph))
    windows = [step for step in steps if isinstance(step, LibraryCall)][1].inputs[0]
    assert windows.access.split(windows.shape)[2][0] == (32, 1)
    assert len(epilogues(steps)) == 1


def test_a_product_that_is_needed_elsewhere_is_stored():
    def both(x, bias):
        product = ir.matmul(x, x)
        return product, product + bias

    assert not epilogues(steps_of(ir.Graph.of(both, (1, 16, 16), (16,))))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_product_does_not_move_past_a_write_to_its_operand(backend):
    state = nd.ones((16, 16))

    def step(F, x, bias):
        product = F.dot(x, state)
        state[:] = state * 2
        return product + F.dot(F.dot(bias, state), state)

    block = nn.HybridLambda(step)
    block.hybridize()
    with config.override(backend=backend):
        result = block(nd.ones((16, 16)), nd.ones((1, 16)))
    np.testing.assert_array_equal(result.asnumpy(), 16 + 32 * 32)


def test_a_checked_run_does_not_look_for_a_product_that_was_never_stored():
    shapes = (1, 20, 30), (1, 30, 64), (64,), (1, 20, 64)
    arrays = [whole_numbers(np.random.default_rng(0), *shape) for shape in shapes]
    graph = ir.Graph.of(dense_layer, *shapes)
    with config.override(check=True):
        (result,) = run(graph, arrays, "native")
    np.testing.assert_array_equal(result, run(graph, arrays, "reference")[0])
