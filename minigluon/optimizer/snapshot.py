"""What is saved of an optimizer so that a resumed run equals the unbroken one."""

from __future__ import annotations

import dataclasses
from typing import Any, BinaryIO

import numpy as np

from minigluon import lr_scheduler
from minigluon.base import MXNetError, Shape
from minigluon.formats.reading import damaged
from minigluon.optimizer import state_format
from minigluon.optimizer.optimizer import Index, Layout, Optimizer

_LONGEST = 10_000  # Of a list that counts as a setting, such as a schedule's milestones.


@dataclasses.dataclass
class Snapshot:
    """Classes are saved by name. Loading makes objects only of our own schedulers."""

    optimizer: str
    states: dict[Index, Any]
    made_for: dict[Index, tuple[Shape, Layout]]
    counts: dict[int, dict[Index, int]] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    scheduler: str = ""
    scheduler_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    loss_scaler: tuple[float, int, int, int] | None = None  # See `LossScaler._progress`.
    # The states on each further context, where a trainer's copies go their own ways.
    further_states: list[dict[Index, Any]] = dataclasses.field(default_factory=list)
    from_mxnet: bool = False  # Then no layout is known, and perhaps no optimizer.

    @classmethod
    def of(
        cls,
        optimizer: Optimizer,
        states: dict[Index, Any],
        made_for: dict[Index, tuple[Shape, Layout]],
        with_settings: bool,
    ) -> Snapshot:
        snapshot = cls(
            type(optimizer).__name__, states, made_for, optimizer._all_index_update_counts
        )
        snapshot.settings = {name: getattr(optimizer, name) for name in optimizer._run_numbers}
        if with_settings:
            snapshot.settings = _settings(optimizer)
            if optimizer.lr_scheduler is not None:
                snapshot.scheduler = type(optimizer.lr_scheduler).__name__
                snapshot.scheduler_settings = _settings(optimizer.lr_scheduler)
        return snapshot

    def as_tree(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "from_mxnet"}

    def write(self, stream: BinaryIO) -> None:
        state_format.write(stream, self.as_tree())

    @classmethod
    def read(cls, stream: BinaryIO, source: str) -> Snapshot:
        if stream.read(1) == b"\x80":
            from minigluon.optimizer import pickled_states

            content = pickled_states.read(b"\x80" + stream.read(), source)
        else:
            content = state_format.read(stream, source)
        return cls.from_tree(content, source)

    @classmethod
    def from_tree(cls, content: Any, source: str) -> Snapshot:
        match content:
            case {
                "optimizer": str(),
                "states": dict(),
                "made_for": dict(made_for),
                "counts": dict(counts),
                "settings": dict(settings),
                "scheduler": str(),
                "scheduler_settings": dict(scheduler_settings),
                **others,
            } if (
                others.keys() <= {"loss_scaler", "further_states", "from_mxnet"}
                and _is_list_of(dict, others.get("further_states", []))
                and _is_loss_scaler(others.get("loss_scaler"))
                and all(map(_is_shape_and_layout, made_for.values()))
                and all(isinstance(table, dict) for table in counts.values())
                and all(type(n) is int and n >= 0 for t in counts.values() for n in t.values())
                and all(map(_is_setting, [*settings.values(), *scheduler_settings.values()]))
            ):
                return cls(**content)
        raise damaged(source, "its contents are not those of an optimizer")

    def renumber(self, order: list[int]) -> None:
        """Give the weight that was saved as number i the number `order[i]`."""
        new: dict[Index, Index] = dict(enumerate(order))

        def moved(table: dict[Index, Any]) -> dict[Index, Any]:
            return {new.get(index, index): entry for index, entry in table.items()}

        self.states, self.made_for = moved(self.states), moved(self.made_for)
        self.counts = {copy: moved(table) for copy, table in self.counts.items()}

    def check_fits(self, optimizer: Optimizer, source: str) -> None:
        if self.optimizer not in (type(optimizer).__name__, ""):
            raise MXNetError(
                f"{source} holds the states of {self.optimizer}, but the optimizer is "
                f"{type(optimizer).__name__}. Train with the same one, or load no states."
            )
        self._scheduler_for(optimizer, source)

    def _scheduler_for(self, optimizer: Optimizer, source: str) -> Any:
        """Return the optimizer's scheduler or, if it has none, one like that which was saved."""
        own = optimizer.lr_scheduler
        if not self.scheduler or self.scheduler == type(own).__name__:
            return own
        if own is None and (rebuilt := _rebuilt(self.scheduler, self.scheduler_settings)):
            return rebuilt
        raise MXNetError(
            f"{source} was saved under a {self.scheduler:.80}, so give the optimizer that "
            "lr_scheduler. To change the schedule, assign to optimizer.lr_scheduler after loading."
        )

    def apply_to(self, optimizer: Optimizer, source: str) -> None:
        """Give `optimizer` the saved counts and settings, if there are any."""
        self.check_fits(optimizer, source)
        optimizer._settle()
        optimizer.lr_scheduler = self._scheduler_for(optimizer, source)
        _adopt(optimizer.lr_scheduler, self.scheduler_settings)
        if self.counts:
            optimizer._schedule_lead = 0  # Unless the file has one.
        _adopt(optimizer, self.settings)
        if self.counts:
            optimizer._all_index_update_counts = self.counts
            optimizer._set_current_context(0)


def _is_shape_and_layout(pair: Any) -> bool:
    is_pair = isinstance(pair, tuple) and tuple(map(type, pair)) == (tuple, dict)
    return is_pair and all(type(size) is int for size in pair[0])


def _is_loss_scaler(saved: Any) -> bool:
    kinds = (float, int, int, int)
    return saved is None or (isinstance(saved, tuple) and tuple(map(type, saved)) == kinds)


def _is_list_of(kind: Any, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _is_setting(value: Any) -> bool:
    plain = (*state_format.PLAIN, np.number)
    return isinstance(value, plain) or (_is_list_of(plain, value) and 0 < len(value) <= _LONGEST)


def _rebuilt(name: str, settings: dict[str, Any]) -> lr_scheduler.LRScheduler | None:
    """Return one of our own schedulers, if `settings` has all that it needs."""
    if name not in lr_scheduler.__all__:
        return None
    arguments = {("pwr" if key == "power" else key): value for key, value in settings.items()}
    try:
        return getattr(lr_scheduler, name)(**arguments) if arguments else None
    except (MXNetError, TypeError):
        return None


def _settings(owner: object) -> dict[str, Any]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: x for name, x in attributes if _is_setting(x) and name != "lr_scheduler"}


def _adopt(owner: object, saved: dict[str, Any]) -> None:
    """Overwrite only what is a plain setting of `owner` already."""
    for name in _settings(owner).keys() & saved.keys():
        vars(owner)[name] = saved[name]
