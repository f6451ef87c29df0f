"""Parameters: a block's named arrays, with one copy and one gradient on each context."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from minigluon import autograd, initializer
from minigluon import ndarray as nd
from minigluon.base import GRAD_REQS, DType, MXNetError, MXNetValueError, as_dtype
from minigluon.context import Context, cpu, current_context, resolve
from minigluon.core import dialects
from minigluon.core.modes import modes
from minigluon.core.tracing.active import (
    invalidate,
    note_read,
    observer,
    open_trace,
    refuse_to_trace,
    setting_up,
    traced_tape,
    untraced,
    watch,
)
from minigluon.gluon.declaration import Declaration
from minigluon.gluon.errors import DeferredInitializationError, MismatchError
from minigluon.ndarray import NDArray
from minigluon.support import forking
from minigluon.support.arguments import choice, refuse
from minigluon.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter"]

Contexts = Context | Sequence[Context]

# Threads may give one network its first input together. One lock for all keeps parameters
# picklable; it is re-entrant because an initializer may read another parameter.
_FINISHING = forking.module_lock()


class _Pending(NamedTuple):
    """An `initialize` call that waits for the shape."""

    init: initializer.Initializer
    default_init: initializer.Initializer
    contexts: list[Context]


class Parameter(Declaration):
    """An array that a block owns and a `Trainer` updates.

    A 0 (or -1) in `shape` is a size not known yet. With `allow_deferred_init`, `initialize`
    then waits until the first input, `set_data` or a loaded file tells the size.

    `grad_req` says what `backward` does with the gradient: "write" replaces it, "add"
    accumulates until `zero_grad`, and "null" computes none, which freezes the parameter.
    `lr_mult` and `wd_mult` scale the optimizer's learning rate and weight decay. `init` is
    the parameter's own initializer. `grad_stype` is the storage type of the gradient. The values
    are always held dense; with `stype="row_sparse"`, `row_sparse_data` reads some rows of them.

    >>> weight = Parameter("weight", shape=(2, 0), init="ones", allow_deferred_init=True)
    >>> weight.initialize()
    >>> weight.shape = (2, 3)
    >>> weight.data().asnumpy().tolist()
    [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """

    _on_fill: Any = None  # Called with an initializer's result. In a job it writes rank 0's there.
    _is_copy = False  # Whether it may have another's name, as when it was copied or unpickled.
    _is_new = False  # Whether it is in a new head of a published model, so that no file holds it.
    _holders = 0  # How many attributes of blocks it was assigned to, and not taken from.
    _zero_row: int | None = None  # An embedding's row for padding, which starts as zeros.
    # Traces do not guard these attributes, but are told of a change. See `tracing.state`.
    _bookkeeping = frozenset({
        "_data", "_deferred_init", "_dtype", "_grad_req", "_holders", "_scalar", "_shape", "_var",
        "name",
    })  # fmt: skip

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        super().__init__(
            name, shape, dtype, lr_mult, wd_mult, init, differentiable, stype, grad_stype
        )
        self._allow_deferred_init = allow_deferred_init
        self._data: dict[Context, NDArray] | None = None  # Programs ask whether it is None.
        self._deferred_init: _Pending | None = None
        self._grad_req = "null"
        self.grad_req = grad_req

    @property
    def dtype(self) -> DType:
        """The type of the elements. Setting it is the same as `cast`."""
        note_read(self, "_dtype")
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        """One of "write", "add" and "null". A change keeps the values and clears the gradient."""
        note_read(self, "_grad_req")
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        choice(self._title, "grad_req", request, GRAD_REQS)
        if self._differentiable and request != self._grad_req:
            if self._data:
                refuse_to_trace(f"it sets the grad_req of {self.name}")
            with _off_the_record():
                for array in self._copies():
                    array.attach_grad(request, self._grad_stype)
            self._grad_req = request

    def _copies(self) -> list[NDArray]:
        """Return the array on each context, or none if there are no values yet."""
        return list(self._data.values()) if self._data else []

    # Getting values

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts | None = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        """Give the parameter equal values on every context in `ctx`, now or once it has a shape.

        The initializer is the first that is given of `init`, the parameter's own and
        `default_init`; failing those, `Uniform()`. A second call only warns, unless
        `force_reinit` is set.
        """
        if self._data and not force_reinit:
            warnings.warn(
                f"{self._title} is already initialized and stays as it is. "
                "Pass force_reinit=True to initialize it again.",
                stacklevel=2,
            )
            return
        contexts = as_contexts(self._title, current_context() if ctx is None else ctx)
        default_init = initializer.create("uniform" if default_init is None else default_init)
        init = self.init if init is None else init
        init = default_init if init is None else initializer.create(init)
        pending = _Pending(init, default_init, contexts)
        if modes.trace is not None:
            open_trace().stale = True  # It serves this call alone, since a replay would skip this.
        if self._is_shaped():
            self._fill(pending)
        elif self._allow_deferred_init:
            self._deferred_init = pending
        else:
            raise MXNetValueError(
                f"{self._title} cannot be initialized, because its shape {self._shape} is not "
                "fully known. Give every size, or pass allow_deferred_init=True."
            )

    def _finish_deferred_init(self) -> None:
        """Carry out the `initialize` call that waited for the shape, if there is one."""
        with _FINISHING:
            if self._deferred_init is None:
                return
            if not self._is_shaped():
                raise DeferredInitializationError(
                    f"{self._title} has no values yet, because its shape {self._shape} waits for "
                    "the first input. Call the network on a batch first, or give the layer its "
                    "input size (in_units or in_channels)."
                )
            self._fill(self._deferred_init)

    def _fill(self, pending: _Pending) -> None:
        with setting_up(), _off_the_record():
            zeros = nd.np.zeros if dialects.switches.array or self._scalar else nd.zeros
            array = zeros(self._shape, ctx=pending.contexts[0], dtype=self._dtype)
            description = initializer.InitDesc(self.name, {"__init__": pending.init})
            pending.default_init(description, array)
            if self._zero_row is not None:
                array[self._zero_row] = 0
            if self._on_fill:
                self._on_fill(self, array)
        self._place(array, pending.contexts)

    def _place(self, value: NDArray, contexts: Sequence[Context]) -> None:
        """Replace the arrays with a copy of `value` on each context."""
        with _off_the_record():
            self._adopt({context: value.copyto(context) for context in contexts})

    def _adopt(self, arrays: dict[Context, NDArray]) -> None:
        if dialects.switches.array or self._scalar:
            arrays = dialects.to_numpy(arrays)
        if self._grad_req != "null":
            for array in arrays.values():
                array.attach_grad(self._grad_req, self._grad_stype)
        self._data = arrays
        self._deferred_init = None  # Last, so that other threads always see one of the two.
        invalidate(self)

    def set_data(self, data: Any) -> None:
        """Copy `data` into the parameter on every context, converted to the parameter's dtype.

        A parameter that waits for its shape takes it from `data`, and is ready at once.
        Inside a hybridized block, the write is part of every call.
        """
        contexts = self.list_ctx()
        if not isinstance(data, NDArray | Symbol):
            array = nd.np.array if self._scalar else nd.array
            data = array(data, ctx=contexts[0], dtype=self._dtype)
        if 0 in data.shape or not self._admits(data.shape):
            raise MismatchError(
                f"{self._title} has shape {self._shape}, but set_data got {data.shape}"
            )
        if self._data and modes.trace is not None:
            with autograd.pause():
                for array in self.list_data():
                    array[...] = data
        elif isinstance(data, Symbol):
            raise MXNetError(
                f"{self._title} cannot take its first values from a Symbol. Set its shape, or "
                "call the network once before hybridize()."
            )
        else:
            with _off_the_record():
                self._store(data.astype(self._dtype, copy=False), contexts)

    def _store(self, value: NDArray, contexts: Sequence[Context]) -> None:
        """Take the values, shape and dtype of `value`: in place if the arrays can stay."""
        self.shape = value.shape
        value = value if value.stype == "default" else value.tostype("default")
        if self._data and set(contexts) == set(self._data) and value.dtype == self._dtype:
            with _off_the_record():
                for array in self._copies():
                    value.copyto(array)
        else:
            self._place(value, contexts)
            self._dtype = as_dtype(value.dtype)

    def _load_init(
        self,
        data: NDArray,
        ctx: Contexts | None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Take saved values, initialized or not. See `Block.load_parameters` for the options."""
        refuse_to_trace(f"it loads {self.name}")
        if fault := self._misfit(data, cast_dtype):
            raise MismatchError(f"{self._title} cannot be loaded: {fault}")
        if ctx is None:
            ctx = self.list_ctx() if self._data or self._deferred_init else current_context()
        contexts = as_contexts(self._title, ctx)
        if not data.ndim:
            self._scalar, self._shape, data = True, (), data.as_np_ndarray()
        with _off_the_record():
            if dtype_source == "current":
                data = data.astype(self._dtype, copy=False)
            self._store(data, contexts)

    # Moving and converting

    def reset_ctx(self, ctx: Contexts | None) -> None:
        """Move the parameter to the contexts `ctx`. The first copy gives the values."""
        contexts = as_contexts(self._title, current_context() if ctx is None else ctx)
        refuse_to_trace(f"it moves {self.name}")
        if self._deferred_init:
            self._deferred_init = self._deferred_init._replace(contexts=contexts)
        else:
            self._place(self.list_data()[0], contexts)

    def cast(self, dtype: Any) -> None:
        """Convert the values and the gradients to `dtype`."""
        dtype = as_dtype(dtype)
        if dtype != self._dtype:
            refuse_to_trace(f"it casts {self.name}")
        if dtype != self._dtype and self._data:
            gradients = self._gradients()
            with _off_the_record():
                self._adopt({context: array.astype(dtype) for context, array in self._data.items()})
                self._restore(gradients)
        self._dtype = dtype

    def __getstate__(self) -> tuple[dict[str, Any], list[NDArray]]:
        return vars(self), self._gradients()

    def __setstate__(self, state: tuple[dict[str, Any], list[NDArray]]) -> None:
        attributes, gradients = state
        vars(self).update(attributes, _is_copy=True)
        # An array is pickled as its values alone.
        if self._data and any(array.grad is None for array in self._copies()):
            with _off_the_record():
                self._adopt(self._data)
                self._restore(gradients)

    def _gradients(self) -> list[NDArray]:
        if modes.trace is not None:
            watch(self)
        return [array.grad for array in self._copies() if array.grad is not None]

    def _restore(self, gradients: list[NDArray]) -> None:
        for old, new in zip(gradients, self._gradients()):
            old.astype(new.dtype, copy=False).copyto(new)

    # Reading

    def data(self, ctx: Context | None = None) -> NDArray:
        """Return the array on `ctx`: by default the only copy, or that on the current context."""
        if modes.trace is not None:
            if not modes.trace.typed:
                return self.var()  # type: ignore[return-value]
            self._join_trace()
        arrays = self._data or self._arrays()
        if ctx is None:
            if len(arrays) == 1:
                (only,) = arrays.values()
                return only
            ctx = current_context()
        try:
            return arrays[ctx]
        except (KeyError, TypeError):
            for place, array in arrays.items():
                if isinstance(ctx, Context) and place._computing is ctx._computing:
                    return array
            raise MXNetError(
                f"{self._title} is on {list(arrays)}, but was asked for on {ctx!r}. Move the "
                "input with as_in_context, or the parameter with reset_ctx."
            ) from None

    def _join_trace(self) -> None:
        """Make the active trace depend on this parameter's arrays."""
        arrays = self._arrays()
        watch(self)
        if (active := observer()) is not None:
            active.note_parameter_arrays(arrays.values())

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """Return the rows `row_id`, on its context, as a row-sparse copy that passes gradients."""
        if not isinstance(row_id, NDArray):
            refuse(self._title, "row_id", "an NDArray", row_id)
        return self._rows_of(self.data(row_id.context), row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        """Do as `row_sparse_data` on each context, in the order of `list_ctx`."""
        return [self.row_sparse_data(row_id.as_in_context(ctx)) for ctx in self.list_ctx()]

    def _rows_of(self, array: NDArray, row_id: NDArray) -> NDArray:
        if self._stype != "row_sparse":
            raise MXNetError(f"{self._title} has the stype {self._stype!r}. Read it with data().")
        from minigluon.ndarray.sparse import rows

        return rows.selected(array, row_id)

    def list_data(self) -> list[NDArray]:
        """Return the array on each context, in the order of `list_ctx`."""
        if modes.trace is not None:
            self._join_trace()
        return list(self._arrays().values())

    def grad(self, ctx: Context | None = None) -> NDArray:
        """Return the gradient that belongs to `data(ctx)`."""
        return self._gradient_of(Parameter.data(self, ctx))  # A subclass may give a noisy copy.

    def list_grad(self) -> list[NDArray]:
        """Return the gradient on each context, in the order of `list_ctx`."""
        return [self._gradient_of(array) for array in self.list_data()]

    def list_ctx(self) -> list[Context]:
        """Return the contexts that the parameter is on, or will be on once it has a shape."""
        pending = self._deferred_init
        return list(pending.contexts if pending else self._arrays())

    def zero_grad(self) -> None:
        """Set the gradients to zero, if there are any."""
        with _off_the_record() if traced_tape() is None else autograd.pause():
            for gradient in self._gradients():
                gradient[...] = 0

    def _reduce(self) -> NDArray:
        """Return the values to save, on the CPU: the mean of the copies.

        Copies drift apart where each context updates its own, as BatchNorm's statistics do.
        """
        refuse_to_trace(f"it saves {self.name}")
        with _off_the_record():
            first, *others = (array.copyto(cpu()) for array in self.list_data())
            if all(np.array_equal(first.asnumpy(), other.asnumpy()) for other in others):
                return first
            copies = [array.asnumpy().astype(np.float64) for array in (first, *others)]
            return nd.array(np.mean(copies, axis=0), ctx=cpu(), dtype=self._dtype)

    def _arrays(self) -> dict[Context, NDArray]:
        if not self._data:
            self._finish_deferred_init()
        if not self._data:
            raise MXNetValueError(
                f"{self._title} has not been initialized. Call initialize() or load_parameters() "
                "on the outermost block. They reach only blocks that are attributes or registered "
                "children, not those kept in a plain list or dict."
            )
        return self._data

    def _gradient_of(self, array: NDArray) -> NDArray:
        if array.grad is None:
            raise MXNetError(f"{self._title} has no gradient, because its grad_req is 'null'")
        return array.grad


class Constant(Parameter):
    """A parameter that holds `value` and has no gradient. It is saved, moved and cast as usual.

    As with `nd.array`, the dtype is float32 unless `value` is an NDArray.
    """

    def __init__(self, name: str, value: Any) -> None:
        with _off_the_record():
            self.value = (nd.np.array if dialects.switches.array else nd.array)(value)
        super().__init__(
            name,
            grad_req="null",
            shape=self.value.shape,
            dtype=self.value.dtype,
            differentiable=False,
        )

    @property
    def grad_req(self) -> str:
        """Always "null". Another value is ignored with a warning."""
        return "null"

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request != "null":
            warnings.warn(f"{self._title} cannot have grad_req={request!r}", stacklevel=2)

    def _fill(self, pending: _Pending) -> None:
        with _off_the_record():
            self._place(self.value.astype(self._dtype), pending.contexts)


def as_contexts(owner: str, ctx: Any) -> list[Context]:
    """Return one context, or a sequence of them, as a list without repeats."""
    contexts = list(ctx) if isinstance(ctx, Sequence) else [ctx]
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        refuse(owner, "ctx", "a Context such as cpu(0), or a list of them", ctx)
    return list(dict.fromkeys(map(resolve, contexts)))


@contextmanager
def _off_the_record() -> Iterator[None]:
    """Keep a parameter's upkeep out of the trace and the tape that may be open."""
    with untraced(), autograd.pause():
        yield
