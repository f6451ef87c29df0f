"""The operator graph: what a trace records, under MXNet's names and attributes."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.ir import Origin, Type
from minigluon.ndarray.methods import Array
from minigluon.ops import precision
from minigluon.ops.registry import Operator
from minigluon.symbol.location import user_line

if TYPE_CHECKING:
    from minigluon.symbol.trace import Trace


@dataclasses.dataclass(eq=False)
class Node:
    """One operator call or, with no operator, one input of the graph."""

    name: str
    op: Operator | None = None
    arguments: dict[str, Output | float] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: Origin = Origin("input")  # noqa: RUF009 (a tuple)
    training: bool = False
    paused: bool = False  # Called under `autograd.pause()`, so it passes no gradient.
    policy: precision.Policy | None = dataclasses.field(
        default_factory=lambda: precision.current.policy
    )


class Output(NamedTuple):
    node: Node
    position: int


class Symbol(Array):
    """What stands for an array while a hybridized block is traced.

    It has the array's operators, methods, shape and dtype, but no values. An in-place operator
    makes it stand for the result.
    """

    def __init__(self, output: Output, trace: Trace) -> None:
        self._output, self._trace, self._ctx = output, trace, trace.ctx

    @property
    def name(self) -> str:
        return self._output.node.name

    def _peek(self) -> Type:
        return self._trace.expansion.values[self._output].type

    @property
    def _type(self) -> Type:
        self._trace.reads_types = True
        return self._peek()

    def __repr__(self) -> str:
        return f"<Symbol {self.name}: {self._peek()}>"

    def __setitem__(self, key: Any, value: Any) -> None:
        self._trace.assign(self, key, value)

    def as_in_context(self, context: Context) -> Symbol:
        if context is not self._ctx:
            raise MXNetError(
                f"as_in_context: a hybridized block runs on one device, {self._ctx}, got {context}"
            )
        return self

    as_in_ctx = as_in_context

    def _no_values(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise values_unknown(repr(self))

    asnumpy = asscalar = __array__ = __bool__ = __float__ = __int__ = _no_values


def values_unknown(what: str) -> MXNetError:
    file, line = user_line()
    return MXNetError(
        f"{file}:{line} reads the values of {what} while its block is being hybridized, when only "
        "shapes are known. Choose by value with F.where, or do this outside the hybridized block. "
        "MXNET_ENGINE_TYPE=Naive runs every block imperatively, for debugging."
    )
