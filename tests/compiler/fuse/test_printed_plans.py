"""A plan prints each step, and the body of each loop."""

from minigluon.base import float32
from minigluon.compiler import ir
from minigluon.compiler.fuse.layout import make_plan
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.simplify import simplify


def test_a_loop_prints_its_body():
    start, xs = ir.placeholder((3,), float32), ir.placeholder((5, 3), float32)
    finals, stacks = ir.scan(lambda carries, x: ([carries[0] + x[0]], [-x[0]]), [start], [xs])
    graph = simplify(ir.Graph((start, xs), (*finals, *stacks)))
    text = str(make_plan(graph, [Access.dense(3), Access.dense(15)], ()))
    assert "\n    5 times, on " in text
    assert "\n        b2, b3 = kernel(" in text
