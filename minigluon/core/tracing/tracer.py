"""`Tracer`: what traced code gets in the place of an array. It has a type, but no values."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from minigluon.base import MXNetError, NeedsValues, NotImplementedForSymbol, as_dtype
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime.location import user_line
from minigluon.context import Context, current_context
from minigluon.core import kinds
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.stand_ins import StandIn
from minigluon.core.tracing.graph import Node, Output
from minigluon.core.tracing.state.kinds import Source, source_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from minigluon.core.tracing.trace import Trace


class Tracer(StandIn):
    """A handle on an output of an operator graph. Users know it by its subclass, `sym.Symbol`.

    With a `trace`, it has the shape and dtype of that call. Without one it is untyped, and may be
    a group of several outputs.
    """

    def __init__(self, outputs: Output | Sequence[Output], trace: Trace | None = None) -> None:
        self._heads = [outputs] if isinstance(outputs, Output) else list(outputs)
        self._trace = trace
        self._ctx = current_context() if trace is None else trace.ctx

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Let users' code take it for an array, unless that is written for `F` and its symbols."""
        trace: Trace | None = vars(self).get("_trace")
        is_open = trace is modes.trace
        if trace is None or not is_open or (trace.blocks and trace.blocks[-1].takes_f):
            return type(self)
        asking = str(sys._getframe(1).f_globals.get("__name__"))
        if source_of(asking) in (Source.OURS, Source.STANDARD):
            return type(self)
        trace.passed_for_arrays = True
        return kinds.numpy_module("arrays").ndarray if self._numpy else NDArray

    def _with_heads(self, heads: Output | Sequence[Output]) -> Self:
        return type(self)(heads, self._trace)

    def _only_node(self) -> Node | None:
        first = self._heads[0].node
        return first if all(head.node is first for head in self._heads) else None

    @property
    def name(self) -> str | None:
        """The name of the node, or None for a group of several."""
        node = self._only_node()
        return node.name if node else None

    def __repr__(self) -> str:
        if self._trace is not None and len(self._heads) == 1:
            return f"<Symbol {self.name}: {self._peek()}>"
        names = ", ".join(head.node.name for head in self._heads)
        return f"<Symbol group [{names}]>" if self.name is None else f"<Symbol {self.name}>"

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

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._trace is None:
            raise MXNetError(f"{self!r:.200} has no shape to assign to. Use where or concat.")
        self._trace.assign(self, key, value)

    def as_in_context(self, context: Context) -> Self:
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

    def _tape(self) -> Any:
        if self._trace is None or self._trace.tape is None:
            raise _NoGradient(
                f"{self!r:.200} has no gradient, since only a hybridized call on arrays can take "
                "one. A graph that is exported or bound cannot."
            )
        return self._trace.tape

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Do as `NDArray.attach_grad`, in a hybridized call."""
        self._tape().attach_grad(self, grad_req, stype)

    @property
    def grad(self) -> Any:
        """As `NDArray.grad`, in a hybridized call."""
        return self._tape().grad_of(self)

    def backward(
        self, out_grad: Array | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Do as `NDArray.backward`, in a hybridized call."""
        if self._trace is None:
            self._no_values()
        self._tape().backward([self], [out_grad], retain_graph)

    wait_to_read = _no_values
    asnumpy = asscalar = __array__ = __bool__ = __float__ = __int__ = _no_values


class _NoType(MXNetError, AttributeError):
    """MXNet's symbols have no `shape`, and scripts ask `hasattr`."""


class _NoGradient(MXNetError, AttributeError):
    """Scripts ask `hasattr` for `grad` too."""


def heads_of(symbol: Tracer) -> list[Output]:
    """Return the outputs that a symbol stands for."""
    return symbol._heads


def is_untyped(x: object) -> bool:
    """Tell whether `x` is a symbol without a shape, from `sym.var` or from a file."""
    return isinstance(x, Tracer) and x._trace is None


def ungrouped(result: Array | list[Any]) -> list[Any]:
    """Return an operator's results one by one. An untyped call may give them as one group."""
    if isinstance(result, Tracer) and len(result._heads) > 1:
        return [result._with_heads(head) for head in result._heads]
    return result if isinstance(result, list) else [result]


def values_unknown(what: str) -> MXNetError:
    file, line = user_line()
    if modes.trace is not None and modes.trace.observer is not None:
        modes.trace.observer.obstacle = f"{file}:{line} reads values, and catches the error"
        if modes.trace.passed_for_arrays:  # The code may do this only because it was told so.
            return NeedsValues(f"{file}:{line} reads values, after asking isinstance for an array")
    return MXNetError(
        f"{file}:{line} reads the values of {what} while its block is being hybridized, when only "
        "shapes are known. Choose by value with F.where or F.contrib.cond, or do it outside. "
        "MXNET_ENGINE_TYPE=Naive runs every block imperatively, for debugging."
    )
