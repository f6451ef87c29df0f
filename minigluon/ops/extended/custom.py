"""`Custom`: the operator that runs a user's Python code. `minigluon.operator` supplies that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from minigluon.base import DType, MXNetError, Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Type, Value
from minigluon.compiler.ir.value import IMPERATIVE
from minigluon.ops.record import Settings
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.ops.roles import Role
from minigluon.ops.scope import Scope

_TICKET = Type((1,), int64)


class Definition(Protocol):
    """A user's operator with its options. Its inputs are the arguments, then the states."""

    arguments: list[str]
    states: list[str]
    outputs: list[str]
    is_loss: bool  # Whether `backward` does without the gradients of the outputs.

    def shapes(self, arguments: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        """Return the shapes of the inputs and of the outputs. An unknown one is ()."""

    def dtypes(self, arguments: Sequence[DType]) -> tuple[list[DType], list[DType]]:
        """Return the dtypes of the inputs and of the outputs."""

    def forward(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[Type],
        training: bool,
        reuse: bool,
        states_are_arrays: bool,
    ) -> list[np.ndarray]:
        """Return the outputs, the new states, and a ticket for `backward`.

        `states_are_arrays` says that no state is a value that the graph computed.
        """

    def backward(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return the arguments' gradients, given theirs of the outputs, them, and `forward`'s."""


class _Options(tuple[tuple[str, str], ...]):
    """The user's keywords as strings. Their type tells them from a keyword named `options`."""


DEFINERS: dict[str, Callable[[dict[str, str]], Definition]] = {}


def definition_of(attributes: Settings) -> Definition:
    op_type = attributes["op_type"]
    if not isinstance(op_type, str) or op_type not in DEFINERS:
        raise MXNetError(
            f"Custom: no operator is registered as op_type={op_type!r:.100}. "
            "First run the code that calls mx.operator.register for it."
        )
    return DEFINERS[op_type](dict(attributes["options"]))


def custom(
    *data: Value, op_type: str, options: tuple[str, ...] = (), reuse: bool = False, scope: Scope
) -> Value | list[Value]:
    """Call the operator that `mx.operator.register` named `op_type`.

    Its inputs, then its auxiliary states, come by position or by name. Other keywords reach its
    `CustomOpProp` as strings.
    """
    definition, training = definition_of({"op_type": op_type, "options": options}), scope.training
    arguments, states = data[: len(definition.arguments)], data[len(definition.arguments) :]
    due_shapes, shapes = definition.shapes([x.shape for x in arguments])
    due_dtypes, dtypes = definition.dtypes([x.dtype for x in arguments])
    for name, x, *due in zip(
        definition.arguments + definition.states, data, due_shapes, due_dtypes
    ):
        if x.type != Type(due[0] or x.shape, due[1]):  # type: ignore[arg-type]
            raise MXNetError(f"{name} must be {Type(*due)} for {op_type}, got {x}")  # type: ignore[arg-type]
    kinds, title = list(map(Type, shapes, dtypes)), f"Custom({op_type})"

    def rule(grads: list[Value], results: list[Value], *arguments: Value) -> list[Value]:
        inputs = [*grads[: len(kinds)], *arguments, *results]
        return ir.host_call(definition.backward, inputs, [x.type for x in arguments], title, True)

    states_are_arrays = all(state.op == "input" for state in states)
    results = ir.host_call(
        lambda *arrays: definition.forward(arrays, kinds, training, reuse, states_are_arrays),
        data,
        [*kinds, *(state.type for state in states), _TICKET],
        title,
        effect=True,
    )
    for state, contents in zip(states, results[len(kinds) :]):
        scope.update(state, contents)
    outputs = ir.joint_gradient(results, arguments, rule)[: len(kinds)]
    if definition.is_loss:
        outputs = list(map(ir.loss, outputs))
    return outputs[0] if len(outputs) == 1 else outputs


class _Custom(Operator):
    """Its keywords are the user's own, so the definition sorts them and not the signature."""

    takes_any_keyword = True

    def needed_inputs(self, attributes: Settings) -> list[str]:
        definition = definition_of(attributes)
        return definition.arguments + definition.states

    def role(self, key: str, attributes: Settings) -> Role:
        is_state = key in definition_of(attributes).states
        return Role(shares_dtype=not is_state, is_state=is_state)

    def input_dtype(self, key: str, attributes: Settings, data: DType) -> DType:
        definition = definition_of(attributes)
        dtypes = definition.dtypes([data] * len(definition.arguments))[0]
        return dtypes[self.needed_inputs(attributes).index(key)]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        given = dict(kwargs)
        op_type = given.pop("op_type", None)
        named = {key: given.pop(key) for key in kwargs if hasattr(type(kwargs[key]), "_peek")}
        options = given.get("options")
        if not isinstance(options, _Options):
            options = _Options(sorted((key, str(option)) for key, option in given.items()))
        attributes = {"op_type": op_type, "options": options}
        names = self.needed_inputs(attributes)
        if len(args) > len(names) or not set(named) <= set(names[len(args) :]):
            raise MXNetError(
                f"Custom: {op_type} takes the inputs {names}, "
                f"got {len(args)} by position and {list(named)} by name"
            )
        named.update(zip(names, args))
        return {name: named[name] for name in names if name in named}, attributes

    def expand(
        self,
        arrays: Mapping[str, Value],
        attributes: Settings,
        scope: Scope,
        origin: Origin,
    ) -> Value | list[Value]:
        for name in self.needed_inputs(attributes):
            if name not in arrays:
                raise MXNetError(f"Custom: {attributes['op_type']} needs the input {name}")
        in_a_graph = origin != Origin(self.name) and origin.call != IMPERATIVE
        return super().expand(arrays, {**attributes, "reuse": in_a_graph}, scope, origin)


def _result_dtypes(attributes: Settings, dtypes: list[DType]) -> list[DType]:
    definition = definition_of(attributes)
    return definition.dtypes(dtypes[: len(definition.arguments)])[1]


OPERATORS.add(
    _Custom(
        "Custom", custom, lambda s: definition_of(s).outputs, dtypes=_result_dtypes, amp="never"
    )
)
