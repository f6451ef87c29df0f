"""The gradient of each primitive, in primitives. The pointwise ones come from their table."""

from __future__ import annotations

from minigluon.base import FLOATS, int32, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.convolution import (
    Sliding,
    convolution,
    convolution_data,
    convolution_weight,
)
from minigluon.compiler.ir.pointwise import POINTWISE, Rule


def rule_for(node: Value, position: int) -> Rule | None:
    """Return `rule(grad, result, *inputs)` for one input of `node`, or None if none flows to it."""
    if node.op in ("pow", "mod") and position and node.dtype not in FLOATS:
        return None  # The formulas need fractions.
    if node.op in POINTWISE:
        rules = POINTWISE[node.op].grads
    elif node.op == "place" and position > 0:
        region = node.attrs[position - 1]
        return lambda g, y, *inputs: ir.strided_slice(g, region, inputs[position].shape)
    else:
        rules = _RULES.get(node.op, ())
    return rules[position] if position < len(rules) else None


def _broadcast(g: Value, y: Value, x: Value) -> Value:
    padded = (1,) * (y.ndim - x.ndim) + x.shape
    repeated = [axis for axis in range(y.ndim) if padded[axis] != y.shape[axis]]
    return ir.reshape(ir.reduce("sum", g, repeated), x.shape)


def _transpose(g: Value, y: Value, x: Value) -> Value:
    return ir.transpose(g, [y.attrs.index(axis) for axis in range(x.ndim)])


def _window(g: Value, y: Value, x: Value) -> Value:
    stride, dilation = y.attrs
    return ir.fold(g, x.shape[-len(stride) :], stride, dilation)


def _fold(g: Value, y: Value, windows: Value) -> Value:
    stride, dilation = y.attrs
    return ir.window(g, windows.shape[-len(stride) :], stride, dilation)


def _reduce(g: Value, y: Value, x: Value) -> Value:
    how, axes = y.attrs
    if how == "sum":
        return ir.broadcast_to(g, x.shape)
    if how == "prod":
        return g * _product_of_the_others(x, axes)
    return _shared_among_ties(g, ir.apply("eq", x, y), axes)


def _shared_among_ties(g: Value, tied: Value, axes: tuple[int, ...]) -> Value:
    """Raising all tied elements by t raises their extreme by t, so their shares add up to `g`."""
    if g.dtype in FLOATS:
        count = ir.reduce("sum", ir.cast(tied, int32 if tied.size < 2**31 else int64), axes)
        share = ir.widen(g) / ir.cast(ir.apply("maximum", count, 1), ir.widen(g).dtype)
        return ir.where(tied, ir.cast(share, g.dtype), 0)
    places = ir.reshape(ir.iota(tied.size), tied.shape)  # An integer goes whole to the first.
    first = ir.reduce("min", ir.where(tied, places, tied.size), axes)
    return ir.where(ir.apply("eq", places, first), g, 0)


def _product_of_the_others(x: Value, axes: tuple[int, ...]) -> Value:
    """Zeros cannot be divided out, so they are kept apart, in a form that differentiates again."""
    wide = ir.widen(x)
    is_zero = ir.cast(~wide, wide.dtype)
    nonzero, zero = ir.where(wide, wide, 1), ir.where(wide, 0, wide)
    other_zeros = ir.reduce("sum", is_zero, axes) - is_zero
    the_other_zero = ir.where(other_zeros > 1, 0, ir.reduce("sum", zero, axes) - zero)
    rest = ir.reduce("prod", nonzero, axes) / nonzero
    return ir.cast(rest * ir.where(other_zeros, the_other_zero, 1), x.dtype)


def _gather(g: Value, y: Value, data: Value, index: Value) -> Value:
    (axis,) = y.attrs
    return ir.scatter_add(g, index, axis, data.shape[axis])


def _cumsum(g: Value, y: Value, x: Value) -> Value:
    (axis,) = y.attrs
    return ir.flip(ir.cumsum(ir.flip(g, axis), axis), axis)


_RULES: dict[str, tuple[Rule | None, ...]] = {
    "cast": (lambda g, y, x: ir.cast(g, x.dtype),),
    "require": (lambda g, y, x, condition: g,),
    "loss": (lambda g, y, x: g,),
    "broadcast": (_broadcast,),
    "reshape": (lambda g, y, x: ir.reshape(g, x.shape),),
    "transpose": (_transpose,),
    "slice": (lambda g, y, x: ir.place([g], [y.attrs], x.shape),),
    "window": (_window,),
    "fold": (_fold,),
    "reduce": (_reduce,),
    "gather": (_gather,),
    "scatter_add": (lambda g, y, updates, index: ir.gather(g, index, *y.attrs),),
    "cumsum": (_cumsum,),
    "matmul": (
        lambda g, y, a, b: ir.matmul(g, ir.swap_axes(b, 1, 2)),
        lambda g, y, a, b: ir.matmul(ir.swap_axes(a, 1, 2), g),
    ),
    "convolution": (
        lambda g, y, x, w: convolution_data(g, w, x.shape[2:], Sliding(*y.attrs)),
        lambda g, y, x, w: convolution_weight(x, g, w.shape[2:], Sliding(*y.attrs)),
    ),
    "convolution_data": (
        lambda g, x, y, w: convolution(g, w, Sliding(*x.attrs)),
        lambda g, x, y, w: convolution_weight(g, y, w.shape[2:], Sliding(*x.attrs)),
    ),
    "convolution_weight": (
        lambda g, w, x, y: convolution_data(y, g, x.shape[2:], Sliding(*w.attrs)),
        lambda g, w, x, y: convolution(x, g, Sliding(*w.attrs)),
    ),
}
