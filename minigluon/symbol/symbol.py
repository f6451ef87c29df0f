"""`Symbol`: a handle on some outputs of an operator graph."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from minigluon.base import (
    MXNetError,
    MXNetIndexError,
    MXNetTypeError,
    MXNetValueError,
    NotImplementedForSymbol,
    as_dtype,
)
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime.location import user_line
from minigluon.context import Context, current_context
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tracing.graph import Node, Output, copied, linked, listed, ordered
from minigluon.symbol.bindable import Binding
from minigluon.symbol.queries import GraphQueries

if TYPE_CHECKING:
    from minigluon.core.tracing.trace import Trace

__all__ = ["Node", "Output", "Symbol", "values_unknown"]


class Symbol(Binding, GraphQueries, Array):
    """What stands for an array in a graph. It has the array's operators and methods, but no values.

    While a hybridized block is traced, a symbol has that call's shape and dtype. One that comes
    from `sym.var` or from a file has neither, and may be a group of several outputs. Outside a
    block, its length, and an index that is a number, a slice or a name, refer to those outputs.

    An in-place operator makes a symbol stand for the result.
    """

    def __init__(self, outputs: Output | Sequence[Output], trace: Trace | None = None) -> None:
        self._heads = [outputs] if isinstance(outputs, Output) else list(outputs)
        self._trace, self._ctx = trace, current_context() if trace is None else trace.ctx

    def _with_heads(self, heads: Sequence[Output]) -> Symbol:
        return Symbol(heads, self._trace)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_lists, (*listed(self._heads), self._numpy)

    def __repr__(self) -> str:
        if self._trace is not None and len(self._heads) == 1:
            return f"<Symbol {self.name}: {self._peek()}>"
        names = ", ".join(head.node.name for head in self._heads)
        return f"<Symbol group [{names}]>" if self.name is None else f"<Symbol {self.name}>"

    # Composing

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """Return a copy of the graph with symbols in place of the variables that `kwargs` names.

        >>> from minigluon import sym
        >>> sym.relu(sym.var("x"))(x=sym.var("a") + sym.var("b")).list_arguments()
        ['a', 'b']
        """
        known = self.list_inputs()
        if args or not all(
            isinstance(x, Symbol) and x._trace is None for x in (self, *kwargs.values())
        ):
            raise MXNetTypeError(
                f"{self!r}: takes symbols from sym.var, by the names {known!s:.300}"
            )
        if unknown := sorted(kwargs.keys() - set(known)):
            raise MXNetError(f"{self!r}: has no input {unknown[0]!r}; it has {known!s:.300}")
        nodes = ordered(self._heads)
        new = {Output(x, 0): kwargs[x.name]._output for x in nodes if not x.op and x.name in kwargs}
        copies = copied(nodes, new)
        result = self._with_heads([copies[head] for head in self._heads])
        if name and (node := result._only_node()) and not new.keys() & self._heads:
            node.name = name
        return result

    def _compose(self, *args: Any, **kwargs: Any) -> None:
        self._heads = self(*args, **kwargs)._heads

    # As one array

    @property
    def _output(self) -> Output:
        if len(self._heads) > 1:
            raise MXNetError(f"{self!r:.200} has {len(self._heads)} outputs. Pick one by index.")
        return self._heads[0]

    @_output.setter
    def _output(self, output: Output) -> None:
        self._heads = [output]

    def _peek(self) -> Type:
        if self._trace is None:
            raise _NoType(
                f"{self!r:.200} has no shape or dtype, since it is built from sym.var. Ask "
                "infer_shape, or hybridize the block, call it on an array and export it."
            )
        return self._trace.expansion.values[self._output].type

    def _without_sizes(self) -> Type:
        """Return the type to a caller that uses none of its sizes."""
        if self._trace is not None:
            self._trace.reads_types = True
        return self._peek()

    @property
    def _type(self) -> Type:
        if self._trace is not None:
            self._trace.note_sizes_read(self._output)
        return self._without_sizes()

    @property
    def dtype(self) -> type:
        return self._without_sizes().dtype.type

    @property
    def ndim(self) -> int:
        return len(self._without_sizes().shape)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """Return a copy in `dtype`. With `copy=False`, the symbol itself if it has that dtype."""
        if not copy and self._trace is not None and self.dtype == as_dtype(dtype):
            return self
        return invoke("cast", self, dtype=dtype)

    @property
    def T(self) -> Any:
        return self.transpose()

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._trace is None:
            raise MXNetError(f"{self!r:.200} has no shape to assign to. Use where or concat.")
        self._trace.assign(self, key, value)

    def as_in_context(self, context: Context) -> Symbol:
        if self._trace is not None and context is not self._ctx:
            raise MXNetError(
                f"as_in_context: a hybridized block runs on one device, {self._ctx}, got {context}"
            )
        return self

    as_in_ctx = as_in_context

    def _no_values(self, *args: Any, **kwargs: Any) -> NoReturn:
        if self._trace is None:
            raise NotImplementedForSymbol(
                f"{self!r} has no values. Bind its graph, or run it as a gluon.SymbolBlock."
            )
        raise values_unknown(repr(self))

    wait_to_read = backward = _no_values
    asnumpy = asscalar = __array__ = __bool__ = __float__ = __int__ = _no_values

    # As a list of outputs

    def _is_list(self) -> bool:
        in_block = modes.trace is not None and modes.trace.blocks
        return len(self._heads) > 1 or (self._trace is None and not in_block)

    def __len__(self) -> int:
        return len(self._heads) if self._is_list() else self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            heads = {head for head in self._heads if head.name == key}
            if len(heads) != 1:
                raise MXNetValueError(
                    f"the symbol has {len(heads)} outputs named {key!r}, among "
                    f"{self.list_outputs()!s:.500}"
                )
            return self._with_heads(list(heads))
        if not isinstance(key, numbers.Integral | slice) or not self._is_list():
            return super().__getitem__(key)
        try:
            chosen = self._heads[key if isinstance(key, slice) else int(key)]
        except (IndexError, TypeError, ValueError):
            chosen = []
        if not chosen:
            raise MXNetIndexError(
                f"index {key} picks none of the symbol's {len(self._heads)} outputs. "
                "For part of an array, use slice_axis."
            )
        return Symbol(chosen, self._trace)


class _NoType(MXNetError, AttributeError):
    """MXNet's symbols have no `shape`, and scripts ask `hasattr`."""


def _from_lists(rows: list[Any], heads: list[tuple[int, int]], numpy: bool = False) -> Symbol:
    symbol = Symbol(linked(rows, heads))
    return symbol.as_np_ndarray() if numpy else symbol


def values_unknown(what: str) -> MXNetError:
    file, line = user_line()
    if modes.trace is not None and modes.trace.observer is not None:
        modes.trace.observer.obstacle = f"{file}:{line} reads values, and catches the error"
    return MXNetError(
        f"{file}:{line} reads the values of {what} while its block is being hybridized, when only "
        "shapes are known. Choose by value with F.where or F.contrib.cond, or do it outside. "
        "MXNET_ENGINE_TYPE=Naive runs every block imperatively, for debugging."
    )
