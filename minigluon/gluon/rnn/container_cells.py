"""Cells made of other cells: stacked, or running in opposite directions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.core import dialects
from minigluon.gluon.nn.containers import Chain
from minigluon.gluon.rnn.rnn_cell import HybridRecurrentCell, RecurrentCell
from minigluon.gluon.rnn.states import StateInfo
from minigluon.gluon.rnn.steps import Steps, Unrolled
from minigluon.support.arguments import refuse

__all__ = ["BidirectionalCell", "HybridSequentialRNNCell", "SequentialRNNCell"]


def as_cell(owner: object, name: str, cell: Any) -> RecurrentCell:
    if not isinstance(cell, RecurrentCell):
        refuse(owner, name, "a RecurrentCell, such as an LSTMCell", cell)
    return cell


class CellGroup(RecurrentCell):
    """A cell whose states are those of its children, in one list."""

    def _cells(self) -> list[RecurrentCell]:
        return [child for child in self._children.values() if isinstance(child, RecurrentCell)]

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """Return the initial states of each cell in turn."""
        options = {"batch_size": batch_size, "func": func, **kwargs}
        return [state for cell in self._cells() for state in cell.begin_state(**options)]

    def _shares(self, states: Any) -> Iterator[tuple[RecurrentCell, Any]]:
        """Yield each cell with its part of `states`, or with None if there are none."""
        count = len(self.state_info())
        if states is not None and (not isinstance(states, list | tuple) or len(states) != count):
            got = len(states) if isinstance(states, list | tuple) else type(states)
            refuse(self, "states", f"a list of {count} NDArray(s), as begin_state returns", got)
        remaining = iter(states or ())
        for cell in self._cells():
            share = list(itertools.islice(remaining, len(cell.state_info())))
            yield cell, None if states is None else share


class CellStack(CellGroup, Chain):
    """What both sequential cells share."""

    def add(self, *cells: Any) -> None:
        """Put `cells` on top of the stack, in order."""
        super().add(*(as_cell(self, "cell", cell) for cell in cells))

    def _step(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        following = []
        for cell, share in self._shares(states):
            inputs, share = cell(inputs, share)
            following.extend(share)
        return inputs, following

    @dialects.for_either_kind
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Unrolled:
        """Unroll each cell over all the outputs of the one before. See `RecurrentCell.unroll`."""
        self.reset()
        if not len(self):
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        finals = []
        for position, (cell, share) in enumerate(self._shares(begin_state), 1):
            merge = merge_outputs if position == len(self) else None
            inputs, share = cell.unroll(length, inputs, share, layout, merge, valid_length)
            finals.extend(share)
        return inputs, finals


class SequentialRNNCell(CellStack):
    """Feeds each cell's output to the next. It holds cells of any kind."""

    def forward(self, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class HybridSequentialRNNCell(CellStack, HybridRecurrentCell):
    """Feeds each cell's output to the next, and compiles a step as a whole once hybridized."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(CellGroup, HybridRecurrentCell):
    """Runs `l_cell` forward and `r_cell` backward, and joins their outputs' channels.

    It needs the whole sequence, so it can only be unrolled. `r_cell` starts at each sample's last
    valid step. The states are those of `l_cell`, then those of `r_cell`. `output_prefix` starts the
    names of the joining operators.
    """

    def __init__(
        self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="")
        self.register_child(as_cell(self, "l_cell", l_cell), "l_cell")
        self.register_child(as_cell(self, "r_cell", r_cell), "r_cell")
        self._output_prefix = output_prefix

    def __repr__(self) -> str:
        ahead, behind = self._cells()
        return f"{type(self).__name__}(forward={ahead!r}, backward={behind!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise MXNetError(f"{type(self).__name__}: cannot take a single step. Use unroll().")

    def _unroll(self, steps: Steps, states: Any, merge: bool | None) -> Unrolled:
        (l_cell, l_states), (r_cell, r_states) = self._shares(states)
        backward = steps.reversed(steps.inputs)
        ahead, ahead_states = steps.through(l_cell, steps.inputs, l_states)
        behind, behind_states = steps.through(r_cell, backward, r_states)
        outputs = [
            steps.F.concat(*pair, dim=1, name=f"{self._output_prefix}t{step}")
            for step, pair in enumerate(zip(ahead, steps.reversed(behind)))
        ]
        return steps.result(outputs, merge), [*ahead_states, *behind_states]


def has_two_directions(cell: RecurrentCell) -> bool:
    return any(isinstance(part, BidirectionalCell) for part in cell._walk())
