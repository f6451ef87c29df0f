"""Operators that take another way for many boxes, pixels or classes, beside plain loops."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd
from minigluon.compiler import ir
from minigluon.compiler.ir import philox
from minigluon.core import dispatch, operator_programs
from minigluon.ops import sampling
from minigluon.ops.extended import suppression
from minigluon.ops.scope import Scope

pytestmark = pytest.mark.usefixtures("on_reference")


def area(left, top, right, bottom):
    return max(right - left, 0) * max(bottom - top, 0)


def overlap(a, b):
    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared and shared / (area(*a) + area(*b) - shared)


@pytest.mark.parametrize("classes, limit", [(1, 500), (1, 40), (3, 500), (3, 40), (30, 500)])
def test_suppression_keeps_what_a_plain_loop_keeps(classes, limit, monkeypatch):
    monkeypatch.setattr(suppression, "_RIVALS", 16)
    rng = np.random.default_rng(classes)
    corners, kinds = rng.random((350, 2)), rng.integers(0, classes, 350)
    boxes, kept = np.c_[corners, corners + rng.random((350, 2)) * 0.6 - 0.05].tolist(), []
    for i, box in enumerate(boxes):
        if not any(kinds[j] == kinds[i] and overlap(boxes[j], box) > 0.3 for j in kept):
            kept.append(i)
    assert 40 < len(kept) < 350
    assert suppression.survivors(np.array(boxes), 0.3, kinds, limit).tolist() == kept[:limit]


def test_ranking_is_stable_for_every_kind_of_score():
    scores = np.random.default_rng(0).choice([0, -0.0, 1, -1, 1e-42, -2.5, np.inf, -np.inf], 300)
    wanted = sorted(range(300), key=lambda i: -scores[i])
    assert suppression.ranking(scores.astype("float32")).tolist() == wanted


def test_a_large_bin_gives_its_gradient_to_its_first_maximum():
    values = np.random.default_rng(0).integers(0, 200, (1, 3, 40, 50)).astype("float32")
    values[0, 2, 31, 7] = np.nan
    maps = nd.array(values)
    maps.attach_grad()
    with mx.autograd.record():
        pooled = nd.ROIPooling(maps, nd.array([[0, 0, 0, 49, 39]]), (1, 1), 1)
    pooled.backward()
    planes = values.reshape(3, -1)
    np.testing.assert_array_equal(pooled.asnumpy().ravel(), planes.max(1))
    np.testing.assert_array_equal(maps.grad.asnumpy().reshape(3, -1).argmax(1), planes.argmax(1))


@pytest.mark.parametrize("classes", [33, 64, 65])
def test_bisection_draws_what_counting_draws(classes, monkeypatch):
    chances = nd.array(np.random.default_rng(0).integers(0, 3, (2, classes)))
    mx.random.seed(1)
    bisected = nd.random.multinomial(chances, 3000).asnumpy()
    monkeypatch.setattr(sampling, "_FEW", 100)
    mx.random.seed(1)
    np.testing.assert_array_equal(
        bisected, nd.random.multinomial(chances, (1, 3000))[:, 0].asnumpy()
    )


def test_many_draws_from_many_classes_make_no_value_of_their_product():
    chances, scope = ir.placeholder((200_000,), np.dtype("float32")), Scope(False)
    drawn = sampling.multinomial(chances, (200_000,), scope=scope)
    assert max(node.size for node in ir.Graph((chances, scope.key), (drawn,)).nodes) == 200_000


@pytest.mark.parametrize("count", [0, 1, 16, 17, 65, 1024])
def test_a_short_draw_is_the_start_of_a_long_one(count):
    key = 2**64 - 5, 2**63 + 2**40 + 7
    wanted = philox.random_bits(*key, 2000)[:count]
    np.testing.assert_array_equal(philox.random_bits(*key, count), wanted, strict=True)


@pytest.mark.parametrize(
    "update",
    [
        lambda w, g, rate: nd.sgd_update(w, g, lr=rate, wd=rate / 2, rescale_grad=3, out=w),
        lambda w, g, rate: nd.sgd_update(w, g, rate, rescale_grad=3, wd=rate / 2, out=w),
        lambda w, g, rate: nd.sgd_update(w, g, np.float64(rate), str(rate / 2), 3, out=w),
    ],
)
def test_a_new_rate_builds_no_program(update):
    dispatch.forget_programs()
    weight, wanted = nd.ones(3), 1.0
    for step, rate in enumerate([0.5, 0.25, 0.125, 0.25, 1]):
        update(weight, nd.ones(3), rate)
        wanted -= rate * (3 + rate / 2 * wanted)
        np.testing.assert_allclose(weight.asnumpy(), wanted, 1e-6)
        if not step:
            built = len(operator_programs.programs._entries)
    assert len(operator_programs.programs._entries) == built


def test_outcomes_are_counted_without_a_table_of_trials_by_classes():
    counts = mx.np.random.multinomial(300_000, np.full(100_000, 1e-5), 2).asnumpy()
    assert counts.sum(1).tolist() == [300_000] * 2
    np.testing.assert_allclose(counts.var(1), 3, 0.05)
