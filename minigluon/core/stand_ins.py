"""Arrays that have no memory: the base of symbols, and parameters that wait for their shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError, Shape
from minigluon.compiler.ir import Type
from minigluon.core import dispatch, keys, ndarray
from minigluon.core.methods import Array
from minigluon.ops.registry import Operator


class StandIn(Array):
    """It has no elements to look at, so even indexing is an operator call."""

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return dispatch.call(op, args, kwargs)

    def _constant(self, data: np.ndarray) -> Any:
        return ndarray.array(data, self._ctx, data.dtype)

    def __getitem__(self, key: Any) -> Any:
        items, indices = keys.parse(key, self)
        return dispatch.invoke("_subscript", self, *indices, key=items)


class Deferred(StandIn):
    """Stands for a parameter whose `known` shape has zeros. `create(shape)` makes its array."""

    _is_deferred = True

    def __init__(self, name: str, known: Shape | None, create: Callable[[Shape], Array]) -> None:
        self.name, self.known, self.create = name, known, create
        self.array: Array | None = None

    @property
    def _type(self) -> Type:
        if self.array is None:
            raise self.unknown("reading its shape")
        return self.array._type

    def unknown(self, use: str) -> MXNetError:
        return MXNetError(
            f"{use} cannot tell the shape of parameter {self.name}, known so far as {self.known}. "
            "Give the shape in full, or set it in the block's infer_shape(self, *inputs)."
        )

    def resolved(
        self, op: Operator, name: str, arguments: dict[str, Any], attributes: dict[str, Any]
    ) -> Array:
        """Return the array. The first operator that takes it, as `name`, decides its shape."""
        if self.array is None:
            self.array = self.create(_shape_for(op, name, arguments, attributes))
        return self.array


def _shape_for(
    op: Operator, name: str, arguments: dict[str, Any], attributes: dict[str, Any]
) -> Shape:
    parameter = arguments[name]
    others = [x for x in arguments.values() if isinstance(x, Array) and not isinstance(x, Deferred)]
    if others and op.weights is not None:
        try:
            shapes = op.weights(others[0]._peek(), **op.settings(attributes))
        except MXNetError as error:
            raise MXNetError(f"{op.name}: {error}") from None
        if name in shapes:
            return shapes[name]
    elif op.name == "Custom":
        if shape := _custom_shapes(arguments, attributes)[name]:
            return shape
    elif others and op.is_binary:
        # An elementwise operator: the unknown sizes are those of the other operand.
        other = others[0]._peek().shape
        known = parameter.known or (0,) * len(other)
        if len(known) <= len(other):
            return tuple(n or m for n, m in zip(known, other[len(other) - len(known) :]))
    raise parameter.unknown(op.name)


def _custom_shapes(arguments: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Shape]:
    """Return what a user's `infer_shape` makes of the sizes that are known, by argument."""
    from minigluon.ops.extended.custom import definition_of

    definition, known = definition_of(attributes), []
    for name in definition.arguments:
        x = arguments.get(name)
        if isinstance(x, Deferred):
            known.append(x.known or ())
        else:
            known.append(x._peek().shape if isinstance(x, Array) else ())
    shapes = zip(definition.arguments + definition.states, definition.shapes(known)[0])
    return {name: () if 0 in shape else shape for name, shape in shapes}
