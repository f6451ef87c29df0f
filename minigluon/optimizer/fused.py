"""Running a rule on many weights as one program, which updates them and their states in place.

Every number that may change between steps is an input of that program, in one small array. So a
program depends only on the rule, the names of its settings and the types of the arrays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import FLOATS, DType, MXNetError, Shape, computing_dtype, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Type, Value
from minigluon.compiler.runtime import collector
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import before_write_to
from minigluon.ops.update_rules import Rule
from minigluon.optimizer import finite
from minigluon.optimizer.optimizer import Index, Layout, Optimizer
from minigluon.support import config

# What a step on all weights at once goes around.
_HOOKS = ("update", "update_multi_precision", "_get_lr", "_get_wd", "_update_count")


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
        counts = list(map(self._index_update_count.__getitem__, indices))
        own = {}
        if counts.count(count) == len(counts):  # Usually all weights are of one age.
            for name, factor in factors.items():
                own[name] = [factor] * len(counts)
        else:
            by_count = {each: self._factors(each) for each in set(counts)}
            for name in factors:
                own[name] = [by_count[each][name] for each in counts]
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
        self.switches = optimizer.multi_precision, optimizer._state_count()
        slots, written, self.by_weight = [], [], []
        for weight, grad, state in zip(weights, grads, states):
            has_master = masters and optimizer._needs_master(weight)
            parts = self._parts(weight, state, has_master)
            slots.append(_Slot(type_of(weight), tuple(type_of(part) for part in parts), has_master))
            written += [weight, *parts]
            self.by_weight.append(finite.Operands([grad], [weight], parts))
        self.slots = tuple(slots)
        self.dtype_of_numbers = _dtype_of_numbers(self.slots)
        self.owners = {storage.owner(buffer_of(array)) for array in written}
        self.arrays = [buffer_of(array) for array in (*written, *grads)]
        self.made_for: tuple[str, ...] = ()  # The variant of the engine, and the settings' names.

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
        operands, mine = [*weights, *grads, *states], self.optimizer
        return (
            optimizer is mine
            and len(operands) == len(self.operands)
            and all(map(operator.is_, operands, self.operands))
            and self.switches == (mine.multi_precision, mine._state_count())
        )

    def run(self, indices: Sequence[Index]) -> None:
        """Count and make one update of the weights, which the optimizer knows as `indices`."""
        optimizer = self.optimizer
        optimizer._update_count(indices)
        self.apply(indices, optimizer._get_lrs(indices), optimizer._get_wds(indices))

    def apply(self, indices: Sequence[Index], rates: list[float], decays: list[float]) -> None:
        """Make one update, with a learning rate and a weight decay for each weight."""
        optimizer = self.optimizer
        own = optimizer._per_weight(rates, indices) | {"wd": decays}
        settings = self.settings()
        if (config.settings.variant, *settings) != self.made_for:
            self._prepare(tuple(own), tuple(settings))
        numbers: list[float] = []
        for each in own.values():
            numbers += each
        numbers += settings.values()
        self.numbers[:] = numbers
        before_write_to(self.owners)
        if config.settings.finite:
            with finite.checking(optimizer, indices, self.by_weight):
                self.executable(self.inputs, ())
        else:
            self.executable(self.inputs, ())

    def apply_with(self, own: tuple[str, ...], names: tuple[str, ...], numbers: Buffer) -> None:
        """Make one update with `numbers` that lie on the device, in the order of `_program`."""
        if (config.settings.variant, *names) != self.made_for:
            self._prepare(own, names)
        before_write_to(self.owners)
        self.executable([*self.arrays, numbers], ())

    def settings(self) -> dict[str, float]:
        """Return the numbers that all the weights share."""
        optimizer = self.optimizer
        settings = optimizer._settings()
        settings["rescale_grad"] = optimizer.rescale_grad
        if optimizer.clip_gradient is not None and optimizer.clip_gradient > 0:
            settings["clip_gradient"] = optimizer.clip_gradient
        return settings

    def _prepare(self, own: tuple[str, ...], names: tuple[str, ...]) -> None:
        who = type(self.optimizer).__name__
        program = _program(who, self.optimizer._rule, own, names, self.slots, self.ctx)
        self.numbers = np.empty(*program.graph.inputs[-1].type)
        self.inputs = [*self.arrays, self.numbers]
        self.executable = program.executable_for(self.inputs)
        self.made_for = (config.settings.variant, *names)


@functools.lru_cache(maxsize=1024)
@collector.paused()
def _program(
    who: str,
    rule: Rule,
    own: tuple[str, ...],
    names: tuple[str, ...],
    slots: tuple[_Slot, ...],
    ctx: Context,
) -> Program:
    """Return the program on: each weight with its state, the gradients, and the numbers.

    The numbers are one for each weight under each name in `own`, then the settings called `names`.
    If one of those is "admitted", nothing changes where it is 0.
    """
    count = len(slots)
    numbers = ir.placeholder((len(own) * count + len(names),), _dtype_of_numbers(slots))
    grads = [ir.placeholder(*slot.weight) for slot in slots]
    written: list[Value] = []
    results: list[Value] = []
    for position, (slot, grad) in enumerate(zip(slots, grads)):
        places = {name: len(own) * count + offset for offset, name in enumerate(names)}
        places |= {name: row * count + position for row, name in enumerate(own)}
        dtype = computing_dtype(slot.weight.dtype)
        old = [ir.placeholder(*kind) for kind in (slot.weight, *slot.state)]
        with ir.originating(ir.Origin(who, call=position)):
            given = {name: ir.cast(_entry(numbers, at), dtype) for name, at in places.items()}
            weight, *state = (ir.cast(value, dtype) for value in old)
            if slot.has_master:
                # Where the weight was set from outside, the copy is out of date.
                master = state.pop(0)
                agrees = ir.apply("eq", ir.cast(master, slot.weight.dtype), old[0])
                weight = ir.where(agrees, master, weight)
            weight, *state = rule(given, weight, ir.widen(grad) * given["rescale_grad"], *state)
            state = [_flushed(value) for value in state]
            new = [weight, weight, *state] if slot.has_master else [weight, *state]
            for value, target in zip(new, old, strict=True):
                value = ir.cast(value, target.dtype)
                if "admitted" in given:
                    value = ir.where(given["admitted"] > 0, value, target)
                results.append(value)
        written += old
    graph = ir.Graph((*written, *grads, numbers), tuple(results))
    return Program(graph, ctx, updates=range(len(written)))


def _dtype_of_numbers(slots: Sequence[_Slot]) -> DType:
    return float64 if any(slot.weight.dtype == float64 for slot in slots) else float32


def _flushed(state: Value) -> Value:
    """Return zero for a denormal, where a decaying mean would stick and slow every later step."""
    return ir.where(ir.apply("abs", state) < float(np.finfo(state.dtype).tiny), 0, state)


def _entry(vector: Value, position: int) -> Value:
    return ir.reshape(ir.slices(vector, [slice(position, position + 1)]), ())
