"""`Optimizer`: the rates, counts and settings that every update rule shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from minigluon import ndarray as nd
from minigluon.base import HALVES, MXNetError, MXNetValueError, as_dtype
from minigluon.compiler.sizes import in_example, is_free
from minigluon.core.ndarray import NDArray
from minigluon.lr_scheduler import Annealing
from minigluon.support.arguments import number
from minigluon.support.registry import Class, Registry
from minigluon.support.settled import Settled
from minigluon.symbol import Symbol

Index = int | str  # What tells an optimizer's weights apart.
Layout = dict[str, Any]  # What a state has to fit, besides its weight's shape.

# PyTorch's names for arguments, and ours.
_SPELLINGS = {
    "lr": "'learning_rate'",
    "weight_decay": "'wd'",
    "betas": "'beta1' and 'beta2'",
    "eps": "'epsilon'",
}


class UsageError(MXNetError, UserWarning):
    """A call that is out of order. MXNet raises `UserWarning` for these, and scripts catch it."""


class DefaultRate(float):
    """A learning rate that the user did not choose."""


class Optimizer:
    """The base of optimizers. A subclass defines `create_state` and `update`.

    Gradients are multiplied by `rescale_grad` and clipped to ±`clip_gradient`, and `wd` is the
    weight decay. `lr_scheduler` maps the count of updates, from `begin_num_update` + 1, to the
    rate; `learning_rate` replaces its `base_lr`. With `multi_precision`, a 16-bit weight is
    updated through a float32 copy. `param_idx2name` and `param_dict` give the name and the
    `Parameter` of each index, and with them its multipliers. So do the variables of `sym`.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]]
    aggregate_num = 0  # MXNet's hint of how many weights to update at once.
    _master_comes_first = True  # In the pair of a float32 copy and its state.
    _decayed_endings: tuple[str, ...] = ("_weight", "_gamma")  # Of names in `param_idx2name`.
    # The attributes that updates move on. They go with the states: see `Progress`.
    _run_numbers: tuple[str, ...] = ("num_update", "_schedule_lead")
    _schedule_lead = 0  # How many updates earlier runs have made of the schedule.
    _progress: Any = None  # The run that has its turn.
    _before_any_run: dict[str, Any]
    _pending: Any = None  # A loss scaler, while only a GPU knows how many steps it has skipped.
    num_update = Settled()

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Index, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Symbol | None = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Index, Any] | None = None,
        **unknown: Any,
    ) -> None:
        who = type(self).__name__
        if unknown:
            hints = [f" Write {_SPELLINGS[x]} for {x!r}." for x in unknown if x in _SPELLINGS]
            names = ", ".join(map(repr, unknown))
            raise MXNetValueError(f"{who}: there is no argument {names}.{''.join(hints)}")
        if sym is not None and not isinstance(sym, Symbol):
            raise MXNetValueError(f"{who}: sym must be a Symbol, got {sym!r:.100}")
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise MXNetValueError(f"{who}: lr_scheduler must be callable, got {lr_scheduler!r}")
        self.rescale_grad = number(self, "rescale_grad", rescale_grad)
        self.wd = number(self, "wd", wd)
        self.clip_gradient = self._limit("clip_gradient", clip_gradient)
        self.lr = 0.01 if learning_rate is None else number(self, "learning_rate", learning_rate)
        self.lr_scheduler = lr_scheduler
        # As in MXNet, Adam's default rate leaves the start of a cosine or polynomial curve alone.
        yields = isinstance(learning_rate, DefaultRate) and isinstance(lr_scheduler, Annealing)
        if learning_rate is not None and hasattr(self.lr_scheduler, "base_lr") and not yields:
            self.lr_scheduler.base_lr = self.lr
        self.multi_precision = multi_precision
        self.idx2name = dict(param_idx2name or {})
        self.param_dict: Mapping[Any, Any] = param_dict or {}
        self.num_update = int(number(self, "begin_num_update", begin_num_update, 0, 2**53))
        self.begin_num_update, self._schedule_lead = self.num_update, 0
        self._index_update_count: dict[Index, int] = {}
        self._all_index_update_counts = {0: self._index_update_count}
        self._declared = {key: _multipliers(sym, key) for key in ("lr_mult", "wd_mult")}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Class) -> Class:
        """Let `create` and `Trainer` find a subclass by its name. Serves as a decorator."""
        return _registry.register(klass)

    @staticmethod
    def create_optimizer(name: Any, **kwargs: Any) -> Optimizer:
        """Return the optimizer that is registered as `name`, made with `kwargs`."""
        return _registry.create(name, **kwargs)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return what `update` keeps for one weight between steps, such as its momentum."""
        return None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place.

        A subclass calls `_update_count(index)`, and then `_get_lr(index)` and `_get_wd(index)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """Do as `create_state`, but return (float32 copy, state) for a weight that needs one."""
        if not self._needs_master(weight):
            return self.create_state(index, weight)
        master = weight.astype("float32")
        return self._with_master(master, self.create_state(index, master))

    def update_multi_precision(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        """Do as `update`, given a state from `create_state_multi_precision`."""
        if not self._needs_master(weight):
            return self.update(index, weight, grad, state)
        master, inner = self._split_master(state)
        # Where the weight was set from outside, as by loading a file, the copy is out of date.
        master[...] = nd.where(
            master.astype(weight.dtype) == weight, master, weight.astype("float32")
        )
        self.update(index, master, grad.astype("float32"), inner)
        weight[...] = master.astype(weight.dtype)

    @property
    def learning_rate(self) -> float:
        """The current rate, before any multiplier."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Set the rate, unless a scheduler does."""
        if self.lr_scheduler is not None:
            raise UsageError(
                "set_learning_rate: the lr_scheduler sets the rate. Use one or the other."
            )
        rate = number("set_learning_rate", "lr", in_example(lr))
        self.lr = lr * 1.0 if is_free(lr) else rate  # In a trace, it may be an input.

    def set_lr_scale(self, args_lrscale: Any) -> None:
        """Raise `DeprecationWarning`, as MXNet does."""
        raise DeprecationWarning("set_lr_scale is gone. Use set_lr_mult.")

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """Scale the rate of some weights, by index or by name, on top of their own `lr_mult`."""
        self.lr_mult = {**self._declared["lr_mult"], **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Scale the decay of some weights, by index or by name, on top of their own `wd_mult`.

        Names in `param_idx2name` that end in neither "_weight" nor "_gamma" default to 0.
        """
        exempt = (n for n in self.idx2name.values() if not n.endswith(self._decayed_endings))
        defaults = dict.fromkeys(exempt, 0.0) | self._declared["wd_mult"]
        self.wd_mult: dict[Index, float] = {**defaults, **args_wd_mult}

    def _settle(self) -> None:
        if self._pending:
            self._pending._settle()

    def _limit(self, name: str, value: float | None) -> float | None:
        return None if value is None else number(self, name, value)

    def _needs_master(self, weight: NDArray) -> bool:
        return self.multi_precision and as_dtype(weight.dtype) in HALVES

    def _with_master(self, master: NDArray, state: Any) -> tuple[Any, Any]:
        return (master, state) if self._master_comes_first else (state, master)

    def _split_master(self, state: Any) -> tuple[NDArray, Any]:
        return state if self._master_comes_first else state[::-1]

    def _state_layout(self, weight: NDArray) -> Layout:
        return {"dtype": as_dtype(weight.dtype).name, "master": bool(self._needs_master(weight))}

    def _set_current_context(self, device_id: int) -> None:
        """Count for one replica of the weights, so that a step on several counts once."""
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        """Count one update of a weight, or of each in a list."""
        if self._pending:
            self._settle()
        attributes = self.__dict__  # Past `Settled`, which has nothing left to do.
        counts, lead = self._index_update_count, self._schedule_lead
        highest, first = attributes["num_update"] - lead, self.begin_num_update
        for each in index if isinstance(index, (list, tuple)) else [index]:
            count = counts[each] = counts.get(each, first) + 1
            if count > highest:
                highest = count
        attributes["num_update"] = highest + lead

    def _count_for_now(self, indices: Sequence[Index]) -> list[Any]:
        """Do as `_update_count`, and return what `_take_count_back` needs."""
        if self._pending:
            self._settle()
        attributes, before = self.__dict__, []
        for name in self._run_numbers:
            before.append(attributes[name])
        self._update_count(indices)
        return before

    def _take_count_back(self, indices: Sequence[Index], before: Sequence[Any]) -> None:
        for index in indices:
            self._index_update_count[index] -= 1
        vars(self).update(zip(self._run_numbers, before))

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        return self._scaled(self.learning_rate, indices, "lr_mult")

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return self._scaled(self.wd, indices, "wd_mult")

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _scaled(self, value: float, indices: Sequence[Index], multiplier: str) -> list[float]:
        if not value:
            return [0.0] * len(indices)
        parameters, table = self.param_dict, getattr(self, multiplier)
        scaled = []
        for index in indices:
            parameter = parameters.get(index)
            factor = getattr(parameter, multiplier, 1)
            if table:
                name = self.idx2name.get(index) or getattr(parameter, "name", None)
                factor = factor * table.get(index, table.get(name, 1))
            scaled.append(value * factor)
        return scaled

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return {**vars(self), "param_dict": {}}  # A copy of the optimizer is no copy of the model.


def _multipliers(symbol: Symbol | None, key: str) -> dict[Any, float]:
    """Return the "lr_mult" or "wd_mult" of each variable of `symbol` that declares one."""
    notes = {} if symbol is None else symbol.attr_dict()
    try:
        return {name: float(texts[key]) for name, texts in notes.items() if key in texts}
    except ValueError as error:
        raise MXNetValueError(f"Optimizer: each {key} in sym must be a number: {error}") from None


_registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = _registry.classes
register, create = Optimizer.register, Optimizer.create_optimizer
