"""Every row of the operator table on ONNX Runtime, at another batch size than the traced one."""

import numpy as np
import pytest
from onnx_support import assert_agrees, session_of
from op_harness import ROWS, Traced, arrays_of, function_named, host_inputs
from op_records import B

import minigluon as mx
from minigluon.onnx.translation import form_of
from minigluon.ops.registry import OPERATORS

SUPPORTED = set(mx.onnx.get_operator_support())
LACKING = ("np.erfinv", "np.gamma", "np.gammaln", "np.gcd", "np.lcm")
OPTIONS = ("output_mean_var", "projection_size", "lstm_state_clip_min", "lstm_state_clip_max")


def is_refused(row, call):
    given = call.attributes
    if row.is_numpy:
        stacked = row.name == "np.dot" and len(call.inputs[1].shape) > 2
        return stacked or row.name in LACKING or form_of(OPERATORS[row.name]) is None
    return (
        OPERATORS[row.name].name not in SUPPORTED
        or any(given.get(option) not in (None, False) for option in OPTIONS)
        or (given.get("ret_typ"), given.get("mode")) in (("mask", None), (None, "always"))
        or given.get("nsize", 1) % 2 == 0
    )


def over_samples(refused):
    cases = [
        pytest.param(row, call, id=f"{row.name}-{i}")
        for row in ROWS
        for i, call in enumerate(row.samples[:1] if refused else row.samples)
        if not call.training and is_refused(row, call) == refused
    ]
    return pytest.mark.parametrize("row, call", cases)


def called(row, call):
    arguments = arrays_of(host_inputs(call, "float32"))
    block = Traced(lambda F, *xs: function_named(row.name, F)(*xs, **call.attributes), arguments)
    inputs = [mx.nd.zeros(1), *(x for x in arguments if isinstance(x, mx.nd.NDArray))]
    block(*(x.copy() for x in inputs))
    return block, inputs


def with_a_larger_batch(call):
    described = zip(call.inputs, host_inputs(call, "float32"))
    grown = [
        x[np.ix_(*([0, 1, 2, 1, 0] if n is B else range(n) for n in given.shape))]
        for given, x in described
        if isinstance(x, np.ndarray)
    ]
    return [mx.nd.zeros(1), *arrays_of(grown)]


@over_samples(refused=False)
def test_onnx_runtime_gives_an_operators_results(row, call, tmp_path):
    block, inputs = called(row, call)
    mx.onnx.export(block, tmp_path / "op.onnx")
    if call.attributes.get("dtype") == "bfloat16":  # ONNX Runtime cannot hand it to NumPy.
        assert session_of(tmp_path / "op.onnx").get_outputs()[0].type == "tensor(bfloat16)"
        return
    assert_agrees(tmp_path / "op.onnx", block, *inputs)
    if call.has_batch:
        larger = with_a_larger_batch(call)
        try:
            block(*larger)
        except mx.MXNetError:  # An attribute states the batch size.
            return
        assert_agrees(tmp_path / "op.onnx", block, *larger)
        empty = arrays_of(host_inputs(call, "float32", empty=True))
        empty = [x for x in empty if isinstance(x, mx.nd.NDArray)]
        assert_agrees(tmp_path / "op.onnx", block, mx.nd.zeros(1), *empty)


@over_samples(refused=True)
def test_an_operator_with_no_form_is_named(row, call, tmp_path):
    with pytest.raises(mx.MXNetError, match=f"{OPERATORS[row.name].name} .the node|assigns to"):
        mx.onnx.export(called(row, call)[0], tmp_path / "op.onnx")
    assert not list(tmp_path.iterdir())
