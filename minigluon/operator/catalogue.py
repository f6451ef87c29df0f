"""The built-in operators and their arguments, in MXNet's words."""

from __future__ import annotations

import typing
from typing import Literal, NamedTuple

from minigluon.base import MXNetError
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.symbol.files import spellings

_WORDS = {bool: "boolean", int: "int", float: "float", str: "string", tuple: "Shape(tuple)"}


class OperatorArguments(NamedTuple):
    narg: int
    names: list[str]
    types: list[str]


def _by_name() -> dict[str, Operator]:
    table = OPERATORS.complete()
    named = {spellings.mxnet_name(n): op for n, op in table.items() if spellings.is_in_files(n)}
    for name, nodes in spellings.SAMPLERS.items():
        named.update(dict.fromkeys(nodes, table[name]))
    return {name: op for name, op in (table | named).items() if "." not in name}


def get_all_registered_operators() -> list[str]:
    """Return the operators' names, as symbol files spell them."""
    return sorted(_by_name())


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """Return the names of an operator's arguments, and a description of each."""
    op = _by_name().get(op_name)
    if op is None:
        raise MXNetError(f"get_operator_arguments: there is no operator {op_name!r}")
    names = list(op.parameters)
    return OperatorArguments(len(names), names, [_described(op, name) for name in names])


def _described(op: Operator, name: str) -> str:
    if name in op.arrays:
        return "NDArray-or-Symbol" + "[]" * op.variadic
    hint, parameter = typing.get_type_hints(op.function)[name], op.parameters[name]
    optional = type(None) in typing.get_args(hint)
    hint = typing.get_args(hint)[0] if optional else hint
    if typing.get_origin(hint) is Literal:
        kind = "{" + ", ".join(map(repr, sorted(typing.get_args(hint)))) + "}"
    else:
        kind = _WORDS.get(typing.get_origin(hint) or hint, "string")
    kind += " or None" * optional
    if parameter.default is parameter.empty:
        return f"{kind}, required"
    return f"{kind}, optional, default={parameter.default!r}"
