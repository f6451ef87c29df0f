"""Cells without weights: dropout, and those that change what another cell does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.core.modes import modes
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.rnn.container_cells import as_cell, has_two_directions
from minigluon.gluon.rnn.rnn_cell import HybridRecurrentCell, RecurrentCell
from minigluon.gluon.rnn.states import StateInfo, is_usable_with, known_type, traced_loop
from minigluon.gluon.rnn.steps import Steps, Unrolled
from minigluon.support.arguments import number, refuse

__all__ = ["DropoutCell", "ModifierCell", "ResidualCell", "ZoneoutCell"]


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell with no state. One draw serves all the elements along `axes`.

    `unroll` merges the outputs by default if the inputs are merged. They then come from one
    dropout, whose `axes` are those of the whole sequence.
    """

    def __init__(
        self,
        rate: float,
        axes: Sequence[int] = (),
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = number(self, "rate", rate, 0, 1), axes

    def _alias(self) -> str:
        return "dropout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return F.Dropout(inputs, p=self._rate, axes=self._axes) if self._rate else inputs, states

    def _unroll(self, steps: Steps, states: Any, merge: bool | None) -> Unrolled:
        if not (steps.came_merged if merge is None else merge):
            return super()._unroll(steps, states, False)
        states = self._initial_states(states, steps.inputs[0])
        outputs, states = self(steps.result(steps.inputs, True), states)
        return outputs, states


class ModifierCell(HybridRecurrentCell):
    """The base of cells that wrap `base_cell`, and have its parameters and states."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=as_cell(self, "base_cell", base_cell).prefix + self._alias())
        self.base_cell = base_cell

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell!r})"

    @property
    def params(self) -> ParameterDict:
        """The parameters of `base_cell`."""
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """Return the initial states of `base_cell`."""
        return self.base_cell.begin_state(batch_size=batch_size, func=func, **kwargs)


class ZoneoutCell(ModifierCell):
    """Zoneout (Krueger et al., 2017): in training, elements keep their value of the step before.

    `zoneout_outputs` and `zoneout_states` are the probabilities of that. The output before the
    first step is 0. When stepping by hand, call `reset` before each sequence.
    """

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if has_two_directions(as_cell(self, "base_cell", base_cell)):
            refuse(self, "base_cell", "able to step: wrap each direction instead", base_cell)
        super().__init__(base_cell)
        self.zoneout_outputs = number(self, "zoneout_outputs", zoneout_outputs, 0, 1)
        self.zoneout_states = number(self, "zoneout_states", zoneout_states, 0, 1)
        self._prev_output: Any = None
        self._reset_in: object = None

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prev_output": None}  # It may be a symbol, which holds its trace.

    def reset(self) -> None:
        super().reset()
        self._prev_output, self._reset_in = None, traced_loop()

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def mixed(new: Any, old: Any, rate: float) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        states = self._checked(states, inputs)
        output, following = self.base_cell(inputs, states)
        # A graph that is built from `sym.var` learns its mode only when it runs.
        may_train = modes.training or known_type(output) is None
        if self.zoneout_outputs and not may_train and traced_loop() is None:
            self._prev_output = output
        elif self.zoneout_outputs and may_train:
            if modes.training and traced_loop() not in (None, self._reset_in):
                raise MXNetError(
                    f"{self.name}: zoneout_outputs needs the last step's output, which a "
                    "hybridized foreach or while_loop does not carry. Use unroll."
                )
            before = self._prev_output
            if not is_usable_with(before, output):
                before = F.zeros_like(output)
            output = self._prev_output = mixed(output, before, self.zoneout_outputs)
        return output, [mixed(new, old, self.zoneout_states) for new, old in zip(following, states)]


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`. The two must have one shape.

    `unroll` unrolls `base_cell` too, so it may be bidirectional.
    """

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs), states

    def _unroll(self, steps: Steps, states: Any, merge: bool | None) -> Unrolled:
        outputs, states = steps.through(self.base_cell, steps.inputs, states)
        outputs = [steps.F.elemwise_add(y, x) for y, x in zip(outputs, steps.inputs)]
        return steps.result(outputs, merge), states
