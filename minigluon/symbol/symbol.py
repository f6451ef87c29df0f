"""`Symbol`: a handle on some outputs of an operator graph."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from minigluon.base import MXNetError, MXNetIndexError, MXNetTypeError, MXNetValueError
from minigluon.context import Context, current_context
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.active import open_trace, tracing
from minigluon.core.tracing.graph import Output, copied, linked, listed, ordered
from minigluon.core.tracing.tracer import is_untyped
from minigluon.symbol.attribute import AttrScope
from minigluon.symbol.queries import GraphQueries
from minigluon.symbol.untyped_trace import UntypedTrace

if TYPE_CHECKING:
    from minigluon.symbol.executors.executor import Executor

__all__ = ["Symbol"]

Arrays = Sequence[Any] | Mapping[str, Any]
Requests = str | Sequence[str] | Mapping[str, str]


def composing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, made to build a graph when it is called outside any trace.

    Code that is written for arrays calls operators, and an operator runs at once unless a trace is
    open. So this opens one, which only adds a node for each call.

    >>> from minigluon import nd, sym
    >>> composing(nd.relu)(sym.var("x"), name="y").list_outputs()
    ['y_output']
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with tracing(modes.trace or UntypedTrace(Symbol)):
            return function(*args, **kwargs)

    return wrapper


def _symbol_method(array_method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method of arrays that is `composing`, and takes `attr` as `sym`'s functions do."""
    call = composing(array_method)

    @functools.wraps(array_method)
    def method(self: Symbol, *args: Any, **kwargs: Any) -> Any:
        if "attr" in kwargs and self._trace is None:
            with AttrScope(**notes.checked(array_method.__name__, kwargs.pop("attr"))):
                return call(self, *args, **kwargs)
        return call(self, *args, **kwargs)

    return method


def _with_array_methods(cls: type[Symbol]) -> type[Symbol]:
    """Make `x + 1`, `x.sum()` and the other public methods of arrays work on `sym.var("x")`.

    It is as if the class said `sum = _symbol_method(Array.sum)` for each. Arrays themselves then
    need no test for symbols in their calls.
    """
    for name, member in vars(Array).items():
        is_private = name.startswith("_") and not name.endswith("__")
        if inspect.isfunction(member) and not is_private:
            setattr(cls, name, _symbol_method(getattr(cls, name)))
    return cls


@_with_array_methods
class Symbol(GraphQueries):
    """What stands for an array in a graph. It has the array's operators and methods, but no values.

    While a hybridized block is traced, a symbol has that call's shape and dtype. One that comes
    from `sym.var` or from a file has neither, and may be a group of several outputs. Outside a
    block, its length, and an index that is a number, a slice or a name, refer to those outputs.

    An in-place operator makes a symbol stand for the result.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_lists, (*listed(self._heads), self._numpy)

    @property
    def T(self) -> Any:
        return self.transpose()

    # Composing

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """Return a copy of the graph with symbols in place of the variables that `kwargs` names.

        >>> from minigluon import sym
        >>> sym.relu(sym.var("x"))(x=sym.var("a") + sym.var("b")).list_arguments()
        ['a', 'b']
        """
        known = self.list_inputs()
        if args or not all(map(is_untyped, (self, *kwargs.values()))):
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

    # As a list of outputs

    def _is_list(self) -> bool:
        in_block = modes.trace is not None and open_trace().blocks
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
        return self._with_heads(chosen)

    # Running. What does the work loads on first use.

    def bind(
        self,
        ctx: Context,
        args: Arrays,
        args_grad: Arrays | None = None,
        grad_req: Requests = "write",
        aux_states: Arrays | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
    ) -> Executor:
        """Return an executor on the given arrays: dicts, or lists as in `list_arguments`.

        The arguments that have an array in `args_grad` get gradients, as `grad_req` says: "write",
        "add" or "null". Arrays may also lie on the contexts in `group2ctx`, but all operators run
        on `ctx`. `shared_exec` is a hint about memory, which plans do not need.
        """
        from minigluon.symbol.executors.binding import bind

        return bind(self, ctx, args, args_grad, grad_req, aux_states, group2ctx)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Requests = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Any,
    ) -> Executor:
        """Return an executor on new arrays of zeros, whose shapes follow from those in `kwargs`.

        It shares the auxiliary states of `shared_exec`, and its arguments `shared_arg_names`.
        Other arguments reuse the memory in `shared_buffer`, to which new arrays are added.
        """
        from minigluon.symbol.executors.binding import simple_bind

        return simple_bind(
            self, ctx, kwargs, grad_req, type_dict or {}, stype_dict or {}, group2ctx,
            shared_arg_names or (), shared_exec, shared_buffer,
        )  # fmt: skip

    def gradient(self, wrt: Sequence[str]) -> NoReturn:
        """Refuse, as MXNet does."""
        raise MXNetError("gradient: gradients are not symbols. Bind the graph, and call backward.")

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """Return the outputs for the arrays `kwargs`, in prediction mode."""
        return self.bind(ctx or current_context(), kwargs, aux_states=kwargs).forward()


def _from_lists(rows: list[Any], heads: list[tuple[int, int]], numpy: bool = False) -> Symbol:
    symbol = Symbol(linked(rows, heads))
    return symbol.as_np_ndarray() if numpy else symbol
