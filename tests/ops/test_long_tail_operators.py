"""What the table cannot say of the rarer operators: own gradients, files, and functions."""

import json

import numpy as np
import pytest
from op_harness import REFERENCE, finite_differences

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.core.dispatch import invoke

X = [[0.5, -2, 1.5], [0.25, 0.3, -0.4]]
LABELS = [[0, 1, 0], [1, 1, 1]]


@pytest.fixture(autouse=True)
def _on_numpy():
    with REFERENCE.in_use():
        yield


def gradient(function, x, *others, dtype="float32", **attributes):
    x = nd.array(x, dtype=dtype)
    x.attach_grad()
    with autograd.record():
        y = function(x, *map(nd.array, others), **attributes)
    y.backward(3 * nd.ones_like(y))
    return x.grad.asnumpy()


@pytest.mark.parametrize(
    "name, others, attributes, expected",
    [
        ("LinearRegressionOutput", [LABELS], {"grad_scale": 6}, 2 * np.subtract(X, LABELS)),
        ("LogisticRegressionOutput", [LABELS], {}, (1 / (1 + np.exp(X) ** -1) - LABELS) / 3),
        ("MAERegressionOutput", [LABELS], {}, np.sign(np.subtract(X, LABELS)) / 3),
        ("SVMOutput", [[0, 2]], {"margin": 1.2}, [[-1.4, 0, 5.4], [2.9, 3, -3.2]]),
        ("SVMOutput", [[0, 2]], {"use_linear": True}, [[-1, 0, 1], [1, 1, -1]]),
        ("MakeLoss", [], {"grad_scale": 2}, 2),
        ("MakeLoss", [], {"normalization": "batch"}, 1 / 2),
        ("MakeLoss", [], {"normalization": "valid", "valid_thresh": 0.25}, 1 / 3),
        ("gradientmultiplier", [], {"scalar": -2}, -6),
        ("round_ste", [], {}, 3),
        ("sign_ste", [], {}, 3),
    ],
)
def test_operators_send_their_own_gradients(name, others, attributes, expected):
    function = getattr(nd if name[0].isupper() else nd.contrib, name)
    np.testing.assert_allclose(gradient(function, X, *others, **attributes), expected, 1e-5)


def test_the_sparseness_penalty_follows_the_moving_average():
    average = nd.array([0.5, 0.25])

    def function(x):
        return nd.IdentityAttachKLSparseReg(x, average, 0.2, penalty=0.5, momentum=0.75)

    grad, due = gradient(function, [[0.2, 0.5], [0.4, 0.8]]), np.array([0.45, 0.35])
    np.testing.assert_allclose(average.asnumpy(), due, 1e-6)
    np.testing.assert_allclose(grad[0], 3 + 0.5 * (0.8 / (1 - due) - 0.2 / due), 1e-6)
    net = sym.IdentityAttachKLSparseReg(sym.var("x"), name="kl")
    assert net.list_auxiliary_states() == ["kl_moving_avg"]


def test_labels_get_their_shapes():
    x = sym.var("x")
    assert sym.LinearRegressionOutput(x).infer_shape(x=(4, 1))[0] == [(4, 1), (4,)]
    assert sym.MAERegressionOutput(x).infer_shape(x=(4, 2))[0] == [(4, 2), (4, 2)]
    assert sym.SVMOutput(x).infer_shape(x=(4, 2))[0] == [(4, 2), (4,)]


@pytest.mark.parametrize(
    "function",
    [
        nd.linalg.potrf,
        lambda a: nd.linalg.potrf(a, lower=False),
        lambda a: nd.linalg.syevd(a)[0],
        lambda a: nd.linalg.syevd(a)[1],
    ],
)
def test_factors_of_symmetric_matrices_have_right_gradients(function):
    def total(root):
        return (function(nd.linalg.syrk(root)) + 0.5).sin().sum()

    root = np.random.RandomState(0).uniform(-1, 1, (2, 3, 4))
    slopes = finite_differences(
        lambda given: total(nd.array(given[0], dtype="float64")).asscalar(), [root], 0
    )
    np.testing.assert_allclose(gradient(total, root, dtype="float64"), 3 * slopes, atol=1e-6)


def test_a_singular_matrix_has_a_determinant_with_a_gradient():
    grad = gradient(nd.linalg.det, [[1, 2], [3, 6]])
    np.testing.assert_allclose(grad, [[18, -9], [-6, 3]], 1e-5)
    assert np.isnan(gradient(lambda a: nd.linalg.slogdet(a)[1], [[1, 1], [1, 1]])).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_singular_matrix_that_is_not_finite_spoils_only_its_own_gradient(odd):
    grad = gradient(nd.linalg.det, [[[0, odd], [0, 1]], [[1, 2], [3, 6]]])
    assert np.isnan(grad[0]).all()
    np.testing.assert_allclose(grad[1], [[18, -9], [-6, 3]], 1e-5)


@pytest.mark.parametrize(
    "build, node",
    [
        (lambda x: sym.linalg.potrf(x), "_linalg_potrf"),
        (lambda x: sym.linalg.gemm2(x, x), "_linalg_gemm2"),
        (lambda x: sym.linalg.slogdet(x), "_linalg_slogdet"),
        (lambda x: sym.random.gamma(x, x, shape=3), "_sample_gamma"),
        (lambda x: sym.random.poisson_like(x, lam=3), "_random_poisson_like"),
        (lambda x: sym.sample_normal(x, x), "_sample_normal"),
        (lambda x: sym.random_pdf_poisson(x, x), "_random_pdf_poisson"),
        (lambda x: sym.ravel_multi_index(x, shape=(4, 4)), "_ravel_multi_index"),
        (lambda x: sym.histogram(x, 3, (0, 4)), "_histogram"),
        (lambda x: sym.histogram(x, x.reshape(-1).sort()), "_histogram"),
    ],
)
def test_files_use_mxnets_names(build, node):
    built, results = build(sym.var("x")), []
    assert json.loads(built.tojson())["nodes"][-1]["op"] == node
    for net in (built, sym.load_json(built.tojson())):
        mx.random.seed(1)
        results.append([y.asnumpy() for y in net.eval(x=nd.array([[3, 1], [1, 2]]))])
    np.testing.assert_equal(*results)
    assert [y.dtype for y in results[0]] == built.infer_type(x="float32")[1]


def test_a_block_draws_afresh_and_a_seed_repeats_it():
    block = gluon.nn.HybridLambda(lambda F, x: F.random.poisson(F.random.gamma(x, x, shape=8)))
    draws = []
    for hybridized in (False, True):
        block.hybridize(hybridized)
        mx.random.seed(5)
        draws.append([block(nd.array([3, 40])).asnumpy() for _ in range(2)])
    np.testing.assert_equal(*draws)
    assert (draws[0][0] != draws[0][1]).any()


def test_samplers_and_densities_at_their_edges():
    drawn = nd.random.poisson(nd.array([0, np.nan, np.inf])).asnumpy()
    np.testing.assert_equal(drawn, [0, np.nan, np.inf])
    assert nd.random.negative_binomial(3, 1).asscalar() == 0
    assert mx.random.generalized_negative_binomial(100, 0, shape=500).asnumpy().std() < 12
    one = nd.ones(1)
    assert nd.random_pdf_uniform(3 * one, 0 * one, one).asscalar() == 0
    assert nd.random_pdf_gamma(0 * one, one, one).asscalar() == 1


def test_zipfian_classes_follow_their_expected_counts():
    sampled, true, expected = nd.contrib.rand_zipfian(nd.arange(5), 4000, 5)
    np.testing.assert_allclose(np.bincount(sampled.asnumpy()), true.asnumpy(), 0.2)
    np.testing.assert_allclose(expected.asnumpy(), true.asnumpy()[sampled.asnumpy()])
    classes, tries = invoke("_sample_unique_zipfian", 9, (2, 9))
    assert (np.sort(classes.asnumpy()) == np.arange(9)).all() and (tries.asnumpy() > 9).all()


def test_histogram_takes_a_count_or_edges():
    for bins, limits in [(3, None), (2, (0, 1.5)), (np.array([0, 0.375, 1.5]), None)]:
        given = bins if isinstance(bins, int) else nd.array(bins)
        for got, due in zip(
            nd.histogram(nd.array(X), given, limits), np.histogram(X, bins, limits)
        ):
            np.testing.assert_allclose(got.asnumpy(), due, 1e-6)
    with pytest.raises(MXNetError, match=r"histogram: .*monotonic"):
        nd.histogram(nd.array(X), nd.array([2, 1]))


@pytest.mark.parametrize("module", [nd, mx.np])
def test_histogram_warns_that_edges_leave_no_use_for_a_range(module):
    with pytest.warns(UserWarning, match="range has no effect") as caught:
        counts, _ = module.histogram(module.arange(5), module.array([0, 2, 5]), (0, 1))
    assert counts.asnumpy().tolist() == [2, 3] and caught[0].filename == __file__


def test_boolean_mask_keeps_rows_and_their_gradients():
    assert gradient(nd.contrib.boolean_mask, X, [0, 2]).tolist() == [[0] * 3, [3] * 3]
    assert nd.contrib.boolean_mask(nd.array(X), nd.zeros(2)).shape == (0, 3)
    with pytest.raises(MXNetError, match="one element for each slice"):
        nd.contrib.boolean_mask(nd.array(X), nd.zeros(3))


def test_functions_that_write_into_their_arguments():
    out = nd.ones((2, 3))
    assert nd.onehot_encode(nd.array([0, 2]), out) is out
    assert out.asnumpy().tolist() == [[1, 0, 0], [0, 0, 1]]
    nd.reset_arrays(out, num_arrays=1)
    assert not out.asnumpy().any()
