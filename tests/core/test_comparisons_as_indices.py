"""Inside `[]`, the 0s and 1s of a comparison are never read as positions."""

import pytest
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import nn  # noqa: F401

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])

MASKS = [
    "x == 0",
    "x.astype('int32') > 3",
    "F.broadcast_lesser(x, x[::-1])",
    "F.logical_not(x)",
    "F.contrib.isnan(x)",
    "(x > 0) * (x < 5)",
    "(x < 1) + (x > 4)",
    "1 - (x > 0)",
    "(x > 0).reshape(2, 2).T[0].copy().detach()",
    "(x > 0).astype('uint8')",
    "F.concat(x[:2] > 0, x[2:] > 0, dim=0)",
    "(x > 0).reshape(2, 2).max(axis=1)",
    "(x > 0).as_np_ndarray()",
    "F.where(x, x > 3, x < 3)",
    "F.abs((x > 0) - (x > 3))",
    "nd.array(x > 0)",
    "F.contrib.foreach(lambda row, _: (row > 0, []), x, [])[0].reshape(-1)",
    "F.contrib.foreach(lambda row, m: (row, m * (x > row)), x, x > 0)[1]",
    "F.contrib.while_loop(lambda m: x[0], lambda m: (x, 1 - m), x > 0, max_iterations=2)[1]",
    "F.contrib.cond(x[0], lambda: x > 0, lambda: x > 1)",
]


def refused():
    return pytest.raises(IndexError, match=r"astype\('bool'\).*astype\('int32'\)")


@both
@pytest.mark.parametrize("text", MASKS)
def test_a_comparison_is_refused_wherever_it_was_made(text, hybridized):
    x, make = nd.array([3, 4, 0, 5]), eval(f"lambda F, x: {text}")
    with refused():
        block_of(lambda F, x: x[make(F, x)], hybridized)(x)
    mask = block_of(make, hybridized)(x)
    with refused():
        x[mask]
    with refused():
        x[mask] = -1
    lookup = block_of(lambda F, x, index: x[index[:1], None], hybridized)
    assert values(lookup(x, nd.ones_like(mask))) == [[4]]
    with refused():
        lookup(x, mask.as_nd_ndarray())
    assert values(x) == [3, 4, 0, 5]


@both
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_positions_are_asked_for_by_a_cast_or_by_arithmetic(dtype, hybridized):
    def function(F, x):
        return x[(x > 3).astype("int32")], x[(x > 3) * 2], x[(x > 3).sum()]

    got = block_of(function, hybridized)(nd.array([3, 4, 0, 5], dtype=dtype))
    assert list(map(values, got)) == [[3, 4, 3, 4], [3, 0, 3, 0], [0]]


BODIES = [
    "F.contrib.foreach(lambda row, _: (x[row], []), m.reshape(1, 4), [])[0]",
    "F.contrib.foreach(lambda row, _: (x[m], []), x, [])[0]",
    "F.contrib.foreach(lambda row, state: (x[state], state), x, m)[0]",
    "F.contrib.foreach(lambda row, s: (x[s[0]], [s[1], m]), x, [x * 0, x * 0])[0][-1]",
    "F.contrib.while_loop(lambda s: x[0], lambda s: (x[s], s), m, max_iterations=2)[0]",
    "F.contrib.cond(x[0], lambda: x[m], lambda: x)",
    "F.contrib.cond(x[0], lambda: F.contrib.foreach(lambda *_: (x[m], []), x, [])[0][0], x.copy)",
    "nn.Recompute(nn.HybridLambda(lambda F, x, m: x[m]))(x, m)",
]


@both
@pytest.mark.parametrize("text", BODIES)
def test_the_mark_goes_into_loops_and_branches(text, hybridized):
    x, function = nd.array([3, 4, 0, 5]), eval(f"lambda F, x, m: {text}")
    with refused():
        block_of(lambda F, x: function(F, x, x > 0), hybridized)(x)
    block = block_of(function, hybridized)
    assert values(block(x, nd.array([1, 1, 0, 1])).reshape(-1))[:4] == [4, 4, 3, 4]
    with refused():
        block(x, x > 0)


def test_the_mark_stays_in_a_list():
    x = nd.array([3, 4, 0, 5])
    for index in ([x > 0], list(x > 0)):
        with refused():
            x[index]


def test_a_mask_is_asked_for_by_a_cast_to_bool():
    x = nd.array([3, 4, 0, 5])
    x[(x == 0).astype("bool")] = -1
    assert values(x[(x < 4).astype("bool")]) == [3, -1]


def test_the_mark_follows_writes_moves_and_recording():
    x = tracked([3, 4, 0, 5])
    with autograd.record():
        mask = (x > 0)[:2]
    mask *= x[:2] > 3
    with refused():
        x.as_in_context(mx.cpu(1))[mask.as_in_context(mx.cpu(1))]
    mask += 2
    assert values(x[mask]) == [0, 5]
    mask[:] = x[:2] > 3
    with refused():
        x[mask]
    mask[:] = 3
    assert values(x[mask]) == [5, 5]
