"""The array of `mx.np`: dtypes, views, writing, printing, protocols, samplers and switches."""

import pickle
import subprocess
import sys
import threading

import numpy
import pytest
from scipy import stats

import minigluon as mx
from minigluon import autograd, nd, np, npx, util

pytestmark = pytest.mark.usefixtures("on_reference")


def test_loads_only_on_use():
    code = "import sys, minigluon; assert 'minigluon.numpy' not in sys.modules; minigluon.nd.np.pi"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("i + f", "float32"),
        ("i + f.astype('float16')", "float16"),
        ("f * f.astype('float64')", "float64"),
        ("i + 1", "int32"),
        ("i * 0.5", "float32"),
        ("i / i", "float32"),
        ("(f > 1) * 2", "int64"),
        ("(f > 1).sum()", "int64"),
        ("(f > 1).mean()", "float32"),
        ("i.sum()", "int64"),
        ("np.sqrt(i)", "float32"),
        ("np.where(f > 1, 1, 0)", "float32"),
        ("np.array(numpy.arange(2))", "int64"),
        ("np.array([f[0], f[1]])", "float32"),
    ],
)
def test_dtypes(text, dtype):
    f = np.array([1, 2])
    assert eval(text, {"np": np, "numpy": numpy, "f": f, "i": f.astype("int32")}).dtype == dtype


def test_printing_and_pickling():
    x = np.array([[1.5, 2]])
    assert [repr(x), str(x.sum()), f"{x.sum():.2f}"] == ["array([[1.5, 2. ]])", "3.5", "3.50"]
    assert repr(np.zeros((0, 2), "int32")) == "array([], shape=(0, 2), dtype=int32)"
    assert repr(pickle.loads(pickle.dumps(x.sum()))) == "array(3.5)"


def test_rows_and_elements_are_views_and_reshape_copies():
    x = np.zeros((2, 2))
    x[0][...] = 1
    x[1, 0][...] = 2
    x.reshape(4)[3] = 3
    assert x.tolist() == [[1, 1], [2, 0]]
    x.reshape_view(4)[3] = 3
    x[x == 1] = np.array([5, 6])
    x += np.ones(2, "float64")
    assert (x.tolist(), x.dtype) == ([[6, 7], [3, 4]], "float32")
    with pytest.raises(TypeError, match="does not fit"):
        x.astype("int32").__iadd__(x)


def test_both_kinds_share_memory_and_the_tape():
    classic = nd.array([1, 2])
    classic.attach_grad()
    with autograd.record():
        total = classic.as_np_ndarray().sum()
        (total * total + total).as_nd_ndarray().backward()
    assert classic.grad.asnumpy().tolist() == [7, 7]
    classic.as_np_ndarray()[0] = 5
    assert type(classic) is nd.NDArray and classic[0] == 5


def test_gradients_through_masks_assignments_and_twice():
    x = np.array([-1, 2, 3])
    x.attach_grad()
    with autograd.record():
        y = np.zeros(2)
        y[1] = (x[x > 0] ** 3).sum()
        (slope,) = autograd.grad(y, [x], create_graph=True)
    slope.backward()
    assert (slope.tolist(), x.grad.tolist()) == ([0, 12, 27], [0, 12, 18])
    with autograd.record(), pytest.raises(mx.MXNetError, match="no gradient"):
        np.union1d(x, x)


def test_numpy_hands_its_calls_over():
    x = np.array([3, 4])
    x.attach_grad()
    with autograd.record():
        y = numpy.linalg.norm(numpy.concatenate([numpy.float32(1) * x, numpy.sin(x * 0)]))
    y.backward()
    numpy.testing.assert_allclose(x.grad.asnumpy(), [0.6, 0.8], 1e-6)
    assert type(numpy.logaddexp(x, x)) is np.ndarray and numpy.allclose(x, [3, 4])
    host = numpy.ones(2)
    host += x
    assert type(host) is numpy.ndarray and host.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("codes", "reverse", "shape"),
    [
        ((-2, -3, -1), False, (2, 12)),
        ((-5, -4), False, (2, 3, 4)),
        ((-2, -2, -2, -6, 2, -1), False, (2, 1, 3, 2, 2)),
        ((-1, -5), True, (2, 12)),
    ],
)
def test_reshape_codes(codes, reverse, shape):
    assert npx.reshape(np.zeros((2, 1, 3, 4)), codes, reverse).shape == shape


@pytest.mark.parametrize(
    "text",
    [
        "np.zeros(2, order='F')",
        "np.add(x, x, where=False)",
        "np.add(x, 'a')",
        "x.reshape(3, -1)",
        "npx.reshape(x, (-3, -1))",
        "np.einsum('ij', x)",
        "np.dot(x, np.ones(3))",
        "np.take(x, [2])",
        "np.quantile(x, 2)",
        "np.random.normal(0, -x)",
        "np.random.choice(2, 3, replace=False)",
        "npx.constraint_check(x > 1, 'too small')",
    ],
)
def test_bad_arguments_are_refused(text):
    with pytest.raises(mx.MXNetError):
        eval(text, {"np": np, "npx": npx, "x": np.ones(2)})


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (1, 3), stats.uniform(1, 2)),
        ("normal", (1, 3), stats.norm(1, 3)),
        ("lognormal", (0, 2), stats.lognorm(2)),
        ("logistic", (1, 3), stats.logistic(1, 3)),
        ("gumbel", (1, 3), stats.gumbel_r(1, 3)),
        ("laplace", (1, 3), stats.laplace(1, 3)),
        ("exponential", (3,), stats.expon(0, 3)),
        ("rayleigh", (3,), stats.rayleigh(0, 3)),
        ("weibull", (3,), stats.weibull_min(3)),
        ("pareto", (3,), stats.lomax(3)),
        ("power", (3,), stats.powerlaw(3)),
        ("gamma", (2, 3), stats.gamma(2, 0, 3)),
        ("beta", (2, 3), stats.beta(2, 3)),
        ("chisquare", (3,), stats.chi2(3)),
    ],
)
def test_samplers_follow_their_laws(name, parameters, law):
    sampler = getattr(np.random, name)
    assert stats.kstest(sampler(*parameters, size=2000).asnumpy(), law.cdf).pvalue > 1e-3
    assert (sampler(*parameters).shape, sampler(*parameters).dtype) == ((), "float32")
    assert sampler(np.ones(3), *parameters[1:], size=(2, 3)).shape == (2, 3)


def test_other_samplers():
    near = numpy.testing.assert_allclose
    near(np.random.multinomial(2000, [0.2, 0.3, 0]).asnumpy() / 2000, [0.2, 0.3, 0.5], atol=0.04)
    near(np.random.choice(np.array([5, 7]), 2000, p=[0.1, 0.9]).mean().item(), 6.8, atol=0.06)
    near(npx.random.bernoulli(logit=np.zeros(2000)).mean().item(), 0.5, atol=0.04)
    assert sorted(np.random.choice(3, 2, False, [0.5, 0, 0.5]).tolist()) == [0, 2]
    cov = [[2, 1], [1, 1]]
    near(np.cov(np.random.multivariate_normal([0, 0], cov, 4000).T).asnumpy(), cov, atol=0.15)
    scale = np.ones(2)
    scale.attach_grad()
    with autograd.record():
        sample = npx.random.normal_n(0, scale, (3,))
    sample.backward()
    near(scale.grad.asnumpy(), sample.sum(0).asnumpy(), 1e-5)


def test_scopes_belong_to_a_thread_and_set_np_to_the_process(numpy_mode):
    seen = []
    with util.np_array(False):
        thread = threading.Thread(target=lambda: seen.append(util.is_np_array()))
        thread.start()
        thread.join()
        seen.append(util.is_np_array())
    assert [*seen, util.is_np_array()] == [True, False, True]
    with pytest.raises(ValueError, match="reset_np"):
        util.set_np_shape(False)


def test_files_keep_scalars_in_the_version_that_mxnet_asks_for(tmp_path):
    npx.save(tmp_path / "arrays", {"a": np.ones(2), "s": np.array(3), "z": np.zeros((0, 2))})
    shapes = {key: (type(x), x.shape) for key, x in npx.load(tmp_path / "arrays").items()}
    assert shapes == {"a": (np.ndarray, (2,)), "s": (np.ndarray, ()), "z": (np.ndarray, (0, 2))}
    npx.save(tmp_path / "arrays", np.ones(2))
    assert (tmp_path / "arrays").read_bytes()[24:28] == b"\xca\xfa\x93\xf9"


def test_registered_names_lead_to_functions():
    from minigluon.numpy_op_signature import _get_builtin_op

    names = ["_np_sum", "_np__linalg_det", "_npx_reshape", "sum"]
    assert list(map(_get_builtin_op, names)) == [np.sum, np.linalg.det, npx.reshape, None]
