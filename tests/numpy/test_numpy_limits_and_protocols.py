"""`mx.np` at the limits of dtypes, under NumPy's own calls, and on symbols without shapes."""

import math

import numpy
import pytest
from scipy import stats
from shorthands import block_of

import minigluon as mx
from minigluon import autograd, np, npx, sym

pytestmark = pytest.mark.usefixtures("on_reference")

NAMES = {"np": np, "numpy": numpy, "A": np.array, "inf": math.inf}


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("np.maximum(A([1, 200], 'uint8'), -1)", [1, 200]),
        ("np.minimum(300, A([1, 200], 'uint8'))", [1, 200]),
        ("A([1, 200], 'uint8') % 256", [1, 200]),
        ("A([1, 200], 'uint8') // 300", [0, 0]),
        ("A([-5, 5, -5, 5]) // A([inf, inf, -inf, -inf])", [-1, 0, 0, -1]),
        ("A(numpy.array([2**63 - 1], 'uint64'))", [2**63 - 1]),
        ("A(numpy.array([2**63], 'uint64'), 'float64')", [2**63]),
        ("A([1, 200], 'uint8') + 257", [258, 457]),
        ("A([200, 90], 'uint8').sum()", 290),
        ("np.cumsum(A([2**31 - 1, 1], 'int32'))", [2**31 - 1, 2**31]),
        ("np.cumprod(A([100, 100], 'int8'))", [100, 10000]),
        ("np.prod(A([100, 100], 'int8'))", 10000),
        ("np.trace(np.full((2, 2), 200, 'uint8'))", 400),
        ("np.nansum(A([200, 90], 'uint8'))", 290),
        ("np.clip(A([0, 1, 4], 'int64'), 0.5, 2.5)", [0.5, 1, 2.5]),
        ("np.clip(A([0, 255], 'uint8'), 300, 400)", [300, 300]),
        ("np.clip(A([-1, 2**60 + 1], 'int64'), 0.0, inf)", [0, 2**60 + 1]),
        ("np.where(A([1, 0]), A([3, 4], 'uint8'), -100)", [3, -100]),
        ("np.where(A([1, 0]), 2**24 + 1, 0)", [2**24 + 1, 0]),
        ("A([2**24 + 1], 'int32') > A([2**24])", [True]),
        ("A([2**24 + 1], 'int32') - 2.0**24", [1]),
        ("A([2**17], 'int32') * A([2**-10], 'float16')", [128]),
        ("np.dot(A([2**17], 'int32'), A([2**-10], 'float16'))", 128),
        ("np.copysign(A([200], 'uint8'), -1)", [-200]),
        ("np.isnan(A([1.0]) % 0)", [True]),
        ("np.ldexp(A([0.5, 0, 2.0**100]), A([128, 900, -160], 'int32'))", [2**127, 0, 2**-60]),
        ("np.ldexp(A([2.0**-1074, 0], 'float64'), 2097)", [2**1023, 0]),
        ("np.linalg.norm(A([30, 40, 50], 'float16'), 3)", 60),
        ("np.linalg.norm(A([3, 4], 'float64') * 2.0**600)", 5 * 2**600),
        ("np.linalg.norm(A([2.0**-100, 0]), 7)", 2**-100),
        ("np.mean(A([2.0**127, 2.0**127]))", 2**127),
        ("np.std(A([-(2.0**100), 2.0**100]))", 2**100),
        ("np.median(A([-60000, 60000], 'float16'))", 0),
        ("np.trapz(A([60000, 60000], 'float16'))", 60000),
        ("np.around(A([1e308], 'float64'), 2)", [1e308]),
        ("np.diff(A([True], 'bool'), prepend=A([5], 'uint8'))", [252]),
        ("np.bincount(np.zeros(300, 'uint8'))", [300]),
        ("np.median(A([1, inf, inf]))", math.inf),
        ("np.quantile(A([-inf, 1, 2]), [0, 0.25, 0.75])", [-math.inf, -math.inf, 1.5]),
        ("np.average(np.ones(70000, 'float16'))", 1),
        ("np.average(np.full(2, 300, 'float16'), weights=np.full(2, 300, 'float16'))", 300),
        ("np.var(A([2**24 + 1, 2**24 + 3], 'int64'), dtype='float64')", 1),
        ("np.trapz(A([200, 200], 'uint8'))", 200),
        ("np.diff(A([1, 2], 'int32'), prepend=0.5)", [0.5, 1]),
        ("np.diff(A([1, 2]), 0, prepend=5)", [1, 2]),
        ("np.pad(A([1, 2], 'int32'), 1, 'mean')", [2, 1, 2, 2]),
        ("np.isfinite(np.nan_to_num(A([inf, -inf], 'bfloat16')))", [True, True]),
        ("np.nan_to_num(A([numpy.nan, 1, inf]), nan=A([5, 6, 7]), posinf=9)", [5, 1, 9]),
        ("np.sort(np.random.choice(3, 2, False, [0.5, 0, 0.5]))", [0, 2]),
        ("numpy.sum(np.ones((2, 1)), 0, None, None, True)", [[2]]),
        ("numpy.max(np.ones((2, 1)), 0, None, True)", [[1]]),
        ("numpy.take(np.arange(3), [4], 0, None, 'wrap')", [1]),
        ("numpy.einsum('i,i', np.ones(2), np.ones(2))", 2),
    ],
)
def test_values(text, due):
    assert eval(text, dict(NAMES)).tolist() == due


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("np.rot90(np.ones((2, 3)), 1, (0, -2))", "two different axes"),
        ("np.split(np.ones(4), 2, 3)", "axis 3"),
        ("A(numpy.array([1, 2**63], 'uint64'))", "no uint64"),
        ("A(numpy.uint64(2**64 - 1))", "no uint64"),
        ("np.random.choice(3, 3, False, [0.5, 0, 0.5])", "fewer of p"),
        ("np.unravel_index(A([16], 'int64'), (4, 4))", "out of range"),
        ("np.unravel_index(A([-1], 'int64'), (4, 4))", "out of range"),
        ("A([2], 'int32') ** -1", "negative integer powers"),
        ("A([2], 'int32').__iadd__(0.5)", "does not fit"),
        ("A([2**63], 'int64')", "outside the range of int64"),
        ("np.linalg.matrix_power(np.ones(3), 2)", "square"),
        ("np.random.choice(3, 2, False, [0.5, 0.7, -0.2])", "not be negative"),
        ("numpy.choose(np.ones(2, 'int32'), [1, 2], np.ones(2))", "takes no out"),
        ("numpy.modf(np.ones(2), out=(np.ones(2), np.ones(2)))", "takes no out"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(mx.MXNetError, match=message):
        eval(text, dict(NAMES))


@pytest.mark.parametrize(
    "text",
    [
        "numpy.add.at(x, ([0, 0], [1, 1]), 1)",
        "numpy.copyto(x, 2)",
        "numpy.fill_diagonal(x, 2)",
        "numpy.put(x, [3], 2)",
        "numpy.putmask(x, x > 0, 2)",
    ],
)
def test_numpys_functions_in_place_reach_the_array(text):
    ours, theirs = np.eye(2), numpy.eye(2)
    for x in (ours, theirs):
        eval(text, {**NAMES, "x": x})
    assert ours.tolist() == theirs.tolist() != numpy.eye(2).tolist()
    ours.attach_grad()
    with autograd.record(), pytest.raises(mx.MXNetError, match="no gradient"):
        eval(text, {**NAMES, "x": ours * 1})


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("text", "total", "slope"),
    [
        ("np.array([[1, 0], [0, x]])", 3, 1),
        ("np.dot(np.ones(2), [1, x * x])", 5, 4),
        ("mx.nd.array([mx.nd.ones(1), x.reshape(1).as_nd_ndarray()])", 3, 1),
        ("np.linspace(x, 8, 4)", 20, 2),
        ("np.logspace(0, x, 2, base=math.e)", 1 + math.e**2, math.e**2),
        ("np.pad(np.ones(1), (1, 2), constant_values=x)", 7, 3),
    ],
)
def test_an_array_in_the_place_of_a_number_keeps_its_gradient(text, total, slope, hybridized):
    x = np.array(2)
    x.attach_grad()
    with autograd.record():
        y = block_of(eval(f"lambda F, x: {text}"), hybridized)(x)
    y.backward()
    assert [y.asnumpy().sum(), x.grad.item()] == pytest.approx([total, slope])


def test_a_list_of_float64_arrays_is_not_rounded():
    x = np.array([0.1], "float64")
    assert np.array([x, [0.3]]).tolist() == [[0.1], [0.3]]
    assert np.sum([x, x]).item() == 0.2


def test_beta_draws_what_two_gammas_draw():
    mx.random.seed(1)
    x, y = (np.random.gamma(each, size=(2, 3), dtype="float64") for each in (2, 3))
    due = [(x / (x + y)).tolist(), np.random.uniform().tolist()]
    mx.random.seed(1)
    assert [np.random.beta(2, 3, (2, 3), "float64").tolist(), np.random.uniform().tolist()] == due


@pytest.mark.parametrize("shape", [0.02, 0.5, 1, 3, 40, 1e5])
def test_a_gamma_sample_moves_with_its_quantile(shape):
    mx.random.seed(0)
    a, scale = np.full(200, shape, "float64"), np.full(200, 2, "float64")
    a.attach_grad(), scale.attach_grad()
    with autograd.record():
        sample = np.random.gamma(a, scale, dtype="float64")
    sample.backward()
    chance, step = stats.gamma.cdf(sample.asnumpy() / 2, shape), shape * 1e-6
    above, below = (stats.gamma.ppf(chance, shape + each, scale=2) for each in (step, -step))
    numpy.testing.assert_allclose(a.grad.asnumpy(), (above - below) / (2 * step), 1e-5)
    numpy.testing.assert_allclose(scale.grad.asnumpy(), sample.asnumpy() / 2)


@pytest.mark.parametrize("hybridized", [False, True])
def test_the_means_of_beta_and_chisquare_have_their_gradients(hybridized):
    def means(F, x):
        return F.np.random.beta(x[0], x[1], 4000).mean() + F.np.random.chisquare(x[2], 4000).mean()

    mx.random.seed(0)
    x = np.array([1, 3, 5])
    x.attach_grad()
    with autograd.record():
        y = block_of(means, hybridized)(x)
    y.backward()
    numpy.testing.assert_allclose(x.grad.asnumpy(), [3 / 16, -1 / 16, 1], 0.05)


def test_beta_with_tiny_parameters_keeps_its_mean():
    mx.random.seed(0)
    a = np.array(1e-4)
    a.attach_grad()
    with autograd.record():
        mean = np.random.beta(a, 3e-4, 4000).mean()
    mean.backward()
    assert float(mean) == pytest.approx(0.25, abs=0.03) and math.isfinite(a.grad)


@pytest.mark.parametrize(
    "text",
    [
        "np.atleast_1d(x.sum())",
        "np.atleast_2d(x[0])",
        "np.atleast_3d(x)",
        "np.average(x, 0)",
        "np.ediff1d(x)",
        "np.hsplit(x, 3)[1]",
        "np.inner(x, x)",
        "np.linalg.norm(x, 'fro')",
        "np.nan_to_num(np.log(x - 1), nan=7, neginf=-9)",
        "np.rot90(x, 3)",
    ],
)
def test_graphs_from_variables_agree_with_numpy_after_a_reload(text):
    data = numpy.arange(6, dtype="float32").reshape(2, 3)
    graph = eval(text, {"np": sym.np, "x": sym.var("x").as_np_ndarray()})
    (got,) = sym.load_json(graph.tojson()).eval(x=mx.nd.array(data))
    with numpy.errstate(all="ignore"):
        due = eval(text, {"np": numpy, "x": data})
    assert got.shape == due.shape
    numpy.testing.assert_allclose(got.asnumpy(), due, 1e-4, 1e-6)


def test_a_pseudo_inverse_builds_from_a_variable():
    graph = sym.np.linalg.pinv(sym.var("x").as_np_ndarray())
    assert graph.eval(x=mx.nd.array([[2, 0], [0, 0]]))[0].asnumpy().tolist() == [[0.5, 0], [0, 0]]


def test_scalars_and_empty_arrays_of_np():
    x = np.array(3.0)
    assert npx.shape_array(x).shape == (0,)
    assert [npx.softmax(x).tolist(), npx.log_softmax(data=x, axis=0).tolist()] == [1, 0]
    assert npx.leaky_relu(-x, np.array([0.5]), act_type="prelu").item() == -1.5
    empty = np.ones((0, 2))
    empty.attach_grad()
    with autograd.record():
        y = np.resize(empty, (2,))
    y.backward()
    assert y.tolist() == [0, 0]
    with pytest.raises(ValueError, match="different axes"):
        np.rot90(empty, 2, (0, 0))


def test_functions_that_numpy_has_dropped():
    x = np.array([[4, 1], [2, 3], [0, 7]])
    assert np.msort(x).tolist() == [[0, 1], [2, 3], [4, 7]]
    assert np.in1d(x[:2], [1, 2]).tolist() == [False, True, True, False]
    assert np.trapz(x, dx=2).tolist() == [5, 5, 7]
    assert np.trapz(x, [0, 1, 3], axis=0).tolist() == [5, 12]


def test_reshape_like_takes_scalars():
    assert npx.reshape_like(np.ones(1), np.ones(())).shape == ()
    assert npx.reshape_like(np.ones(()), np.ones((1, 1))).shape == (1, 1)
