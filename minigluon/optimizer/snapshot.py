"""What is saved of an optimizer so that a resumed run equals the unbroken one."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any, BinaryIO

import numpy as np

from minigluon.base import MXNetError, Shape
from minigluon.optimizer import state_format
from minigluon.optimizer.optimizer import Index, Layout, Optimizer


@dataclasses.dataclass
class Snapshot:
    """Classes are saved by name, to be compared: loading makes no object of a saved class."""

    optimizer: str
    states: dict[Index, Any]
    made_for: dict[Index, tuple[Shape, Layout]]
    counts: dict[int, dict[Index, int]] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    scheduler: str = ""
    scheduler_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    loss_scaler: tuple[float, int, int, int] | None = None  # See `LossScaler._progress`.
    from_mxnet: bool = False  # Then no layout is known, and perhaps no optimizer.

    @classmethod
    def of(
        cls,
        optimizer: Optimizer,
        states: dict[Index, Any],
        made_for: dict[Index, tuple[Shape, Layout]],
        with_settings: bool,
    ) -> Snapshot:
        snapshot = cls(type(optimizer).__name__, states, made_for)
        if with_settings:
            snapshot.counts = optimizer._all_index_update_counts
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
                others.keys() <= {"loss_scaler", "from_mxnet"}
                and _is_loss_scaler(others.get("loss_scaler"))
                and all(map(_is_shape_and_layout, made_for.values()))
                and all(isinstance(table, dict) for table in counts.values())
                and all(type(n) is int and n >= 0 for t in counts.values() for n in t.values())
                and all(map(_is_plain, [*settings.values(), *scheduler_settings.values()]))
            ):
                return cls(**content)
        raise MXNetError(f"{source} is damaged: its contents are not those of an optimizer")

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

    def apply_to(self, optimizer: Optimizer, source: str) -> None:
        """Give `optimizer` the saved counts and settings, if there are any."""
        self.check_fits(optimizer, source)
        if self.scheduler == type(optimizer.lr_scheduler).__name__:
            _adopt(optimizer.lr_scheduler, self.scheduler_settings)
        elif self.scheduler:
            warnings.warn(
                f"{source} was saved under a {self.scheduler}, which loading does not bring "
                "back. Give the optimizer that lr_scheduler to continue its schedule.",
                stacklevel=5,
            )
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


def _is_plain(value: Any) -> bool:
    return isinstance(value, (*state_format.PLAIN, np.number))


def _settings(owner: object) -> dict[str, Any]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: x for name, x in attributes if _is_plain(x) and name != "lr_scheduler"}


def _adopt(owner: object, saved: dict[str, Any]) -> None:
    """Overwrite only what is a plain setting of `owner` already."""
    for name in _settings(owner).keys() & saved.keys():
        vars(owner)[name] = saved[name]
