"""Every row of the operator table, through a file."""

import numpy as np
import pytest
from op_harness import ROWS, Traced, arrays_of, function_named, host_inputs, listed

import minigluon as mx
from minigluon.ops.registry import OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore:SymbolBlock. the graph has no input")

NOT_IN_FILES = """
add_at correlate count_up_to cumprod floor_divide fmax fmin fmod gcd heaviside i0 linalg.eig
logical_and logical_or logical_xor logsumexp take_along_axis
"""


def is_refused(row, call):
    """Tell whether the sample asks for what only minigluon can do."""
    attributes, name = call.attributes, OPERATORS[row.name].name
    if name.startswith("np.random."):
        return name not in ("np.random.uniform", "np.random.normal")
    if row.is_numpy:
        return name.removeprefix("np.") in NOT_IN_FILES.split()
    if name == "update_slice":
        return True
    if name in ("_assign_part", "_overwritten", "_recomputed", "dynamic_slice"):
        return True
    if name == "Pad":
        return len(attributes["pad_width"]) not in (8, 10) or any(attributes["pad_width"][:4])
    if name in ("zeros", "ones", "full"):
        return 0 in np.atleast_1d(attributes["shape"])
    if name == "random.randint":
        return attributes.get("dtype") in ("int8", "uint8")
    return attributes.get("layout") == "NWC" and name != "Pooling"


def over_samples(wanted):
    cases = [
        pytest.param(row, call, id=f"{row.name}-{i}")
        for row in ROWS
        for i, call in enumerate(row.samples)
        if wanted(row, call)
    ]
    return pytest.mark.parametrize("row, call", cases)


def called(row, call):
    """Return a block for the sample, its inputs and its results."""
    arguments = arrays_of(host_inputs(call, "float32"))
    block = Traced(lambda F, *xs: function_named(row.name, F)(*xs, **call.attributes), arguments)
    inputs = [mx.nd.zeros(1), *(x for x in arguments if isinstance(x, mx.nd.NDArray))]
    mx.random.seed(3)
    return block, inputs, listed(block(*(x.copy() for x in inputs)))  # A state is written to.


def assert_same(results, expected):
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    for result, due in zip(results, expected):
        np.testing.assert_allclose(*(x.asnumpy().astype(float) for x in (result, due)), rtol=1e-5)


@over_samples(lambda row, call: not is_refused(row, call))
def test_an_exported_operator_gives_the_same_results(row, call, tmp_path):
    block, inputs, expected = called(row, call)
    block.export(tmp_path / "op", remove_amp_cast=False)
    graph = mx.sym.load(tmp_path / "op-symbol.json")
    names = [f"data{i}" for i in range(len(inputs))]
    used = {name: x for name, x in zip(names, inputs) if name in graph.list_inputs()}
    loaded = mx.gluon.SymbolBlock(graph, [mx.sym.var(name) for name in used or names[:1]])
    mx.random.seed(3)
    assert_same(listed(loaded(*(list(used.values()) or inputs[:1]))), expected)


@over_samples(is_refused)
def test_what_mxnet_cannot_read_is_refused_by_name(row, call, tmp_path):
    with pytest.raises(mx.MXNetError, match=f"{OPERATORS[row.name].name} .* has no form"):
        called(row, call)[0].export(tmp_path / "op")
    assert not list(tmp_path.iterdir())
