"""A Python number keeps its value beside an array whose dtype cannot hold it."""

import math
import operator

import numpy
import pytest
from shorthands import block_of, values

import minigluon as mx
from minigluon import autograd, nd, np, sym
from minigluon.base import DTYPES
from minigluon.compiler.ir import numerics
from minigluon.contrib import amp

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
ELEMENTS = {
    "bool": [0, 1],
    "uint8": [0, 1, 44, 255],
    "int8": [-128, -1, 0, 44, 127],
    "int32": [-(2**31), 0, 1, 2**24 + 1, 2**31 - 1],
    "int64": [-(2**40), 0, 2**53 + 1],
    "float16": [-math.inf, -65504, 0, 1, math.inf],
    "float32": [-math.inf, 0, 1, math.inf],
}
NUMBERS = (
    -1,
    2,
    0.5,
    -0.5,
    300,
    2.0**24,
    2**32,
    -1e9,
    1e-9,
    1e-60,
    1e60,
    2**70,
    math.inf,
    math.nan,
)


@both
@pytest.mark.parametrize("make", [nd.array, np.array], ids=["nd", "np"])
@pytest.mark.parametrize("dtype", ELEMENTS)
def test_comparisons_are_those_of_python(dtype, make, hybridized):
    def compared(x):
        pairs = [pair for number in NUMBERS for pair in ((x, number), (number, x))]
        return [compare(*pair) for compare in COMPARISONS for pair in pairs]

    got = block_of(lambda F, x: compared(x), hybridized)(make(ELEMENTS[dtype], dtype=dtype))
    due = numpy.transpose([compared(x) for x in ELEMENTS[dtype]])
    assert [values(x) for x in got] == due.tolist()


CASES = [
    ("x == 0.1", [0.1, 0.2], "float16", [1, 0]),
    ("x * -1e9", [0, 1], "float16", [0, -math.inf]),
    ("x / 2**17", [2**15], "float16", [0.25]),
    ("2**17 / x", [2**15], "float16", [4]),
    ("x * 1e-60 + x * 0 * 1e60", [1], "float32", [0]),
    ("x * 2.0**130", [2.0**-120], "bfloat16", [1024]),
    ("70000 - x", [60000], "float16", [10000]),
    ("x / 300", [255], "uint8", [0]),
    ("x % 256", [255], "uint8", [255]),
    ("x * 1.5", [3], "int32", [3]),
    ("x * (2**64 - 1)", [3], "int64", [-3]),
    ("F.maximum(x, -1)", [0, 200], "uint8", [0, 200]),
    ("F.minimum(300, x)", [0, 200], "uint8", [0, 200]),
    ("F.maximum(x, 0.5)", [1, 2**60 + 1], "int64", [1, 2**60 + 1]),
    ("F.logical_and(x, 0.5) + F.logical_and(x, 256)", [0, 3], "uint8", [0, 2]),
    ("F.clip(x, -1, 1e9)", [0, 200], "uint8", [0, 200]),
    ("F.clip(x, 0.5, 2.5)", [1, 2], "int32", [1, 2]),
]


@both
@pytest.mark.parametrize(("text", "given", "dtype", "due"), CASES)
def test_nd_keeps_the_dtype_and_gives_the_true_value(text, given, dtype, due, hybridized):
    got = block_of(eval(f"lambda F, x: {text}"), hybridized)(nd.array(given, dtype=dtype))
    assert (values(got), numpy.dtype(got.dtype).name) == (due, dtype)


def test_kernels_take_a_number_of_another_dtype():
    def function(F, small, half):
        return small < 0.1, small == 300, F.maximum(small, -1), half * -1e9

    small, half = nd.array([0, 44], dtype="uint8"), nd.array([0, 1], dtype="float16")
    with mx.config.override(backend="native"):
        got = block_of(function)(small, half)
    assert list(map(values, got)) == [[1, 0], [0, 0], [0, 44], [0, -math.inf]]


@both
@pytest.mark.parametrize(
    "text",
    [
        "F.clip(x, 0.5, 9)",
        "F.clip(x, 0, 2.5)",
        "F.clip(x, 300, 400)",
        "F.maximum(x, 1e-6)",
        "F.minimum(x, -1)",
        "F.SequenceMask(x, x[0], use_sequence_length=True, value=-1)",
        "F.pad(x, 'constant', (0, 0, 1, 1), constant_value=0.5)",
        "F.one_hot(x, 2, off_value=-1, dtype='uint8')",
        "F.full(1, 300, dtype='uint8')",
        "F.arange(300, dtype='uint8')",
        "F.linspace(0, 300, 2, dtype='uint8')",
        "F.np.full_like(x, -1)",
        "F.np.pad(x, 1, constant_values=-100)",
        "x + nd.array([300], dtype='uint8')",
    ],
)
def test_a_number_that_the_result_cannot_hold_is_refused(text, hybridized):
    with pytest.raises(mx.MXNetError, match=r"uint8 cannot hold|range of uint8"):
        block_of(eval(f"lambda F, x: {text}"), hybridized)(nd.array([[0, 4]], dtype="uint8"))


def test_an_assigned_number_does_not_wrap():
    labels = nd.array([3], dtype="uint8")
    with pytest.raises(mx.MXNetError, match="-100, outside the range of uint8"):
        labels[0] = -100
    assert values(labels) == [3]


def test_the_gradient_passes_a_large_number_in_float32():
    x = nd.array([2.0**-20], dtype="float16")
    x.attach_grad()
    with autograd.record():
        y = x * 2**17
    y.backward(nd.array([2.0**-10], dtype="float16"))
    assert (values(y), values(x.grad)) == ([0.125], [128])


def test_under_amp_a_number_does_not_widen_its_array():
    amp.init("float16")
    assert (nd.ones(1, dtype="float16") * 0.1).dtype == numpy.float16


def test_equal_numbers_of_two_kinds_are_two_calls():
    x = np.array([3], "int32")
    assert [(x * number).dtype.name for number in (2, 2.0)] == ["int32", "float32"]


def test_a_graph_from_variables_keeps_numbers_too():
    x = sym.var("x")
    got = sym.Group([x < 0.5, x.as_np_ndarray() * 0.5]).eval(x=nd.array([0, 1], dtype="int32"))
    assert list(map(values, got)) == [[1, 0], [0, 0.5]]


@pytest.mark.parametrize(
    "text", ["F.argmax(x, axis=0)", "F.all_finite(x)", "F.np.argmax(x)", "F.np.less(x, 1)"]
)
def test_inferred_dtypes_are_those_of_a_run(text):
    ran = eval(text, {"F": nd, "x": nd.zeros(3000, dtype="float16")})
    graph = eval(text, {"F": sym, "x": sym.var("x", shape=(3000,))})
    assert graph.infer_type(x="float16")[1] == [ran.dtype]


@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_the_quick_cast_gives_what_the_careful_one_does(source):
    x = numerics.convert([0, 1, -1, 0.5, -300, 2**24 + 1, 1e12, 1e300, numpy.nan], source)
    for dtype in DTYPES.values():
        with numpy.errstate(all="ignore"):
            got = numerics.converter(source, dtype)(x)
        assert (got.dtype, got.tobytes()) == (dtype, numerics.convert(x, dtype).tobytes())
