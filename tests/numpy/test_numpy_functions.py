"""Each expression runs on NumPy and on `mx.np`: imperatively, hybridized, and for gradients."""

import numpy
import pytest
from shorthands import times_traced

import minigluon as mx
from minigluon import autograd, gluon, np

RNG = numpy.random.default_rng(0)
SHAPES = {"a": (3, 4), "b": (3, 4), "v": (4,), "t": (2, 3, 4), "q": (2, 3, 3), "s": (), "z": (0, 4)}
DATA = {name: numpy.asarray(RNG.uniform(-2, 2, shape)) for name, shape in SHAPES.items()}
DATA |= {"p": RNG.uniform(0.1, 0.9, (3, 4)), "i": RNG.integers(-4, 4, (3, 4))}
DATA["n"] = numpy.where(numpy.eye(3, 4), numpy.nan, DATA["a"])

UNARY = """abs absolute fabs negative sign square floor ceil trunc fix rint sqrt cbrt exp expm1 log
log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees radians
deg2rad rad2deg reciprocal logical_not isnan isinf isfinite isposinf isneginf copy ravel transpose
flip flipud fliplr rot90 tril triu diag diagflat diagonal trace sort argsort cumsum diff ediff1d
zeros_like ones_like atleast_3d nan_to_num median average"""
BINARY = """add subtract multiply divide mod floor_divide maximum minimum hypot arctan2 copysign
fmod equal not_equal greater greater_equal less less_equal logical_and logical_or logical_xor"""
REDUCTIONS = "sum prod mean var std max min all any"
OTHERS = """
np.arccosh(p + 1); np.power(p, a); 2**a; a**3; s * s + s; np.ldexp(a, 2); -a // 0.3; z + v; i // 3
i // -3; 7 // (i + 5); i % 3; ~i; i & 6; i | 1; i ^ 3; np.lcm(i, 6); np.gcd(i, 6); i * i
(a > 0) & (b > 0); (a > 0) + (b > 0); ~(a > 0); (a > 0) * b; (a > 0).sum(0); i > 0.5; i < 2**40
np.around(a * 9, 1); np.around(i * 5, -1); np.rint(i.astype(float) / 2); np.clip(a, -1, 1)
np.clip(a, None, b); np.clip(i, -1, 2); np.where(a > 0, a, v); np.where(a > 0, 1, b)
np.where(v > 0, a, -np.inf); np.nan_to_num(np.where(a > 0, a, np.nan), nan=3); np.full_like(a, 2)
np.arctan2(a * 0, v); np.arctan2(v, a * 0); np.copysign(2, a); z.sum(0); z.prod(); s.sum()
a.var(ddof=1); t.argmax(); t.argmin(1); a.max(1, None, True); np.cumsum(t, 1); np.sum(a, initial=2)
np.average(a, 1, v * v); np.average(a, None, p); np.quantile(t, [0.1, 0.6], (0, 2), keepdims=True)
np.percentile(a, 30, 1); np.diff(t, 2, 1); np.diff(a, prepend=1, append=b); np.ediff1d(v, s, [1, 2])
a.reshape(2, -1); s.reshape(1, 1); a[:1, :1].reshape(()); z.reshape(2, 0, 2); t.flatten(); t.T
t.transpose(1, 0, 2); t.swapaxes(0, -1); np.moveaxis(t, 0, -1); np.expand_dims(s, 0)
np.squeeze(a[:1, :1]); np.broadcast_to(v, (2, 4)); np.broadcast_arrays(s, v, t); np.atleast_2d(s, v)
np.meshgrid(v, a[0, :3], v[:2]); np.meshgrid(v, v, indexing="ij", sparse=True); a[1]; a[1, 2]
t[..., None, ::-2]; s[()]; s[None]; a[True]; a[[2, 0], [1, 1]]; v[i]; t[:, i[0, 0] % 3]
np.concatenate([a, z, b]); np.concatenate([a, s], None); np.append(a, b, 1); np.stack([s, s])
np.stack([a, b], -1); np.vstack([v, a]); np.hstack([s, v]); np.hstack([a, b]); np.dstack([a, b])
np.column_stack([v, a.T]); np.split(a, 2, 1); np.split(a, 1); np.split(t, [1, 9], -2)
np.array_split(v, 3); np.hsplit(a, 2); np.vsplit(a, [1]); np.dsplit(t, 4); np.tile(v, (2, 2))
np.tile(s, 2); a.repeat(2); np.repeat(a, [1, 0, 2], 0); np.resize(v, (3, 3)); np.rot90(t, 3, (2, 0))
np.rot90(a, 2); np.roll(a, 5); np.roll(t, (1, -1), (0, 2)); np.delete(a, [0, -1], 1)
np.delete(a, slice(1, None, 2)); np.insert(a, 1, v, 0); np.insert(a, [0, 2], s, 1)
np.pad(a, ((1, 0), (2, 1)), constant_values=3); np.pad(a, 4, "reflect"); np.pad(v, (1, 2), "edge")
np.pad(a, 1, "symmetric"); np.pad(a, 1, "maximum"); np.take(a, i); np.take(t, i * 2, 2, mode="clip")
np.take(v, 2); np.take_along_axis(a, i, 1); np.tril(v, 1); np.triu(t, -1); np.diag(v, -1)
np.diagonal(t, 1, 2, 0); np.unravel_index(i + 4, (2, 2, 3)); np.dot(v, v); np.dot(a, v)
np.dot(s, a); np.dot(t, t.swapaxes(1, 2)); q @ a; a.T @ q; v @ t.swapaxes(1, 2); t @ v; q[:1] @ t
i @ i.T; z @ v; np.tensordot(t, a); np.tensordot(a, t, (0, 1)); np.tensordot(v, v, 0)
np.inner(t, a); np.outer(a, v); np.vdot(a, b); np.polyval(v, a); np.einsum("ij,kj", a, b)
np.einsum("...ii->...i", q); np.einsum("bij,bjk,k->ib", q, t, v)
np.einsum("i...,i...", a, a[:, :1]); np.einsum("ij->", a); np.einsum("j,ik,ij", v, a, b)
np.einsum(",i", s, v); np.linalg.inv(q); np.linalg.det(q[0]); np.linalg.slogdet(q)
np.linalg.solve(q, t); np.linalg.solve(q[0], v[:3]); np.linalg.pinv(a); np.linalg.cholesky(a @ a.T)
np.linalg.eigvalsh(a @ a.T); np.linalg.eigh(a @ a.T, "U")[1] ** 2; np.linalg.qr(a)
np.linalg.qr(a.T); np.linalg.cond(a); np.linalg.cond(q, 1); np.linalg.norm(t)
np.linalg.matrix_power(q, -3); np.linalg.multi_dot([a, b.T, a]); np.linalg.tensorinv(q[0], 1)
np.linalg.tensorsolve(q[0], v[:3], (0,)); np.linalg.norm(v, 3); np.linalg.norm(a, 0, 1)
np.linalg.norm(a, -np.inf, 0); np.linalg.norm(a, 1); np.linalg.norm(a, np.inf)
np.linalg.norm(t, "nuc", (2, 0), True); np.linalg.norm(a, -2); np.linalg.pinv(a.T)
np.linalg.pinv(q); np.linalg.pinv(a, 0.6); np.linalg.pinv(t, [0.1, 0.7]); np.linalg.norm(a, -1.5, 1)
np.linalg.eigvals(np.triu(q) + q.swapaxes(1, 2) / 99); np.linalg.eig(a @ a.T + q[0] / 9)[1] ** 2
np.cumprod(a); t.cumprod(1); np.cumprod(i, 0); np.cumprod(z, 0); np.ptp(t, (0, 2)); np.fmod(i, 3)
np.nansum(n, 1); np.nanprod(n); np.nancumsum(n, 0); np.nancumprod(n, 1); np.nanmax(n, 1)
np.nanmin(n, keepdims=True); np.nanmax(i); np.nanmean(n, 0); np.nanvar(n, 1, ddof=1); np.nanstd(n)
np.nanmedian(n, 1); np.nanquantile(n, [0.2, 0.9], 0, keepdims=True); np.nanpercentile(n, 30)
np.fmax(n, b); np.fmin(b, n); np.heaviside(a * (a > 0), b); np.float_power(p, a); np.divmod(a, p)
np.modf(a); np.positive(a); np.real(a); np.rollaxis(t, 2); np.rollaxis(t, 0, -1); np.kron(a, t)
np.kron(v, s); np.cross(q, q[0]); np.cross(a, b, axis=0); np.cov(a); np.cov(a, b, False, True)
np.cov(v); np.corrcoef(a); np.corrcoef(v, b[0]); np.correlate(a.ravel(), v); np.i0(a * 9)
np.correlate(v, a.ravel(), "same"); np.correlate(v, v[:3], "full"); np.convolve(v, a[0, :2], "same")
np.convolve(v, a.ravel()); np.interp(a, np.sort(v), b[0]); np.interp(a, [-1, 1], v[:2], s, 5)
np.unwrap(a * 4); np.unwrap(a * 4, 5, 0); np.polyadd(v, s); np.polysub(v[:2], a[0]); np.vander(v)
np.polyint(v, 2); np.vander(v, 2, True); np.select([a > 1, a < 0], [b, v], s); a + [0.1, 0.2, 1, 2]
i * [1, 2, 3, 2**40]; np.append(i, 2**40 + 1)
"""


def listed(texts):
    return [text.strip() for text in texts.strip().replace("\n", ";").split(";")]


EXPRESSIONS = [
    *(f"np.{name}(p)" for name in UNARY.split()),
    *(f"np.{name}({x})" for name in BINARY.split() for x in ("a, v", "0.5, a")),
    *(f"t.{name}({x})" for name in REDUCTIONS.split() for x in ("", "(0, -1), keepdims=True")),
    *listed(OTHERS),
]


def evaluate(text, namespace, arrays):
    result = eval(text, {"np": namespace, **arrays})
    return list(result) if isinstance(result, list | tuple) else [result]


class Expression(gluon.HybridBlock):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def hybrid_forward(self, F, *arrays):
        return evaluate(self.text, F.np, dict(zip(DATA, arrays)))


def score(results):
    """A number that every real result has a part in, with unequal weights."""
    return sum((x * numpy.cos(numpy.arange(x.size)).reshape(x.shape)).sum() for x in results)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_agrees_with_numpy(text, on_reference):
    check_values_and_slopes(text, [False, True])


def check_values_and_slopes(text, ways):
    wanted = [numpy.asarray(x) for x in evaluate(text, numpy, DATA)]
    step = {k: RNG.normal(size=x.shape) * 1e-6 for k, x in DATA.items() if k != "i"}
    ends = [{**DATA, **{k: DATA[k] + way * step[k] for k in step}} for way in (1, -1)]
    real = wanted[0].dtype.kind == "f"
    for hybridized in ways:
        block, arrays = Expression(text), {k: np.array(x) for k, x in DATA.items()}
        block.hybridize(hybridized)
        for name in step:
            arrays[name].attach_grad()
        with autograd.record():
            got = block(*arrays.values())
            total = score(got) + arrays["s"] * 0 if real else None
        assert [(type(x), x.shape, x.dtype) for x in got] == [
            (np.ndarray, x.shape, x.dtype) for x in wanted
        ]
        for ours, theirs in zip(got, wanted):
            numpy.testing.assert_allclose(ours.asnumpy(), theirs, 1e-9, 1e-10)
        if real and numpy.isfinite(wanted[0]).all():
            total.backward()
            slope = sum((arrays[k].grad.asnumpy() * step[k]).sum() for k in step)
            high, low = (score(map(numpy.asarray, evaluate(text, numpy, end))) for end in ends)
            numpy.testing.assert_allclose(slope, (high - low) / 2, 1e-4, 1e-12)


def test_compiled_kernels_take_scalars_bools_and_empty_arrays():
    text = "np.where(a > s, a, v).sum() * s, z.sum(0) + v, (a > 0).any(1), np.arctan2(a, b), s + 1"
    block = Expression(text)
    block.hybridize()
    for ours, theirs in zip(block(*map(np.array, DATA.values())), evaluate(text, numpy, DATA)):
        numpy.testing.assert_allclose(ours.asnumpy(), theirs, 1e-12)


def test_svd_is_thin_and_rebuilds_its_matrix():
    for matrix in (DATA["t"], DATA["a"].T):
        u, values, v = np.linalg.svd(np.array(matrix))
        assert values.shape[-1] == 3
        numpy.testing.assert_allclose(((u * values[..., None, :]) @ v).asnumpy(), matrix)


def test_eig_refuses_complex_values():
    assert sorted(np.linalg.eigvals(np.array([[2, 1], [0, 3]])).tolist()) == [2, 3]
    with pytest.raises(mx.MXNetError, match="complex"):
        np.linalg.eig(np.array([[0, 1], [-1, 0]]))


BY_VALUES = """
np.unique(i, True, True, True); np.unique(i > 0, axis=1); np.nonzero(i); np.where(a > 0); a[a > 0]
t[:, v[:3] > 0]; np.bincount(i[0] + 4, v); np.histogram(a, 3); np.partition(v, 1)
"""


@pytest.mark.parametrize("text", listed(BY_VALUES))
def test_shapes_that_depend_on_values_are_imperative_only(text):
    block, arrays = Expression(text), list(map(np.array, DATA.values()))
    for ours, theirs in zip(block(*arrays), evaluate(text, numpy, DATA), strict=True):
        assert type(ours) is np.ndarray
        numpy.testing.assert_allclose(ours.asnumpy().ravel(), theirs.ravel())
    block.hybridize()
    with pytest.warns(UserWarning, match="runs imperatively"):
        results = block(*arrays)
    for ours, theirs in zip(results, evaluate(text, numpy, DATA), strict=True):
        numpy.testing.assert_allclose(ours.asnumpy().ravel(), theirs.ravel())


RECORDED = """
np.compress([1, 0, 1], a, 0); np.extract(a > 0, b); np.choose(i % 2, [a, v]); np.unique(a)
np.trim_zeros(np.pad(v, 2), "f"); np.sort(np.partition(a, 2)[:, :2]); np.frexp(a)[0]; np.poly(v)
np.piecewise(a, [a < 0, a > 1], [np.sin, 2, np.exp]); np.apply_along_axis(np.diag, 1, t)
np.apply_over_axes(np.sum, t, (0, -1)); np.polymul(v, a[0]); np.polydiv(a.ravel()[:6], v)
np.sort(np.roots(np.poly(v))); np.polyfit(v, a.T, 2); np.polyfit(v, b[0], 1, w=p[0])
np.linalg.lstsq(a.T, v, None)[:2]; np.linalg.lstsq(a, b, None)[::3]; np.bincount(i[0] + 4, v)
"""


@pytest.mark.parametrize("text", listed(RECORDED))
def test_functions_that_need_values_have_gradients(text, on_reference):
    check_values_and_slopes(text, [False])


def test_numpys_rarer_options_are_left_to_numpy():
    x = np.array([1, 2, numpy.nan, 4])
    assert np.nansum(x, where=x > 1) == 6
    assert np.nanquantile(x, 0.5, method="inverted_cdf") == 2
    assert np.cumprod([2, 3]).dtype == numpy.int64


def test_a_block_with_a_mask_warns_once_and_keeps_its_children_compiled(recwarn):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.HybridLambda(lambda F, x: x * 2))
    net.add(mx.gluon.nn.HybridLambda(lambda F, x: F.contrib.boolean_mask(x, x > 0)))
    net.hybridize()
    for data, kept in (([1, -1, 3], [2, 6]), ([-1, 4, -3], [8])):
        x = mx.nd.array(data)
        x.attach_grad()
        with mx.autograd.record():
            y = net(x)
        y.backward()
        assert y.asnumpy().tolist() == kept
        assert x.grad.asnumpy().tolist() == [2 * (each > 0) for each in data]
    assert times_traced(net) == times_traced(net[0]) == 1
    assert len(recwarn) == 2  # The container, and the layer with the mask.
    with pytest.raises(mx.MXNetError, match="depends on values"):
        mx.explain(net, x)


NEW_ARRAYS = """
np.arange(1, 3, 0.5); np.linspace(0, 1, 4, False); np.logspace(0, 2, 3); np.eye(2, 3, 1)
np.eye(2, 0); np.identity(2); np.zeros(()); np.ones((0, 2)); np.full((2, 1), 3); np.hanning(4)
np.hamming(3); np.blackman(5); np.array([[1, 2]]); np.array(2)
"""


@pytest.mark.parametrize("text", listed(NEW_ARRAYS))
def test_new_arrays_are_float32(text):
    (ours,), (theirs,) = (evaluate(text, each, {}) for each in (np, numpy))
    assert (ours.dtype, ours.shape) == (numpy.float32, theirs.shape)
    numpy.testing.assert_allclose(ours.asnumpy(), theirs, 1e-6, 1e-7)
