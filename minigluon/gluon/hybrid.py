"""Blocks that can be traced and compiled."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetError, Shape
from minigluon.context import Context, current_context
from minigluon.core import dialects
from minigluon.core.internals import is_numpy
from minigluon.core.modes import modes
from minigluon.core.stand_ins import Deferred
from minigluon.core.tracing.active import (
    in_untyped_trace,
    invalidate,
    open_trace,
    setting_up,
    watch,
)
from minigluon.core.tracing.compiled import NOT_COMPILED
from minigluon.core.tracing.nesting import holds_sparse
from minigluon.core.tracing.state.rebuilding import first_array_in
from minigluon.core.tracing.trace import OpenBlock
from minigluon.gluon.block import Block
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse
from minigluon.support.config import settings
from minigluon.symbol.compiled import TraceCache
from minigluon.symbol.symbol import composing
from minigluon.symbol.untyped import holds_untyped

# MXNet's hints about memory and scheduling. Planning makes those choices by itself here.
_HINTS = {
    "clear",
    "static_alloc",
    "static_shape",
    "inline_limit",
    "forward_bulk_size",
    "backward_bulk_size",
    "backend_opts",
    "partition_if_dynamic",
}


class HybridBlock(Block):
    """A block that, after `hybridize()`, runs as fused kernels, forward and backward.

    Define `hybrid_forward(self, F, x, ..., weight, ...)`, which gets the block's own parameters
    by their attribute names, or else `forward(self, x, ...)`, which asks them for `.data()`.

    The Python code runs once for each kind of call: each nesting of the arguments, each value of
    those that are not arrays, and each mode. Sizes and numbers that change become free: one more
    trace serves all their values, unless the code needs those, as `range(x.shape[0])` does.
    It runs again when an attribute or a variable that it read has changed, and what it assigns to
    those is assigned in every call. A call with a sparse argument is not compiled, so that the
    array stays sparse. Nor is a block that makes a shape from values, as a boolean mask does, that
    draws from Python's generator, or whose children have hooks; it warns once.

    Called on `sym.var("data")`, the block returns its graph, with variables for the parameters.

    >>> class Scale(HybridBlock):
    ...     def hybrid_forward(self, F, x):
    ...         return F.relu(x) / x.shape[0]
    >>> block = Scale()
    >>> block.hybridize()
    >>> block(nd.array([-2, 6])).asnumpy().tolist()
    [0.0, 3.0]
    """

    _hands_arrays_on = False  # True of a container, whose children may be users' code.

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._active = False
        self._traces = TraceCache()

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Turn compiling on or off, and forget earlier traces.

        `static_alloc` and MXNet's other performance hints are accepted, and not needed.
        """
        if kwargs.get("backend") not in (None, "MKLDNN"):  # Others change what is computed.
            refuse(self, "backend", "None or 'MKLDNN', which only fuses", kwargs["backend"])
        if unknown := sorted(kwargs.keys() - _HINTS - {"backend"}):
            raise MXNetError(
                f"hybridize: has no option {unknown[0]!r}; it takes {', '.join(sorted(_HINTS))}"
            )
        self._active = bool(active)
        self._clear_cached_op()
        super().hybridize(active, **kwargs)

    def _clear_cached_op(self) -> None:
        """Forget earlier traces, a parent's too. Subclasses call this after changing a setting."""
        self._traces = copy.copy(self._traces)  # A copy is empty, and keeps any operator hook.
        invalidate(self)

    def register_op_hook(self, callback: Callable[..., object], monitor_all: bool = False) -> None:
        from minigluon.gluon.op_hooks import WatchedTraces

        if not callable(callback):
            refuse(self, "callback", "a function", callback)
        self._traces = WatchedTraces(callback, monitor_all)
        super().register_op_hook(callback, monitor_all)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the output with the operators of `F`: `nd`, or `sym` while tracing."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward or forward")

    def infer_shape(self, *args: Any) -> None:
        """Work out deferred parameter shapes for these inputs, without computing anything.

        Operators such as `FullyConnected` tell their weights' shapes. For other parameters,
        override this and set `self.weight.shape`; it runs before the first forward pass.
        """
        if modes.trace is None:
            self._trace_for_types(args)

    def infer_type(self, *args: Any) -> None:
        """Raise unless the parameters' dtypes suit these inputs. To change those, call `cast`."""
        self._trace_for_types(args)

    def export(self, path: Path, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write `<path>-symbol.json` and `<path>-<epoch>.params`, for `SymbolBlock.imports`.

        MXNet reads them too. The block must be hybridized, and have been called since. The graph
        is that of the last call, in prediction mode. Its inputs are named "data" or, if there are
        several, "data0", "data1"... Their sizes are free, unless the code needs their values.

        `remove_amp_cast` leaves out the casts of `amp.init`, unless a parameter has 16 bits.
        """
        from minigluon.gluon.export import export

        export(self, path, epoch, remove_amp_cast)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run `hybrid_forward`, compiled if the block is hybridized."""
        if self._active and modes.trace is None:
            result = self._run_compiled(args, kwargs)
            if result is not NOT_COMPILED:
                return result
        own = {}
        if self._reg_params:
            watch(self)  # A parent may have called this method, and not the block.
            ctx = modes.trace.ctx if modes.trace is not None else _context_of(args, kwargs)
            self._finish_own_parameters(args)
            own = {name: _argument(parameter, ctx) for name, parameter in self._reg_params.items()}
        F = nd if modes.trace is None else sym
        if dialects.switches.array or (args and getattr(type(args[0]), "_numpy", False)):
            return self._forward_numpy((F, *args), kwargs | own)
        return self.hybrid_forward(F, *args, **kwargs, **own)

    def _forward_numpy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Users' code gets the arrays of `mx.np` as they are. Ours is written for classic ones."""
        if not self.hybrid_forward.__module__.startswith("minigluon."):
            return self.hybrid_forward(*args, **kwargs)
        if self._hands_arrays_on:
            result = self.hybrid_forward(*args, **kwargs)
        else:
            result = self.hybrid_forward(*dialects.to_classic(args), **dialects.to_classic(kwargs))
        return dialects.to_numpy(result) if dialects.holds_numpy(args) else result

    def _run_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if modes.trace is not None:
            trace = open_trace()
            self._open_in_trace()
            try:
                self._finish_own_parameters(args)
                return self.forward(*args, **kwargs)
            finally:
                trace.blocks.pop()
        if not (args and isinstance(args[0], nd.NDArray)) and holds_untyped((args, kwargs)):
            return composing(self._run_forward)(args, kwargs)
        # With both methods, `forward` is imperative code around a compiled `hybrid_forward`.
        if type(self).hybrid_forward is HybridBlock.hybrid_forward:
            if self._active and (result := self._run_compiled(args, kwargs)) is not NOT_COMPILED:
                return result
            self._finish_own_parameters(args)
        return self.forward(*args, **kwargs)

    def _open_in_trace(self) -> None:
        """Tell the active trace that the calls from here on are this block's."""
        blocks = open_trace().blocks
        place = self._place_in(blocks[-1].place if blocks else None)
        takes_f = type(self).hybrid_forward is not HybridBlock.hybrid_forward
        blocks.append(OpenBlock(place, self.prefix, takes_f))

    def _run_compiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the results of a call, or `NOT_COMPILED` if it has to run imperatively."""
        if self._traces.owner is not self:
            self._own_traces()
        sparse = holds_sparse(args) or (kwargs and holds_sparse(kwargs.values()))
        if not settings.naive and not sparse:
            return self._traces.attempt(self._name, self._traced, args, kwargs)
        self._traces.note(args, kwargs)
        return NOT_COMPILED

    def _own_traces(self) -> TraceCache:
        """Return this block's traces. A shallow copy starts out with those of its original."""
        if self._traces.owner is not self:
            if self._traces.owner is not None:
                self._traces = copy.copy(self._traces)
            self._traces.owner = self
        return self._traces

    def _traced(self, *args: Any, **kwargs: Any) -> Any:
        """The function that is traced when this block is the outermost."""
        self._join_trace()
        if type(self).hybrid_forward is HybridBlock.hybrid_forward:
            return self._run_forward(args, kwargs)
        self._open_in_trace()
        return HybridBlock.forward(self, *args, **kwargs)

    def _trace_for_types(self, args: tuple[Any, ...]) -> None:
        """Trace a call, hybridized or not, without running it."""
        scratch = TraceCache()
        scratch.note(args, {})
        scratch.trace_latest(self._traced)

    def _finish_own_parameters(self, args: tuple[Any, ...]) -> None:
        """Let the user's `infer_shape`, if there is one, settle the deferred parameters."""
        if type(self).infer_shape is HybridBlock.infer_shape or in_untyped_trace():
            return
        if waiting := [p for p in self._reg_params.values() if p._deferred_init]:
            with setting_up():
                self.infer_shape(*args)
            for parameter in waiting:
                parameter._finish_deferred_init()


def _context_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Context:
    if args and isinstance(args[0], nd.NDArray):
        return args[0].ctx
    array = first_array_in((args, kwargs))
    return current_context() if array is None else array.ctx


def _argument(parameter: Parameter, ctx: Context) -> Any:
    """Return what `hybrid_forward` gets for one of the block's parameters."""
    if parameter._deferred_init and not in_untyped_trace():
        if not parameter._is_shaped():
            create = functools.partial(_with_shape, parameter, ctx)
            return Deferred(parameter.name, parameter._shape, create)
        parameter._finish_deferred_init()
    array = parameter.data(ctx)
    if modes.trace is None:
        return array
    symbol = modes.trace.symbol_for(array, parameter.name)
    return symbol.as_np_ndarray() if is_numpy(array) else symbol


def _with_shape(parameter: Parameter, ctx: Context, shape: Shape) -> Any:
    if 0 in shape:
        raise MXNetError(
            f"parameter {parameter.name} cannot take its shape, {shape}, from empty data"
        )
    parameter.shape = shape
    return _argument(parameter, ctx)
