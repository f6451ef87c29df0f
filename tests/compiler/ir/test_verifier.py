"""The verifier finds planted faults, and the suite runs it on every graph."""

import dataclasses

import pytest

import minigluon as mx
from minigluon.base import float16, float32, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Graph, Value, simplify
from minigluon.compiler.ir.loop import Item, Loop, stacked
from minigluon.compiler.ir.primitives import Along, Reduce
from minigluon.compiler.ir.value import Result, Results
from minigluon.compiler.ir.verify import InvalidGraph
from minigluon.compiler.ir.views import Slice, Transpose

X, ROW = ir.placeholder((2, 3), float32), ir.placeholder((3,), float32)
HALF, INDEX = ir.placeholder((2, 3), float16), ir.placeholder((2, 3), int32)
INPUTS = (X, ROW, HALF, INDEX)


def older_than_its_input():
    node = Value("neg", [X], *X.type)
    node.inputs = (-X,)
    return node


def host_node():
    return ir.host_call(lambda x: [x], [X], [X.type], "same")[0].inputs[0]


def looped(body):
    """Return what a loop over the rows of X stacks, if `body(row)` is its step."""
    row = ir.placeholder((3,), float32)
    output = body(row)
    return stacked(Loop((), (row,), (), (), (output,), 2).node([X]), output)


def loop_of_another_length():
    item = looped(lambda row: -row)
    longer = dataclasses.replace(item.inputs[0].attrs, length=5)
    node = Results("loop", [X], [ir.Type((5, 3), float32)], longer)
    return Value("item", [node], (5, 3), float32, item.attrs)


def last_value_of_a_slice():
    (node,) = looped(lambda row: -row).inputs
    return Value("item", [node], (3,), float32, Item("final", node.attrs.slices[0]))


FAULTS = {
    "shape": (lambda: Value("neg", [X], (3, 2), float32), "gives float32.2, 3., not"),
    "dtype": (lambda: Value("lt", [X, X], *X.type), "gives bool"),
    "mixed dtypes": (lambda: Value("add", [X, HALF], *X.type), "dtypes must match"),
    "no broadcast": (lambda: Value("add", [X, ROW], *X.type), "must take"),
    "no cast": (lambda: Value("where", [X, X, X], *X.type), "must take"),
    "arity": (lambda: Value("neg", [X, X], *X.type), "number of inputs"),
    "integers": (lambda: Value("exp", [INDEX], *INDEX.type), "floating dtype"),
    "size": (lambda: Value("reshape", [X], (7,), float32), "cannot reshape"),
    "order": (lambda: Value("transpose", [X], *X.type, Transpose((1, 0))), "gives float32.3, 2."),
    "unnamed": (lambda: Value("transpose", [X], (3, 2), float32, (1, 0)), "order"),
    "region": (lambda: Value("slice", [ROW], (2,), float32, Slice(((2, 1),))), "does not fit"),
    "axes": (lambda: Value("reduce", [X], (2, 1), float32, Reduce("sum", (0,))), "gives"),
    "index": (lambda: Value("gather", [X, X], *X.type, Along(0)), "type rule"),
    "product": (lambda: Value("matmul", [X, X], *X.type), "cannot multiply"),
    "free value": (lambda: X + ir.placeholder(*X.type), "free value"),
    "running order": (older_than_its_input, "comes before"),
    "call as an array": (lambda: Value("neg", [host_node()], *X.type), "several results"),
    "call as an output": (host_node, "several results"),
    "result of an array": (lambda: Value("result", [X], *X.type, Result(0)), "several results"),
    "result's type": (lambda: Value("result", [host_node()], *ROW.type, Result(0)), "gives"),
    "in a body": (lambda: looped(lambda row: Value("neg", [row], (3,), int32)), "gives float32"),
    "free in a body": (lambda: looped(lambda row: row + ROW), "free value"),
    "loop's inputs": (loop_of_another_length, "the body takes"),
    "loop's item": (last_value_of_a_slice, "only a carry"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    plant, words = FAULTS[fault]
    output = plant()
    with pytest.raises(InvalidGraph, match=words):
        Graph(INPUTS, (output,))


def test_an_input_is_taken_once():
    with pytest.raises(InvalidGraph, match="twice"):
        Graph((X, X), (-X,))


def test_a_faulty_pass_is_caught_under_a_users_call(monkeypatch):
    monkeypatch.setattr(simplify, "_simpler_view", lambda view, x: x)
    block = mx.gluon.nn.HybridLambda(lambda F, x: F.transpose(x) + 1)
    block.hybridize()
    with pytest.raises(InvalidGraph, match="add"):
        block(mx.nd.array([[1, 2, 3], [4, 5, 6]]))


def test_a_node_with_several_results_has_their_types_and_is_no_array():
    types = [ir.Type((4,), int32), X.type]
    call = ir.host_call(lambda x: [], [X], types, "two")[0].inputs[0]
    loop = ir.scan(lambda h, x: ([h[0] + x[0]], [x[0] < 0]), [ROW], [X])[0][0].inputs[0]
    assert call.types == tuple(types)
    assert str(loop) == "(float32[3], bool[2, 3])"
    assert not any(hasattr(x, name) for x in (call, loop) for name in ("shape", "dtype", "size"))
