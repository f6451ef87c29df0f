"""Running the table's calls on a back end and a device, and judging their results."""

import contextlib
import dataclasses
import functools
import importlib
from pathlib import Path

import numpy as np
from op_records import FLOATS, B, Data, Drawn, Index

import minigluon as mx
from minigluon.core.dispatch import invoke
from minigluon.numpy.arrays import call as numpy_call
from minigluon.ops.registry import OPERATORS
from minigluon.support import config

OPERATORS.complete()
_TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("op_rows_*.py"))
ROWS = [row for topic in _TOPICS for row in importlib.import_module(topic).ROWS]
_THROUGH = {row.name: row.through for row in ROWS if row.through}
TOLERANCES = {"float64": 1e-10, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


@dataclasses.dataclass(frozen=True)
class Target:
    backend: str
    ctx: mx.Context

    @contextlib.contextmanager
    def in_use(self):
        # With the back end named outright, a kernel that fails to compile is an error.
        with config.override(backend=self.backend), self.ctx:
            yield self

    def __str__(self):
        return f"{self.backend}-{self.ctx.device_type}"


# Every generic test runs on each of these.
REFERENCE = Target("reference", mx.cpu())
TARGETS = [REFERENCE, Target("native", mx.cpu())]


def host_inputs(call, dtype, empty=False):
    """Return the call's inputs, with a seeded NumPy array for each description of one."""
    rng, inputs = np.random.RandomState(7), []
    for given in call.inputs:
        if isinstance(given, Data | Index):
            shape = [0 if empty and n is B else int(n) for n in given.shape]
            with np.errstate(all="ignore"):
                given = given.draw(rng, shape, dtype).astype(getattr(given, "dtype", dtype))
        inputs.append(given)
    return inputs


def arrays_of(inputs, strided=False):
    """Return `inputs` with their arrays on the current context."""

    def convert(x):
        if not strided:
            return mx.nd.array(x, dtype=x.dtype)
        spread = np.zeros([2 * n for n in x.shape], x.dtype, order="F")
        view = spread[(slice(None, None, -2),) * x.ndim]
        view[...] = x
        return mx.nd.from_numpy(view).as_in_context(mx.current_context())

    return [convert(x) if isinstance(x, np.ndarray) else x for x in inputs]


def listed(results):
    # Traced code that calls `type` gets no free sizes.
    return list(results) if results.__class__ in (list, tuple) else [results]


def function_named(name, F=mx.nd):
    if name.startswith("np."):  # Most of these have a namesake that does more, or none.
        return functools.partial(numpy_call, name)
    if name in _THROUGH:
        return functools.partial(_THROUGH[name], F)
    if name.startswith("_"):
        return functools.partial(invoke, name)
    for part in name.split("."):
        F = getattr(F, part)
    return F


class Traced(mx.gluon.HybridBlock):
    """Calls `function(F, *arguments)`, hybridized. Arguments that are no arrays stay outside."""

    def __init__(self, function, arguments):
        super().__init__()
        self._call = lambda F, arrays: function(
            F, *(next(arrays) if isinstance(x, mx.nd.NDArray) else x for x in arguments)
        )
        self.hybridize()

    def hybrid_forward(self, F, _anchor, *arrays):
        return self._call(F, iter(arrays))


def run(row, call, arguments, hybridized=False):
    """Return the list of the call's results."""

    def function(F, *arguments):
        results = function_named(row.name, F)(*arguments, **call.attributes)
        return [result.as_nd_ndarray() for result in listed(results)]

    mx.random.seed(3)
    with mx.autograd.train_mode() if call.training else mx.autograd.predict_mode():
        if not hybridized:
            return listed(function(mx.nd, *arguments))
        arrays = [x for x in arguments if isinstance(x, mx.nd.NDArray)]
        return listed(Traced(function, arguments)(mx.nd.zeros(1), *arrays))


def reference_results(row, call, inputs):
    def widened(x):
        return x.astype(float) if isinstance(x, np.ndarray) else x

    mode = {"training": True} if call.training else {}
    with np.errstate(all="ignore"):
        return listed(row.reference(*map(widened, inputs), **call.attributes, **mode))


def assert_close(actual, expected, tolerance):
    """Compare to a tolerance relative to each number, or to the middle one if that is larger."""
    assert actual.shape == expected.shape
    finite = np.abs(expected[np.isfinite(expected)])
    scale = max(np.median(finite), 1) if finite.size else 1
    np.testing.assert_allclose(actual.astype(float), expected, tolerance, tolerance * scale)


def assert_follows(samples, drawn):
    """Compare the share of samples up to each decile with its due, within five deviations."""
    assert samples.shape == drawn.shape
    for decile in np.linspace(0.1, 0.9, 9):
        point = drawn.distribution.ppf(decile)
        due = np.mean(drawn.distribution.cdf(point))
        assert abs((samples <= point).mean() - due) < 5 * 0.5 / np.sqrt(samples.size)


def check_results(row, call, inputs, results, dtype):
    """Check the shapes, dtypes and values of `results` against the row's reference."""
    expected = reference_results(row, call, inputs)
    assert len(results) == len(expected)
    with_axes = np.asarray if row.is_numpy else np.atleast_1d
    dtypes = call.gives if isinstance(call.gives, list) else [call.gives] * len(results)
    for result, due, due_dtype in zip(results, expected, dtypes):
        actual = result.asnumpy()
        due_dtype = due_dtype(dtype) if callable(due_dtype) else due_dtype or dtype
        assert actual.dtype.name == due_dtype
        if isinstance(due, Drawn):
            assert_follows(actual.astype(float), due)
        elif due_dtype in FLOATS:
            with np.errstate(all="ignore"):  # What overflows the dtype is due as infinity.
                due = with_axes(due).astype(due_dtype).astype(float)
            assert_close(actual, due, max(TOLERANCES[due_dtype], TOLERANCES.get(dtype, 0)))
        else:
            due = with_axes(due)
            due = due != 0 if due_dtype == "bool" else due.astype(np.int64).astype(due_dtype)
            assert actual.shape == due.shape
            np.testing.assert_array_equal(actual, due)


def heads_for(results):
    """Return seeded weights for each result, exact in every floating dtype."""
    rng = np.random.RandomState(11)
    return [rng.randint(-8, 9, np.shape(x) or 1) / 8 for x in results]


def finite_differences(function, inputs, position, step=1e-6):
    """Return the slopes of the scalar `function(inputs)` along each element of one input."""
    x = inputs[position].astype(float)
    slopes = np.zeros(x.shape)
    for place in np.ndindex(x.shape):
        for sign in (1, -1):
            moved = x.copy()
            moved[place] += sign * step
            slopes[place] += sign * function([*inputs[:position], moved, *inputs[position + 1 :]])
    return slopes / (2 * step)
