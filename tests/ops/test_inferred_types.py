"""What a graph infers of every operator, without running, is what a run gives."""

import numpy as np
import pytest
from op_harness import ROWS, arrays_of, function_named, host_inputs, listed, run
from op_records import FLOATS, Given

import minigluon as mx
from minigluon import sym
from minigluon.symbol.symbol import composing

pytestmark = pytest.mark.usefixtures("on_reference")
over_rows = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def graph_of(row, call, inputs):
    """Return the call on variables that declare nothing, and the arrays by those names."""
    arrays = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    arguments = [sym.var(f"x{i}") if f"x{i}" in arrays else x for i, x in enumerate(inputs)]
    function = function_named(row.name, sym)
    graph = sym.Group(listed(composing(function)(*arguments, **call.attributes)))
    assert sorted(graph.list_inputs()) == sorted(arrays)
    return graph, arrays


@over_rows
def test_counts_and_dtypes_are_inferred_without_shapes(row):
    for call in row.samples:
        for dtype in FLOATS if call.holds(Given) else row.dtypes:
            inputs = host_inputs(call, dtype)
            graph, arrays = graph_of(row, call, inputs)
            inferred = graph.infer_type(**{name: x.dtype for name, x in arrays.items()})[1]
            results = run(row, call, arrays_of(inputs))
            assert inferred == [x.dtype for x in results], (call.attributes, dtype)
            assert len(set(graph.list_outputs())) == len(results)


@over_rows
def test_shapes_are_inferred(row):
    for call in row.samples:
        inputs = host_inputs(call, "float32")
        if all(np.size(x) for x in inputs):  # A size of 0 is one that is not known.
            declared = [
                sym.var(f"x{i}", shape=x.shape, dtype=x.dtype) if isinstance(x, np.ndarray) else x
                for i, x in enumerate(inputs)
            ]
            function = composing(function_named(row.name, sym))
            graph = sym.Group(listed(function(*declared, **call.attributes)))
            results = run(row, call, arrays_of(inputs))
            assert graph.infer_shape_partial()[1] == [x.shape for x in results], call.attributes


def test_what_does_not_depend_on_the_data_is_known_without_it():
    x = sym.var("x")
    graph = sym.Group([x.shape_array(), x.as_np_ndarray().argmax().as_nd_ndarray(), x.relu()])
    assert graph.infer_type_partial()[1] == [np.int64, np.int64, None]


def test_a_weight_takes_the_dtype_of_the_result_beside_it():
    x, w = sym.var("x").as_np_ndarray(), sym.var("w").as_np_ndarray()
    assert (mx.np.sqrt(x) * w).infer_type(x="int32")[0] == [np.int32, np.float32]
    assert (x * w).infer_type(x="int32", w="float16")[1] == [np.float16]
