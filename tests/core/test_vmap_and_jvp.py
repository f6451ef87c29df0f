"""`vmap` equals a loop, and `jvp` equals finite differences."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shorthands import times_traced, tracked, values

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.base import MXNetError
from minigluon.compiler.ir import batching
from minigluon.compiler.ir.attention import ATTENTIONS
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.gluon import nn

pytestmark = [pytest.mark.usefixtures("on_reference"), pytest.mark.filterwarnings("error")]


def picture(x):
    return x.reshape(1, 1, 4, 4)


def convolved(x, y, **options):
    weight = y[:, :2].reshape(2, 1, 2, 2)
    maps = nd.Convolution(picture(x), weight, no_bias=True, kernel=(2, 2), num_filter=2, **options)
    return nd.tile(maps.reshape(-1), 8)[:16].reshape(4, 4)


def spread(x, y):
    weight = y[:1].reshape(1, 1, 2, 2)
    return nd.Deconvolution(picture(x), weight, kernel=(2, 2), num_filter=1)[0, 0, 1:, :4]


def pooled(x, y):
    return nd.Pooling(picture(x), kernel=(3, 3), pad=(1, 1), pool_type="max").reshape(4, 4) * y


def scanned(x, y):
    rows, last = nd.contrib.foreach(lambda row, h: (h * row, nd.tanh(nd.dot(y, h) + row)), x, y[0])
    return rows + last


# Each takes two matrices of 4 by 4 and gives one.
SMOOTH = {
    "add": lambda x, y: x + y[0],
    "tanh": lambda x, y: nd.tanh(x * y),
    "dot": lambda x, y: nd.dot(x, y.T) / 2,
    "outer": lambda x, y: nd.dot(x[:, :1], y[:1]),
    "softmax": lambda x, y: nd.softmax(x, axis=0) + nd.log_softmax(y),
    "norm": lambda x, y: nd.LayerNorm(x, y[0], y[1], eps=0.1),
    "sum": lambda x, y: x.sum(axis=0, keepdims=True) * y.mean() + y,
    "join": lambda x, y: nd.concat(x[:, ::-2], y[:, 1:3], dim=1),
    "cumsum": lambda x, y: nd.cumsum(x, axis=1) - y,
    "convolution": convolved,
    "strided": lambda x, y: convolved(x, y, stride=(2, 2), pad=(1, 1)),
    "deconvolution": spread,
    "loop": scanned,
    "inverse": lambda x, y: nd.linalg.inverse(nd.dot(x, x.T) + nd.eye(4, dtype="float64")) + y,
}
ROUGH = {
    "take": lambda x, y: nd.take(x, nd.argmax(y, axis=1)),
    "sort": lambda x, y: nd.sort(x + y, axis=0),
    "top": lambda x, y: nd.tile(nd.topk(x + y, axis=0, k=2, ret_typ="value"), (2, 1)),
    "pool": pooled,
    "noise": lambda x, y: x * nd.random.normal(shape=(4, 4), dtype="float64") + y,
    "branch": lambda x, y: nd.contrib.cond(y.sum() > 0, lambda: x * y, lambda: x - y),
    "detach": lambda x, y: x.detach() * y + x,
}
FUNCTIONS = SMOOTH | ROUGH


def programs(table):
    """Each line calls a function on two of the values so far."""
    line = st.tuples(st.sampled_from(sorted(table)), st.integers(0, 9), st.integers(0, 9))
    return st.lists(line, min_size=1, max_size=3)


def function_of(program):
    def function(x, y):
        known = [x, y]
        for name, first, second in program:
            known.append(FUNCTIONS[name](known[~first % len(known)], known[second % len(known)]))
        return sum(known[2:], x * y)

    return function


def normal(*shape):
    return nd.array(np.random.normal(size=shape), dtype="float64")


def looped(function, axes, out_axis=0, size=3):
    def loop(*arrays):
        def example(i):
            return [
                x if at is None else nd.take(x, nd.array([i]), at).squeeze(at) for x, at in pairs
            ]

        pairs = list(zip(arrays, axes))
        return nd.stack(*(function(*example(i)) for i in range(size)), axis=out_axis)

    return loop


def inputs_for(axes, size=3):
    np.random.seed(1)
    return [normal(*np.insert([4, 4], at, size)) if at is not None else normal(4, 4) for at in axes]


def assert_close(ours, expected, tolerance=1e-9):
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a.asnumpy(), b.asnumpy(), tolerance, tolerance)


def with_gradients(function, axes, size=3):
    arrays = inputs_for(axes, size)
    mx.random.seed(2)
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        result = function(*arrays)
    result.backward(normal(*result.shape))
    return result, *(x.grad for x in arrays), nd.random.uniform(shape=1)


def gradient_of(function):
    def gradient(x, y):
        x, y = x + 0, y + 0
        x.attach_grad(), y.attach_grad()
        with autograd.record():
            loss = nd.sin(function(x, y))
        return nd.concat(*autograd.grad(loss, [x, y]), dim=0)

    return gradient


AXES = st.sampled_from([(0, 0), (0, None), (None, 1), (2, 0)])


@given(program=programs(FUNCTIONS), axes=AXES, out_axis=st.sampled_from([0, -1]))
def test_vmap_and_its_gradients_equal_those_of_a_loop(program, axes, out_axis):
    function = function_of(program)
    ours = with_gradients(autograd.vmap(function, axes, out_axis), axes)
    assert_close(ours, with_gradients(looped(function, axes, out_axis), axes))


@given(program=programs(FUNCTIONS), axes=AXES)
def test_gradients_under_vmap_equal_those_in_a_loop(program, axes):
    gradient, arrays, found = gradient_of(function_of(program)), inputs_for(axes), []
    for mapped in (autograd.vmap(gradient, axes), looped(gradient, axes)):
        mx.random.seed(2)
        found.append([mapped(*arrays)])
    assert_close(*found)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_each_rule_for_each_operand(name, axes):
    function = function_of([(name, 1, 1)])
    mapped = autograd.vmap(function, axes)
    for size in (3, 2, 5):  # The second makes the size free.
        expected = with_gradients(looped(function, axes, size=size), axes, size)
        assert_close(with_gradients(mapped, axes, size), expected)


def test_only_draws_host_calls_and_attention_go_one_by_one():
    ruled = {*batching._RULES, *batching._CALL_RULES}
    reading = {n for n, x in PRIMITIVES.items() if x.kind not in ("pointwise", "input", "result")}
    assert reading - ruled - {"constant", "iota"} == {"random", "host", *ATTENTIONS}


@given(program=programs(SMOOTH), hybridized=st.booleans())
def test_jvp_equals_finite_differences(program, hybridized):
    function, points = function_of(program), inputs_for((None, None))
    directions, step = [normal(4, 4), normal(4, 4)], 1e-6
    jvp = mx.hybridize(autograd.jvp) if hybridized else autograd.jvp
    result, slope = jvp(function, points, directions)
    ahead, behind = (
        function(*(x + sign * step * d for x, d in zip(points, directions))) for sign in (1, -1)
    )
    assert_close([result, slope], [function(*points), (ahead - behind) / (2 * step)], 1e-5)


def test_gradients_for_each_sample_of_a_network_run_as_kernels():
    net, criterion = nn.HybridSequential(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.add(nn.Conv2D(2, 3, activation="relu"), nn.Dense(3))
    net.initialize(mx.init.Xavier())
    pictures, labels = nd.random.normal(shape=(4, 1, 5, 5)), nd.array([0, 2, 1, 2])

    def gradients(picture, label):
        with autograd.record():
            loss = criterion(net(picture.expand_dims(0)), label)
        return autograd.grad(loss, [x.data() for x in net.collect_params().values()])

    with mx.config.override(backend="auto"):
        ours = autograd.vmap(gradients)(pictures, labels)
    each = [gradients(*pair) for pair in zip(pictures, labels)]
    assert_close(ours, [nd.stack(*column) for column in zip(*each)], 1e-5)


def test_maps_nest_and_take_nests():
    def distance(pair, power=2):
        return {"distance": (abs(pair[0] - pair[1]) ** power).sum(), "power": power}

    inner = autograd.vmap(lambda a, b: distance((a, b), 1)["distance"], (None, 0))
    points = mx.np.array([[0, 0], [1, 2]])
    table = autograd.vmap(inner, (0, None))(points, points)
    assert (type(table), values(table)) == (mx.np.ndarray, [[0, 3], [3, 0]])
    found = autograd.vmap(distance)([points, points * 2], power=3)
    assert (values(found["distance"]), found["power"]) == ([0, 9], 3)


def test_a_hybridized_function_maps_batches_of_any_size():
    rows = autograd.vmap(lambda row: row - row.mean())
    centered = mx.hybridize(lambda x: rows(x) * 2)
    for size in (2, 3, 1):
        assert values(centered(nd.array([[1, 3]] * size))) == [[-2, 2]] * size
    assert times_traced(rows) == 0


def test_a_jacobian_is_a_map_of_jvp():
    x = nd.array([1, 2])
    column = lambda direction: autograd.jvp(lambda x: x * x.sum(), x, direction)[1]  # noqa: E731
    assert values(autograd.vmap(column, out_axes=1)(nd.eye(2))) == [[4, 1], [2, 5]]


@pytest.mark.parametrize("wrap", [lambda function: function, mx.hybridize])
def test_jvp_composes_with_grad(wrap):
    def gradient(x):
        return autograd.grad((x**3).sum(), x, create_graph=True)[0]

    hessian_times = wrap(lambda x, v: autograd.jvp(gradient, x, v)[1])
    assert values(hessian_times(nd.array([1, 2]), nd.array([1, 10]))) == [6, 120]
    x, v = tracked([1, 2]), tracked([1, 10])
    with autograd.record():
        slope = wrap(lambda x, v: autograd.jvp(nd.square, x, v)[1])(x, v)
    slope.backward()
    assert (values(x.grad), values(v.grad)) == ([2, 20], [2, 4])


@pytest.mark.parametrize("wrap", [lambda function: function, mx.hybridize])
def test_the_jvp_of_an_empty_batch_leaves_no_stale_gradient(wrap):
    weight, empty = tracked([[1], [2]]), nd.array(np.ones((0, 2)))
    weight.grad[:] = 7
    with autograd.record():
        slope = wrap(lambda x: autograd.jvp(lambda x: nd.dot(x, weight), x, x)[1])(empty)
    slope.backward()
    assert (values(weight.grad), weight._fresh_grad) == ([[0], [0]], True)


def test_jvp_is_zero_for_what_does_not_move_and_leaves_gradients_alone():
    x, w = tracked([1, 2]), tracked([3])
    function = lambda x, unused: (x * w, nd.ones(1), x.astype("int32"))  # noqa: E731
    results, slopes = autograd.jvp(function, [x, w], [nd.ones(2), nd.ones(1)])
    assert list(map(values, slopes)) == [[3, 3], [0], [0, 0]]
    assert (values(x.grad), values(w.grad), results[0]._source) == ([0, 0], [0], None)


def adds_up(total):
    def function(x):
        total[:] = total + x
        return total * 1

    return function


def backward_into(w):
    w.attach_grad("add")

    def function(x):
        with autograd.record():
            (x * w).backward()
        return w.grad * 1

    return function


def remembers(total):
    seen = []
    return lambda x: seen.append(x) or nd.add_n(*seen)


def reads_values(total):
    return lambda x: x * 1.5 if float(x) > 1 else x


@pytest.mark.parametrize("make", [adds_up, backward_into, remembers, reads_values])
def test_what_cannot_be_batched_runs_in_a_loop(make):
    mapped = autograd.vmap(make(nd.zeros(1)))
    with pytest.raises(MXNetError):
        mx.explain(mapped, nd.array([1, 2]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*runs imperatively")
        assert values(mapped(nd.array([1, 2]))) == [[1], [3]]


def test_batch_norm_updates_its_statistics_for_each_example():
    norm = nn.BatchNorm(momentum=0.5, in_channels=1)
    norm.initialize()
    with autograd.train_mode():
        autograd.vmap(norm)(nd.array([[[4], [4]], [[8], [8]]]))
    assert values(norm.running_mean.data()) == [5]


def test_a_gradient_passes_through_the_examples():
    w = tracked([2])

    @mx.hybridize
    def function(x):
        with autograd.record():
            gradient = lambda row: autograd.grad(row * w, w, retain_graph=True)[0]  # noqa: E731
            return autograd.vmap(gradient)(x * w)

    assert values(function(nd.array([1, 3]))) == [[4], [12]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: autograd.vmap(3), "function must be"),
        (lambda: autograd.vmap(abs, "rows"), "in_axes must be an integer"),
        (lambda: autograd.vmap(abs, (0, 0))(nd.ones(2)), "2 entries, for 1 arguments"),
        (lambda: autograd.vmap(abs, 1)(nd.ones(2)), "in_axes must be from -1 to 0"),
        (lambda: autograd.vmap(abs, 0, 3)(nd.ones(2)), "out_axes must be from -2 to 1"),
        (lambda: autograd.vmap(nd.add)(nd.ones(2), nd.ones(3)), "one size along in_axes"),
        (lambda: autograd.vmap(abs)(3), "got none"),
        (lambda: autograd.vmap(len)(nd.ones((2, 2))), "must return arrays"),
        (lambda: autograd.jvp(abs, nd.ones(2), nd.ones(3)), r"tangent of float32\[2\]"),
        (lambda: autograd.jvp(abs, [nd.ones(2)], []), "tangents must be 1 array"),
        (lambda: autograd.jvp(abs, *[nd.ones(2, dtype="int32")] * 2), "must be floating"),
    ],
)
def test_bad_calls_name_their_cause(call, words):
    with pytest.raises(MXNetError, match=words):
        call()


@pytest.mark.parametrize("records", [False, True])
def test_draws_equal_those_of_a_loop_at_free_sizes(records):
    def noisy(row):
        return row * nd.random.uniform(shape=2)

    mapped = autograd.vmap(noisy)
    for size in (2, 3, 5, 4):
        x, found = tracked([[1, 2]] * size), []
        for function in (mapped, lambda x: nd.stack(*map(noisy, x))):
            mx.random.seed(1)
            with autograd.record() if records else autograd.pause():
                found.append([function(x), nd.random.uniform()])
        assert_close(*found)
    assert times_traced(mapped) == 2
