import logging

import numpy as np
import pytest

import minigluon as mx
from minigluon import initializer as init
from minigluon import nd
from minigluon.base import MXNetError


def fill(initializer, shape=(1,), name="weight", own="", dtype="float32"):
    array = nd.array(np.full(shape, 7), dtype=dtype)
    initializer(init.InitDesc(name, {"__init__": own}), array)
    return array.asnumpy()


def test_the_end_of_a_name_chooses_the_rule():
    names = ["a_weight", "a_bias", "a_gamma", "a_beta"]
    assert [fill(init.Constant(3), name=name)[0] for name in names] == [3, 0, 1, 0]


@pytest.mark.parametrize("own", [init.One(), "ones", "One", init.Constant(1).dumps()])
def test_a_parameters_own_initializer_wins(own):
    assert fill(init.Constant(3), name="bias", own=own) == 1


@pytest.mark.parametrize(
    ("initializer", "deviation", "bounded"),
    [
        (init.Uniform(), 0.07 / 3**0.5, True),
        (init.Normal(0.5), 0.5, False),
        (init.Xavier(), (1 / 150) ** 0.5, True),
        (init.Xavier("gaussian", "in", 2), (2 / 100) ** 0.5, False),
        (init.Xavier("uniform", "out", 6), (2 / 200) ** 0.5, True),
        (init.MSRAPrelu(slope=1), (1 / 150) ** 0.5, False),
    ],
)
def test_draws_have_the_stated_spread_and_follow_the_seed(initializer, deviation, bounded):
    mx.random.seed(0)
    first, second = fill(initializer, (100, 50, 2)), fill(initializer, (100, 50, 2))
    assert first.std() == pytest.approx(deviation, rel=0.03) and abs(first.mean()) < deviation / 20
    assert (abs(first).max() < 1.74 * deviation) == bounded
    mx.random.seed(0)
    assert (fill(initializer, first.shape) == first).all() and (first != second).any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats_are_filled(dtype):
    assert 0 < abs(fill(init.Xavier(), (4, 4), dtype=dtype).astype(float)).max() < 0.88
    assert fill(init.Constant(0.1), dtype=dtype) == np.array(0.1).astype(dtype)


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal_weights_have_equal_singular_values(shape):
    matrix = fill(init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2], rtol=1e-5)


def test_fixed_patterns():
    assert fill(init.Constant([1, 2]), (2, 2)).tolist() == [[1, 2], [1, 2]]
    assert fill(init.LSTMBias(2), (8,)).tolist() == [0, 0, 2, 2, 0, 0, 0, 0]
    kernel = np.outer([0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25])
    assert (fill(init.Bilinear(), (2, 1, 3, 4)) == kernel).all()


def test_mixed_takes_the_first_pattern_that_matches_the_start():
    mixed = init.Mixed(["a", ".*"], [init.One(), init.Constant(2)])
    assert [fill(mixed, name=name)[0] for name in ("a_weight", "ba_weight", "a_bias")] == [1, 2, 0]
    assert fill(mixed, name="b_table", own=mixed) == 2


def test_load_copies_stored_arrays_and_leaves_the_rest_to_its_default(tmp_path):
    nd.save(tmp_path / "f", {"arg:a_bias": nd.array([5])})
    load = init.Load(tmp_path / "f", init.Constant(2))
    assert fill(load, name="a_bias", own="zeros") == 5
    assert fill(load, name="b_bias", own="zeros") == 0
    assert fill(load, name="b_weight", own=load) == 2


@pytest.mark.parametrize(
    "initializer",
    [
        init.Zero(),
        init.MSRAPrelu("in"),
        init.Normal(np.float32(2)),
        init.Constant(np.arange(2)),
        init.Mixed(["a"], [init.Xavier()]),
    ],
)
def test_dumps_makes_an_equal_initializer(initializer):
    assert init.create(initializer.dumps()) == initializer != init.Uniform()


def test_a_users_initializer_is_found_by_name():
    @init.register
    class NameLength(init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = len(name)

    assert fill(init.create("namelength")) == 6
    with pytest.warns(UserWarning, match="is now"):
        init.register(init.One, "namelength")


def test_a_verbose_initializer_logs(caplog):
    with caplog.at_level(logging.INFO):
        fill(init.Constant(3).set_verbosity(True))
    assert "weight: 3.0" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fill(init.Xavier()), r"Xavier: 'weight' .* \(1,\)"),
        (lambda: fill(init.One(), name="table"), "'table'"),
        (lambda: fill(init.LSTMBias(), (6,)), "four gates"),
        (lambda: fill(init.Mixed(["a"], ["ones"])), "no pattern matches"),
        (lambda: fill(init.Load({})), "no array 'weight'"),
        (lambda: fill(init.Load({"weight": nd.zeros(2)})), r"stored shape \(2,\)"),
        (lambda: init.Xavier("normal"), "rnd_type"),
        (lambda: init.create("xavior"), "xavier.*got 'xavior'"),
        (lambda: init.create('["zero"'), "must be an instance"),
        (lambda: init.create("uniform", sigma=1), "Uniform: .*sigma"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()


@pytest.mark.parametrize("initializer", [init.Uniform(), init.Normal()])
def test_an_array_without_axes_gets_a_random_value(initializer):
    scalar = mx.np.zeros(())
    mx.random.seed(0)
    initializer("weight", scalar)
    mx.random.seed(0)
    assert scalar.shape == () and scalar.asnumpy() == fill(initializer)[0] != 0


def test_an_initializer_that_skips_the_base_constructor_does_not_stop_a_graph():
    class Threes(init.Initializer):
        def __init__(self):
            self.value = 3

    assert "__init__" not in mx.gluon.Parameter("weight", init=Threes()).var().list_attr()
    with pytest.raises(MXNetError, match="Threes must pass its arguments"):
        Threes().dumps()
