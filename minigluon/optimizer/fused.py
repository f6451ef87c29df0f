"""Running a rule on many weights as one program, which updates them and their states in place.

Every number that may change between steps is an input of that program, in one small array. So a
program depends only on the rule, the names of its settings and the types of the arrays.
It is a trace of one operator for each weight, which a hybridized step makes a part of its own.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.base import (
    FLOATS,
    DType,
    MXNetError,
    Shape,
    computing_dtype,
    float32,
    float64,
    int64,
)
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Origin, Type
from minigluon.compiler.runtime import collector
from minigluon.context import Context
from minigluon.core import streams
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import before_write_to
from minigluon.core.tracing.active import open_trace, refuse_to_trace, tracing
from minigluon.core.tracing.trace import Compiled, Trace
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops.update_rules import Rule
from minigluon.ops.updating import Update
from minigluon.optimizer import finite
from minigluon.optimizer.optimizer import Index, Layout, Optimizer
from minigluon.support import config

# What a step on all weights at once goes around.
_HOOKS = ("update", "update_multi_precision", "_get_lr", "_get_wd", "_update_count")
BY_HAND = "it calls an optimizer itself, and not through a Trainer"


class FusedOptimizer(Optimizer):
    """An optimizer whose subclass states its `_rule` on primitives.

    Unlike MXNet's, the state of a 16-bit weight is float32: squares of gradients would vanish.
    """

    # One of `update_rules`, as a static method. It is given "wd", "rescale_grad", the entries of
    # `_settings` and `_per_weight`, and "clip_gradient" if that is on.
    _rule: Rule
    lazy_update = False  # Whether a row-sparse gradient changes only its own rows.

    def _settings(self) -> dict[str, float]:
        """Return the numbers that `_rule` reads, in a new dict."""
        raise NotImplementedError

    def _state_count(self) -> int:
        """Return how many arrays a weight's state has."""
        raise NotImplementedError

    def _factors(self, count: int) -> dict[str, float]:
        """Return the numbers that follow from a weight's count of updates. "lr" scales its rate."""
        return {}

    def _per_weight(self, rates: list[float], indices: Sequence[Index]) -> dict[str, list[float]]:
        """Return the numbers that `_rule` reads of each weight, once its update is counted."""
        count = self._index_update_count[indices[0]]
        factors = self._factors(count)
        if not factors:
            return {"lr": rates}
        counts, own = self._index_update_count, {}
        for index in indices:
            if counts[index] != count:
                break
        else:  # Usually all weights are of one age.
            scale = factors.get("lr", 1.0)
            for name, factor in factors.items():
                own[name] = [factor] * len(indices)
            own["lr"] = [rate * scale for rate in rates]
            return own
        by_count = {each: self._factors(each) for each in {counts[index] for index in indices}}
        for name in factors:
            own[name] = [by_count[counts[index]][name] for index in indices]
        own["lr"] = list(map(operator.mul, rates, own["lr"])) if "lr" in own else rates
        return own

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return tuple(self._zeros(weight) for _ in range(self._state_count()))

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        given = index, weight, grad, state
        for each in zip(*given, strict=True) if isinstance(index, (list, tuple)) else [given]:
            super().update_multi_precision(*each)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update one weight or, given four lists, several."""
        refuse_to_trace(BY_HAND)
        if isinstance(index, (list, tuple)):
            for each in zip(index, weight, grad, state, strict=True):
                self.update(*each)
            return None
        check_pair(self, weight, grad)
        if not weight.stype == grad.stype == "default":
            return self._update_sparse(index, weight, grad, state, masters=False)
        step = FusedStep(self, [weight], [grad], [state], masters=False)
        self._update_count(index)
        step.apply([index], [self._get_lr(index)], [self._get_wd(index)])

    def _update_sparse(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any, masters: bool
    ) -> None:
        """Update through dense stand-ins: with `lazy_update`, for the gradient's rows alone."""
        from minigluon.ndarray.sparse import rows

        has_master = masters and self._needs_master(weight)
        master, state = self._split_master(state) if has_master else (None, state)
        given = [master, *(state if isinstance(state, (list, tuple)) else [state])]

        def step(grad: NDArray, weight: NDArray, *parts: NDArray) -> None:
            whole = self._with_master(parts[0], parts[1:]) if has_master else parts
            fused = FusedStep(self, [weight], [grad], [whole], has_master)
            fused.apply([index], [self._get_lr(index)], [self._get_wd(index)])

        self._update_count(index)
        arrays = [weight, *(part for part in given if part is not None)]
        rows.update(step, grad, arrays, self._is_lazy(index, weight))

    def _is_lazy(self, index: Index, weight: NDArray) -> bool:
        return self.lazy_update

    def _zeros(self, weight: NDArray) -> NDArray:
        zeros = nd.zeros if weight.ndim else nd.np.zeros
        return zeros(
            self._state_shape(weight),
            ctx=weight.context,
            dtype=computing_dtype(type_of(weight).dtype),
        )

    def _state_shape(self, weight: NDArray) -> Shape:
        return weight.shape

    def _state_layout(self, weight: NDArray) -> Layout:
        return {**super()._state_layout(weight), "arrays": self._state_count()}

    def _is_unaltered(self) -> bool:
        """Tell whether a `FusedStep` may stand in for the calls on each weight."""
        hooks = ((getattr(self, name), getattr(FusedOptimizer, name)) for name in _HOOKS)
        return all(getattr(mine, "__func__", None) is built_in for mine, built_in in hooks)


def check_pair(optimizer: Optimizer, weight: Any, grad: Any) -> None:
    """Refuse a weight and a gradient that do not belong together."""
    who = type(optimizer).__name__
    if not (isinstance(weight, NDArray) and isinstance(grad, NDArray)):
        raise MXNetError(
            f"{who}: weight and grad must be NDArrays, got {type(weight).__name__} and "
            f"{type(grad).__name__}"
        )
    if type_of(weight) != type_of(grad) or weight.ctx is not grad.ctx:
        raise MXNetError(
            f"{who}: grad must be like its weight, {type_of(weight)} on {weight.ctx}, "
            f"got {type_of(grad)} on {grad.ctx}"
        )


class _Slot(NamedTuple):
    """The types that a program needs of one weight. Its gradient has the weight's type."""

    weight: Type
    state: tuple[Type, ...]
    has_master: bool  # Whether the first of `state` is the weight's float32 copy.


class Names(NamedTuple):
    """The order of an update's numbers: one for each weight under each `own` name, then others."""

    own: tuple[str, ...]
    shared: tuple[str, ...]

    def count_for(self, weights: int) -> int:
        return len(self.own) * weights + len(self.shared)

    def places(self, weight: int, weights: int) -> dict[str, int]:
        """Return where the numbers of one of several weights lie."""
        places = {name: at for at, name in enumerate(self.shared, len(self.own) * weights)}
        return places | {name: row * weights + weight for row, name in enumerate(self.own)}


class _Form(NamedTuple):
    """All that the graph of an update depends on."""

    who: str
    rule: Rule
    names: Names
    slots: tuple[_Slot, ...]


class FusedStep:
    """The update of some weights on one context, ready to be repeated.

    With `masters`, the states are those of `create_state_multi_precision`.
    """

    def __init__(
        self,
        optimizer: FusedOptimizer,
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
        masters: bool = True,
    ) -> None:
        self.optimizer, self.ctx = optimizer, weights[0].ctx
        self.operands = [*weights, *grads, *states]
        self.switches = self.current_switches()
        slots, written, self.by_weight = [], [], []
        for weight, grad, state in zip(weights, grads, states):
            has_master = masters and optimizer._needs_master(weight)
            parts = self._parts(weight, state, has_master)
            slots.append(_Slot(type_of(weight), tuple(type_of(part) for part in parts), has_master))
            written += [weight, *parts]
            self.by_weight.append(finite.Operands([grad], [weight], parts))
        self.slots = tuple(slots)
        self.dtype_of_numbers = _dtype_of_numbers(self.slots)
        self._written = written
        self.owners = {storage.owner(buffer_of(array)) for array in written}
        self.arrays = [buffer_of(array) for array in (*written, *grads)]
        self._made_for: tuple[str, Names] | None = None  # With the variant of the engine.

    def current_switches(self) -> tuple[bool, int]:
        """Return the optimizer's settings that decide what a state consists of."""
        return self.optimizer.multi_precision, self.optimizer._state_count()

    def _parts(self, weight: NDArray, state: Any, has_master: bool) -> list[NDArray]:
        optimizer, parts = self.optimizer, []
        who = type(optimizer).__name__
        if type_of(weight).dtype not in FLOATS:
            raise MXNetError(
                f"{who}: a weight must be floating, got {type_of(weight)}. Cast it, or set its "
                "grad_req to 'null'."
            )
        if has_master:
            master, state = optimizer._split_master(state)
            parts.append(master)
        given = state if isinstance(state, (list, tuple)) else [state]
        parts += [part for part in given if part is not None]
        shapes = [weight.shape] * has_master + [optimizer._state_shape(weight)] * len(parts)
        fitting = all(
            isinstance(part, NDArray)
            and (part.shape, part.ctx) == (shape, weight.ctx)
            and type_of(part).dtype in FLOATS
            for part, shape in zip(parts, shapes)
        )
        if not fitting or len(parts) != has_master + optimizer._state_count():
            raise MXNetError(
                f"{who}: the state of a {type_of(weight)} weight must be what create_state makes, "
                f"{optimizer._state_count()} arrays of its shape, got {state!r:.100}"
            )
        if not all(buffer_of(array).flags.writeable for array in (weight, *parts)):
            raise MXNetError(
                f"{who}: a {type_of(weight)} weight or its state is read-only. Copy it."
            )
        return parts

    def serves(
        self,
        optimizer: Optimizer,
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Iterable[Any],
    ) -> bool:
        """Tell whether this step was made for these very objects."""
        operands = [*weights, *grads, *states]
        return (
            optimizer is self.optimizer
            and len(operands) == len(self.operands)
            and all(map(operator.is_, operands, self.operands))
            and self.switches == self.current_switches()
        )

    def run(self, indices: Sequence[Index]) -> None:
        """Count and make one update of the weights, which the optimizer knows as `indices`."""
        optimizer = self.optimizer
        optimizer._update_count(indices)
        self.apply(indices, optimizer._get_lrs(indices), optimizer._get_wds(indices))

    def apply(self, indices: Sequence[Index], rates: list[float], decays: list[float]) -> None:
        """Make one update, with a learning rate and a weight decay for each weight."""
        own, settings = self.optimizer._per_weight(rates, indices), self.settings()
        own["wd"] = decays
        names, numbers = (tuple(own), tuple(settings)), self._vector(own, settings)
        if config.settings.finite:
            with finite.checking(self.optimizer, indices, self.by_weight):
                self.apply_with(names, numbers)
        else:
            self.apply_with(names, numbers)

    def apply_with(self, names: tuple[tuple[str, ...], tuple[str, ...]], numbers: Buffer) -> None:
        """Make one update with `numbers`, which may lie on the device. See `Names`."""
        if (config.settings.variant, names) != self._made_for:
            self._prepare(Names(*names), numbers)
        before_write_to(self.owners)
        if self._draws:
            self._executable([*self._inputs, numbers, streams.reserve(self._draws, self.ctx)], ())
        else:
            self._executable([*self._inputs, numbers], ())

    def numbers(self, indices: Sequence[Index], rescale_grad: float) -> Buffer:
        """Return the numbers of an update that has been counted."""
        optimizer, settings = self.optimizer, self.settings()
        own = optimizer._per_weight(optimizer._get_lrs(indices), indices)
        own["wd"], settings["rescale_grad"] = optimizer._get_wds(indices), rescale_grad
        return self._vector(own, settings)

    def _vector(self, own: dict[str, list[float]], settings: dict[str, float]) -> Buffer:
        numbers: list[float] = []
        for each in own.values():
            numbers += each
        numbers += settings.values()
        return np.fromiter(numbers, self.dtype_of_numbers, len(numbers))

    def names(self, indices: Sequence[Index]) -> Names:
        """Return the order of the next update's numbers."""
        before = self.optimizer._count_for_now(indices)
        own = self.optimizer._per_weight([0.0] * len(indices), indices)
        self.optimizer._take_count_back(indices, before)
        return Names((*own, "wd"), tuple(self.settings()))

    def trace(self, names: Names, numbers: Array, grads: Sequence[Array]) -> None:
        """Add the update to the open trace, with the symbols of its numbers and its gradients."""
        _trace_update(self._form(names), self._written, grads, numbers)

    def _form(self, names: Names) -> _Form:
        return _Form(type(self.optimizer).__name__, self.optimizer._rule, names, self.slots)

    def settings(self) -> dict[str, float]:
        """Return the numbers that all the weights share."""
        optimizer = self.optimizer
        settings = optimizer._settings()
        settings["rescale_grad"] = optimizer.rescale_grad
        if optimizer.clip_gradient is not None and optimizer.clip_gradient > 0:
            settings["clip_gradient"] = optimizer.clip_gradient
        return settings

    def _prepare(self, names: Names, numbers: Buffer) -> None:
        program, positions = _compiled(self._form(names), self.ctx)[:2]
        self._inputs, self._draws = [self.arrays[at] for at in positions[:-1]], program.draws
        key = [np.zeros(2, int64)] if program.draws else []
        self._executable = program.executable_for([*self._inputs, numbers, *key])
        self._made_for = config.settings.variant, names


def _trace_update(
    form: _Form, written: Sequence[Array], grads: Sequence[Array], numbers: Array
) -> None:
    """Trace the update of each weight. `written` has each of them, followed by its state."""
    remaining = iter(written)
    for position, (slot, grad) in enumerate(zip(form.slots, grads)):
        arrays = list(itertools.islice(remaining, 1 + len(slot.state)))
        places = form.names.places(position, len(grads))
        how = Update(Origin(form.who, call=position), form.rule, places, slot.has_master)
        for array, new in zip(arrays, invoke("np._update", numbers, grad, *arrays, how=how)):
            open_trace().write(array, new, recording=False)


@functools.lru_cache(maxsize=1024)
@collector.paused()
def _compiled(form: _Form, ctx: Context) -> Compiled:
    """Return an update alone, on each weight with its state, then the grads, then the numbers."""
    written = [kind for slot in form.slots for kind in (slot.weight, *slot.state)]
    numbers = Type((form.names.count_for(len(form.slots)),), _dtype_of_numbers(form.slots))
    types = [*written, *(slot.weight for slot in form.slots), numbers]
    with autograd.pause():
        trace = Trace(types, ctx, Tracer)
        trace.expansion.scope.finite = ""  # `finite.checking` can name the weight.
        symbols = trace.arguments
        with tracing(trace):
            _trace_update(form, symbols[: len(written)], symbols[len(written) : -1], symbols[-1])
    return trace.compile(types)


def _dtype_of_numbers(slots: Sequence[_Slot]) -> DType:
    return float64 if any(slot.weight.dtype == float64 for slot in slots) else float32
