"""The primitives that change no value, and only steer differentiation. Simplifying removes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Results, Value

CustomRule = Callable[..., Sequence[Value | None]]


def stop_gradient(x: Value) -> Value:
    """Return `x` as something that differentiation takes for a constant."""
    return Value("stop_gradient", (x,), x.shape, x.dtype)


def zero_gradient(x: Value) -> Value:
    """Do as `stop_gradient`, but let a backward pass still reach a `loss` behind `x`."""
    return Value("zero_gradient", (x,), x.shape, x.dtype)


def loss(x: Value) -> Value:
    """Return `x`, which gets a gradient of zeros if a backward pass reaches it without one.

    It marks the result of a `custom_gradient` whose rule sends something back even for zeros.
    """
    return Value("loss", (x,), x.shape, x.dtype)


class CustomGradient(NamedTuple):
    rule: CustomRule
    along: int | None


def custom_gradient(
    result: Value, inputs: Sequence[Value], rule: CustomRule, along: int | None = None
) -> Value:
    """Return `result`, with `rule(grad, result, *inputs)` giving one gradient for each input.

    The rule must reach values through its arguments only, since passes rebuild the graph. What
    it computes again is merged with the forward pass, and saved if that is cheaper. `along` says
    that the rule treats each line along that axis by itself, so a pass may give it just some.
    """
    return Value("custom_gradient", (result, *inputs), *result.type, CustomGradient(rule, along))


class JointGradient(NamedTuple):
    rule: CustomRule


def joint_gradient(
    results: Sequence[Value], inputs: Sequence[Value], rule: CustomRule
) -> list[Value]:
    """Like `custom_gradient` for several results, with one call of `rule(grads, results, *inputs)`.

    The gradient of a result that has none is zero.
    """
    types = [result.type for result in results]
    node = Results("joint_gradient", (*results, *inputs), types, JointGradient(rule))
    return [node.result(i) for i in range(len(results))]


def gradient_inputs(node: Value) -> Sequence[Value]:
    """Return the inputs that the rule of a `custom_gradient` or `joint_gradient` serves."""
    return node.inputs[len(node.types) if isinstance(node, Results) else 1 :]


PRIMITIVES["stop_gradient"] = Primitive("marker", rebuild=lambda y, x: x)
PRIMITIVES["zero_gradient"] = Primitive("marker", rebuild=lambda y, x: x)
PRIMITIVES["loss"] = Primitive("marker", rebuild=lambda y, x: x, grads=(lambda g, y, x: g,))
PRIMITIVES["custom_gradient"] = Primitive("marker", rebuild=lambda y, result, *inputs: result)
PRIMITIVES["joint_gradient"] = Primitive(
    "call", rebuild=lambda y, *xs: Results(y.op, xs, [x.type for x in xs[: len(y.types)]], y.attrs)
)
PRIMITIVES["result"] = Primitive(
    "result",
    rebuild=lambda y, call: call.result(y.attrs.position),
    numpy=lambda y, arrays: arrays[y.attrs.position],
)
