"""Softmax in primitives, with a gradient rule by which a pass can know it again."""

from __future__ import annotations

import dataclasses
import math

from minigluon.compiler.ir.markers import custom_gradient
from minigluon.compiler.ir.pointwise import apply
from minigluon.compiler.ir.primitives import reduce
from minigluon.compiler.ir.value import Value, where


@dataclasses.dataclass(frozen=True)
class SoftmaxRule:
    axis: int
    is_masked: bool

    def __call__(self, grad: Value, y: Value, *x: Value) -> list[Value]:
        return [y * (grad - reduce("sum", grad * y, [self.axis]))]


def shifted(x: Value, axis: int) -> Value:
    """Return `x` less its maximum along `axis`, so that no power overflows."""
    return x - reduce("max", x, [axis]) if x.size else x


def masked_softmax(x: Value, axis: int, valid: Value | None = None) -> Value:
    """Return the softmax of the elements that are `valid`, by default all. The rest give 0."""
    rule = SoftmaxRule(axis, is_masked=valid is not None)
    if valid is not None:
        x = where(valid, x, -math.inf)
    powers = apply("exp", shifted(x, axis))
    result = powers * (1 / reduce("sum", powers, [axis]))
    if valid is None:
        return custom_gradient(result, [x], rule, axis)
    # The inner choice clears a row of length 0. The outer keeps the padding's gradient out.
    return where(valid, custom_gradient(where(valid, result, 0), [x], rule, axis), 0)
