"""Splitting batches and clipping gradients."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import utils


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("parts", [1, 3, 6])
def test_uneven_splits_put_the_longer_parts_first(axis, parts):
    data = np.arange(35.0).reshape(7, 5)
    got = utils.split_data(nd.array(data), parts, axis, even_split=False)
    for part, expected in zip(got, np.array_split(data, parts, axis), strict=True):
        np.testing.assert_array_equal(part.asnumpy(), expected)


def test_an_uneven_split_must_be_asked_for():
    with pytest.raises(ValueError, match=r"\(7, 5\).*even_split=False"):
        utils.split_data(nd.ones((7, 5)), 2)


def test_gradients_flow_back_through_a_split():
    data = nd.ones(4)
    data.attach_grad()
    with autograd.record():
        first, second = utils.split_data(data, 2)
        total = first + 2 * second
    total.backward()
    assert data.grad.asnumpy().tolist() == [1, 1, 2, 2]


def test_split_and_load_gives_each_context_a_part():
    parts = utils.split_and_load(np.arange(4), [mx.cpu(1), mx.cpu(2)])
    assert [(part.context, part.asnumpy().tolist()) for part in parts] == [
        (mx.cpu(1), [0, 1]),
        (mx.cpu(2), [2, 3]),
    ]
    with pytest.raises(mx.MXNetError, match="ctx_list"):
        utils.split_and_load(np.arange(4), mx.cpu())


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(("limit", "scale"), [(6.5, 0.5), (20, 1)])
def test_clipping_scales_all_arrays_alike_and_returns_the_old_norm(check, limit, scale):
    arrays = [nd.array([[3, 4]]), nd.array([12], ctx=mx.cpu(1), dtype="float64")]
    norm = utils.clip_global_norm(arrays, limit, check_isfinite=check)
    assert (norm if check else norm.asscalar()) == pytest.approx(13)
    np.testing.assert_allclose(arrays[0].asnumpy(), [[3 * scale, 4 * scale]], rtol=1e-6)
    np.testing.assert_allclose(arrays[1].asnumpy(), [12 * scale], rtol=1e-6)


def test_clipping_float16_neither_overflows_nor_underflows():
    array = nd.full((4,), 60000, dtype="float16")
    assert utils.clip_global_norm([array], 1e-3) == pytest.approx(120000)
    np.testing.assert_allclose(array.asnumpy(), 5e-4, rtol=1e-3)


def test_an_infinite_norm_warns_and_spares_the_arrays():
    arrays = [nd.array([np.inf]), nd.array([2])]
    with pytest.warns(UserWarning, match="inf"):
        utils.clip_global_norm(arrays, 1)
    assert arrays[1].asscalar() == 2


@pytest.mark.parametrize(
    ("arrays", "limit", "named"),
    [
        (lambda: [], 1, "arrays"),
        (lambda: [None], 1, r"arrays\[0\]"),
        (lambda: [nd.ones(1)], -1, "max_norm"),
    ],
)
def test_clipping_names_a_wrong_argument(arrays, limit, named):
    with pytest.raises(mx.MXNetError, match=named):
        utils.clip_global_norm(arrays(), limit)


def test_a_shape_is_known_when_every_size_is():
    assert utils.shape_is_known((1, 2))
    assert not any(map(utils.shape_is_known, [None, (), (2, 0), (-1, 2)]))
