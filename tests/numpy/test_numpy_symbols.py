"""`mx.np` on symbols without shapes, and MXNet's nodes for its compound functions."""

import json

import numpy as np
import pytest

from minigluon import nd, sym

pytestmark = pytest.mark.usefixtures("on_reference")


def evaluated(graph, x):
    return graph.eval(a=nd.array(x))[0].asnumpy()


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 1, 3)])
@pytest.mark.parametrize(
    "build",
    [
        lambda np, a: np.vstack([a, a * 2]),
        lambda np, a: np.hstack([a, a * 2]),
        lambda np, a: np.dstack([a, a * 2]),
        lambda np, a: np.column_stack([a, a * 2]),
        lambda np, a: np.pad(a, 1, constant_values=7),
        *(
            lambda np, a, mode=mode: np.pad(a, (2, 7), mode)
            for mode in ("edge", "reflect", "symmetric", "maximum", "minimum")
        ),
        lambda np, a: np.diff(a, 2),
        lambda np, a: np.roll(a, -4),
        lambda np, a: np.roll(a, (2, 3), (0, -1)),
    ],
)
def test_compound_functions_take_symbols_without_shapes(build, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    graph = sym.load_json(build(sym.np, sym.var("a").as_np_ndarray()).tojson())
    np.testing.assert_array_equal(evaluated(graph, x), build(np, x))


@pytest.mark.parametrize(
    ("node", "attributes"),
    [
        ("_npi_diff", {"n": 2, "axis": 0}),
        ("_npi_rot90", {"k": 3, "axes": (1, 0)}),
        ("_np_trace", {"offset": 1}),
        ("_np_diagflat", {"k": -1}),
        ("_np_roll", {"shift": 1}),
    ],
)
def test_mxnets_compound_nodes_load(node, attributes):
    texts = {key: str(x) for key, x in attributes.items()}
    nodes = [
        {"op": "null", "name": "a", "inputs": []},
        {"op": node, "name": "b", "attrs": texts, "inputs": [[0, 0, 0]]},
    ]
    text = json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]})
    x = np.arange(12).reshape(4, 3) ** 2
    due = getattr(np, node.rpartition("_")[2])(x, **attributes)
    np.testing.assert_array_equal(evaluated(sym.load_json(text), x), due)


def test_np_functions_on_variables_are_right_or_refused():
    a = sym.var("a").as_np_ndarray()
    assert sym.np.trace(a).eval(a=nd.eye(3))[0].asscalar() == 3
    with pytest.raises(AttributeError, match="no shape"):
        sym.np.polyval(a, a)
