"""Generic tests over the operator table, on every target of `op_harness`.

Compiling takes time, so by default a compiled target runs each sample's float32 values, each
row's first gradient, and a few of the rest. It leaves out `mx.np`, whose kernels are much the same.
`--all` runs everything everywhere.
"""

import functools
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from op_harness import (
    REFERENCE,
    ROWS,
    TARGETS,
    TOLERANCES,
    arrays_of,
    assert_close,
    check_results,
    finite_differences,
    function_named,
    heads_for,
    host_inputs,
    reference_results,
    run,
)
from op_records import FLOATS, Data, Fixed, Given, State

import minigluon as mx
from minigluon.compiler import ir
from minigluon.ops.registry import METHODS, OPERATORS

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning:minigluon.*", "ignore::RuntimeWarning:numpy.*"
)


@pytest.fixture
def target(request):
    with request.param.in_use():
        yield request.param


def every(row, call):
    return True


def over_samples(wanted=every, compiled=None, interpreted=every):
    """Run a test on each target and `wanted` sample. The other two choose what is not slow."""
    cases = []
    for target in TARGETS:
        quick = interpreted if target is REFERENCE else compiled
        for row in ROWS:
            for i, call in enumerate(row.samples):
                if wanted(row, call):
                    repeats = row.is_numpy and target is not REFERENCE
                    marks = [] if quick and quick(row, call) and not repeats else pytest.mark.slow
                    name = f"{target}-{row.name}-{i}"
                    cases.append(pytest.param(target, row, call, id=name, marks=marks))
    return pytest.mark.parametrize("target, row, call", cases, indirect=["target"])


over_rows = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def is_first(row, call):
    return call is row.samples[0]


def is_first_of_a_layer(row, call):
    return is_first(row, call) and row.name[0].isupper()


def is_smooth(row, call):
    return row.slopes and (call.holds(Data) or call.holds(Fixed)) and not call.holds(Given)


def check_values(row, call, dtype="float32", empty=False, strided=False, hybridized=False):
    inputs = host_inputs(call, dtype, empty)
    results = run(row, call, arrays_of(inputs, strided), hybridized)
    check_results(row, call, inputs, results, dtype)
    return [result.asnumpy() for result in results]


def weighted_results(row, call, arguments, hybridized=False):
    """Return the sum of the results, each element with its own weight, in float64."""
    results = run(row, call, arguments, hybridized)
    return sum(
        (result.astype("float64") * mx.nd.array(head, dtype="float64")).sum()
        for result, head in zip(results, heads_for([result.asnumpy() for result in results]))
    )


def gradients(row, call, inputs, strided=False, hybridized=False):
    """Return the gradient of each input in the dtype under test, by its position."""
    arguments = arrays_of(inputs, strided)
    kinds = {i: type(given) for i, given in enumerate(call.inputs) if isinstance(given, Data)}
    tracked = {i: arguments[i] for i, kind in kinds.items() if kind is not State}
    anchor = mx.nd.zeros(1)
    for array in (anchor, *tracked.values()):
        array.attach_grad()
    with mx.autograd.record():
        results = run(row, call, arguments, hybridized)
        if hybridized:  # A result that needs no input, as zeros_like's, is not on the tape.
            results = [y + anchor.astype(y.dtype) if y.dtype != np.bool_ else y for y in results]
    heads = heads_for([result.asnumpy() for result in results])
    pairs = [(y, head) for y, head in zip(results, heads) if np.dtype(y.dtype).name in FLOATS]
    if pairs and tracked:
        heads = [mx.nd.array(head, dtype=y.dtype) for y, head in pairs]
        mx.autograd.backward([y for y, _ in pairs], heads)
    return {i: array.grad.asnumpy() for i, array in tracked.items()}


@functools.cache
def reference_slopes(name, call, dtype, position):
    (row,) = (row for row in ROWS if row.name == name)
    inputs = host_inputs(call, dtype)
    if type(call.inputs[position]) is Fixed or call.gives in ("int32", "bool"):
        return np.zeros(inputs[position].shape)
    heads = heads_for(reference_results(row, call, inputs))

    def total(moved):
        return sum((y * head).sum() for y, head in zip(reference_results(row, call, moved), heads))

    return finite_differences(total, inputs, position)


def check_gradients(row, call, dtype, **how):
    for position, grad in gradients(row, call, host_inputs(call, dtype), **how).items():
        assert grad.dtype.name == dtype
        slopes = reference_slopes(row.name, call, dtype, position)
        assert_close(grad, slopes, max(3 * TOLERANCES[dtype], 1e-6))


# These mean nothing as a call of their own. The tests of hybridized steps and of vmap cover them.
PARTS_OF_TRANSFORMS = {
    "np._examples", "np._for_all_examples", "np._gradients", "np._scaled_step", "np._update",
    "np._exchange",
}  # fmt: skip


def test_every_operator_has_one_row():
    package = Path(mx.__file__).parent
    for path in package.rglob("*.py"):  # Some operators are defined only when their module loads.
        if "minigluon.ops.registry" in path.read_text(encoding="utf-8"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    names = {op.name for op in OPERATORS.values()} - PARTS_OF_TRANSFORMS
    assert sorted(row.name for row in ROWS) == sorted(names)
    assert all(row.samples and (row.bad or row.through) for row in ROWS)


@pytest.mark.parametrize(
    "row", [x for x in ROWS if not (x.is_numpy or x.is_private)], ids=lambda row: row.name
)
def test_every_spelling_is_offered_and_documented(row):
    op = OPERATORS[row.name]
    for spelling in (name for name, other in OPERATORS.items() if other is op):
        for F in (mx.nd, mx.sym):
            function = function_named(spelling, F)
            assert function.__doc__
            assert set(op.parameters) <= set(inspect.signature(function).parameters)


@over_samples(compiled=every)
def test_values_match_the_reference(target, row, call):
    check_values(row, call)


@over_samples(lambda row, call: len(row.dtypes) > 1, is_first_of_a_layer)
def test_other_dtypes_match_the_reference(target, row, call):
    for dtype in FLOATS[1:] if call.holds(Given) else row.dtypes[1:]:
        check_values(row, call, dtype)


@over_samples(is_smooth, is_first)
def test_gradients_match_finite_differences(target, row, call):
    check_gradients(row, call, "float32")


@over_samples(is_smooth)
def test_float64_gradients_match_finite_differences(target, row, call):
    check_gradients(row, call, "float64")


@over_samples(is_smooth, interpreted=is_first)
def test_16_bit_gradients_follow_float64_ones(target, row, call):
    # Rounded inputs tie, so finite differences cannot judge them.
    for dtype in ("float16", "bfloat16"):
        inputs = host_inputs(call, dtype)
        exact = [x.astype(float) if isinstance(g, Data) else x for x, g in zip(inputs, call.inputs)]
        dues = gradients(row, call, exact)
        for position, grad in gradients(row, call, inputs).items():
            assert grad.dtype.name == dtype
            assert_close(grad, dues[position], 3 * TOLERANCES[dtype])


@over_samples(lambda row, call: is_smooth(row, call) and call.holds(Data), interpreted=is_first)
def test_second_derivatives_match_finite_differences(target, row, call):
    inputs = host_inputs(call, "float64")
    places = [i for i, given in enumerate(call.inputs) if type(given) is Data]
    rng = np.random.RandomState(5)
    direction = {i: rng.uniform(-1, 1, inputs[i].shape) for i in places}

    def first_derivatives(step):
        moved = [x + step * direction[i] if i in places else x for i, x in enumerate(inputs)]
        arguments = arrays_of(moved)
        tracked = [arguments[i] for i in places]
        for array in tracked:
            array.attach_grad()
        with mx.autograd.record():
            # The squares make every first derivative depend on the inputs.
            total = weighted_results(row, call, arguments) + sum(x.square().sum() for x in tracked)
            return tracked, mx.autograd.grad(total * total, tracked, create_graph=True)

    tracked, grads = first_derivatives(0)
    mx.autograd.backward(grads, [mx.nd.array(direction[i], dtype="float64") for i in places])
    ahead, behind = first_derivatives(1e-6)[1], first_derivatives(-1e-6)[1]
    for array, a, b in zip(tracked, ahead, behind):
        assert_close(array.grad.asnumpy(), (a - b).asnumpy() / 2e-6, 1e-5)


@over_samples(compiled=is_first_of_a_layer)
def test_hybridized_equals_imperative(target, row, call):
    for traced, eager in zip(check_values(row, call, hybridized=True), check_values(row, call)):
        assert_close(traced, eager.astype(float), TOLERANCES["float32"])
    if is_smooth(row, call):
        check_gradients(row, call, "float32", hybridized=True)


@over_samples(lambda row, call: call.inputs, is_first_of_a_layer, is_first)
def test_strided_inputs_give_the_same_results(target, row, call):
    check_values(row, call, strided=True)
    if is_smooth(row, call):
        check_gradients(row, call, "float32", strided=True)


@over_samples(lambda row, call: call.has_batch, is_first)
def test_empty_inputs_work(target, row, call):
    check_values(row, call, empty=True)
    inputs = host_inputs(call, "float32", empty=True)
    for position, grad in gradients(row, call, inputs).items():
        assert grad.shape == inputs[position].shape
        assert np.isfinite(grad).all()


@pytest.mark.parametrize("target", TARGETS, ids=str, indirect=True)
@over_rows
def test_bad_calls_name_the_operator_and_the_fault(target, row):
    for complaint, call in row.bad.items():
        with pytest.raises(mx.MXNetError, match=re.escape(complaint)) as caught:
            run(row, call, arrays_of(host_inputs(call, "float32")))[0].wait_to_read()
        assert row.name in str(caught.value)


@pytest.mark.parametrize("target", [REFERENCE], ids=str, indirect=True)
@pytest.mark.parametrize("method", METHODS)
def test_methods_match_the_reference(target, method):
    (row,) = (row for row in ROWS if row.name == METHODS[method].name)
    call = row.samples[0]
    inputs = host_inputs(call, "float32")
    first, *others = arrays_of(inputs)
    results = getattr(first, method)(*others, **call.attributes)
    check_results(row, call, inputs, results if isinstance(results, list) else [results], "float32")


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS if (op := OPERATORS[row.name]).weights and not op.variadic],
    ids=lambda row: row.name,
)
def test_weight_rules_give_the_shapes_that_calls_take(row):
    op = OPERATORS[row.name]
    for call in row.samples:
        arrays, attributes = op.bind(host_inputs(call, "float32"), call.attributes)
        data = arrays.pop("data")
        shapes = op.weights(ir.Type(data.shape, data.dtype), **op.settings(attributes))
        assert shapes.keys() == arrays.keys()
        if row.name != "LeakyReLU" or call is row.samples[0]:  # One slope may serve all channels.
            assert shapes == {name: array.shape for name, array in arrays.items()}
