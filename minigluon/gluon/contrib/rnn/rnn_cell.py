"""An LSTM cell with a projection, dropout with one mask for a sequence, and a traced unroll."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetError
from minigluon.core import dialects
from minigluon.core.modes import modes
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.rnn import HybridRecurrentCell, ModifierCell, RecurrentCell
from minigluon.gluon.rnn.container_cells import as_cell, has_two_directions
from minigluon.gluon.rnn.states import StateInfo, is_usable_with, known_type, traced_loop
from minigluon.gluon.rnn.steps import Steps, Unrolled
from minigluon.ops.cell_formulas import Operations, lstm
from minigluon.support.arguments import choice, integer, number, refuse

__all__ = ["LSTMPCell", "VariationalDropoutCell"]


class LSTMPCell(HybridRecurrentCell):
    """An LSTM step whose h is projected, r = W h (Sak et al., 2014). The states are [r, c].

    >>> cell = LSTMPCell(8, projection_size=3)
    >>> cell.initialize()
    >>> outputs, (r, c) = cell.unroll(5, nd.ones((2, 5, 4)), merge_outputs=True)
    >>> outputs.shape, c.shape
    ((2, 5, 3), (2, 8))
    """

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size = integer(self, "hidden_size", hidden_size, low=1)
        self._projection_size = integer(self, "projection_size", projection_size, low=1)
        self._input_size = integer(self, "input_size", input_size)
        rows, narrow = 4 * self._hidden_size, self._projection_size
        self.i2h_weight = self._parameter("i2h_weight", i2h_weight_initializer, rows, input_size)
        self.h2h_weight = self._parameter("h2h_weight", h2h_weight_initializer, rows, narrow)
        self.h2r_weight = self._parameter("h2r_weight", h2r_weight_initializer, narrow, hidden_size)
        self.i2h_bias = self._parameter("i2h_bias", i2h_bias_initializer, rows)
        self.h2h_bias = self._parameter("h2h_bias", h2h_bias_initializer, rows)

    def _alias(self) -> str:
        return "lstmp"

    def __repr__(self) -> str:
        rows, input_size = self.i2h_weight.shape
        return f"{type(self).__name__}({input_size or None} -> {rows} -> {self._projection_size})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        widths = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, width), "__layout__": "NC"} for width in widths]

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any,
        i2h_weight: Any, h2h_weight: Any, h2r_weight: Any, i2h_bias: Any, h2h_bias: Any,
    ) -> Any:  # fmt: skip
        states, rows = self._checked(states, inputs), 4 * self._hidden_size
        total = F.FullyConnected(inputs, i2h_weight, i2h_bias, num_hidden=rows)
        total = F.elemwise_add(
            total, F.FullyConnected(states[0], h2h_weight, h2h_bias, num_hidden=rows)
        )
        do = Operations(lambda x, _: F.sigmoid(x), lambda x, _: F.tanh(x))
        hidden, cell = lstm(F.split(total, num_outputs=4), states[1], do)
        options = {"num_hidden": self._projection_size, "no_bias": True, **self._named(F, "out")}
        output = F.FullyConnected(hidden, h2r_weight, **options)
        return output, [output, cell]


class VariationalDropoutCell(ModifierCell):
    """Dropout that keeps its masks for a whole sequence (Gal and Ghahramani, 2016).

    The rates are those for the inputs, the first state and the outputs of `base_cell`.
    When stepping by hand, call `reset` before each sequence, to draw new masks. Without
    `drop_states`, `unroll` unrolls `base_cell` too, so it may be bidirectional, and merges the
    outputs by default.
    """

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if has_two_directions(as_cell(self, "base_cell", base_cell)) and drop_states:
            refuse(self, "drop_states", "0 for two directions: wrap each instead", drop_states)
        super().__init__(base_cell)
        self.drop_inputs = number(self, "drop_inputs", drop_inputs, 0, 1)
        self.drop_states = number(self, "drop_states", drop_states, 0, 1)
        self.drop_outputs = number(self, "drop_outputs", drop_outputs, 0, 1)
        self._forget_masks()

    def _alias(self) -> str:
        return "vardrop"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def __getstate__(self) -> dict[str, Any]:
        # A mask may be a symbol, which holds its trace.
        return {name: None if name.endswith("_mask") else x for name, x in vars(self).items()}

    def _forget_masks(self) -> None:
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None
        self._reset_in = traced_loop()

    def reset(self) -> None:
        super().reset()
        self._forget_masks()

    def _dropped(self, F: Any, what: str, x: Any) -> Any:
        rate, mask = getattr(self, f"drop_{what}"), getattr(self, f"drop_{what}_mask")
        # A graph that is built from `sym.var` learns its mode only when it runs.
        if not rate or not (modes.training or known_type(x) is None):
            return x
        if traced_loop() not in (None, self._reset_in):
            raise MXNetError(
                f"{self.name}: the masks must last from step to step, and a hybridized foreach or "
                "while_loop does not carry them. Use unroll."
            )
        if not is_usable_with(mask, x):
            mask = F.Dropout(F.ones_like(x.detach()), p=rate)
            setattr(self, f"drop_{what}_mask", mask)
        return F.elemwise_mul(x, mask)

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        states = self._checked(states, inputs)
        states[:1] = [self._dropped(F, "states", state) for state in states[:1]]
        output, states = self.base_cell(self._dropped(F, "inputs", inputs), states)
        return self._dropped(F, "outputs", output), states

    def _unroll(self, steps: Steps, states: Any, merge: bool | None) -> Unrolled:
        if self.drop_states:
            return super()._unroll(steps, states, merge)
        dropped = [self._dropped(steps.F, "inputs", x) for x in steps.inputs]
        outputs, states = steps.through(self.base_cell, dropped, states)
        outputs = [self._dropped(steps.F, "outputs", y) for y in outputs]
        return steps.result(outputs, merge is None or merge), states


@dialects.for_either_kind
def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Unrolled:
    """Do as `cell.unroll` with merged outputs, but in a loop, so for any length of `inputs`.

    Each dropout has one mask for all the steps.
    """
    F: Any = nd if isinstance(inputs, nd.NDArray) else sym
    axis = choice("dynamic_unroll", "layout", layout, ("TNC", "NTC")).index("T")
    if isinstance(cell, RecurrentCell):
        cell.reset()
    elif not callable(cell):
        refuse("dynamic_unroll", "cell", "a RecurrentCell, or a function like one", cell)
    if not np.iterable(begin_state):
        refuse("dynamic_unroll", "begin_state", "a list, as begin_state returns", begin_state)
    steps = F.Dropout(F.swapaxes(inputs, 0, axis), p=drop_inputs, axes=(0,))
    if valid_length is None:
        outputs, states = F.contrib.foreach(cell, steps, list(begin_state))
    else:
        valid_length = valid_length.astype("int32")  # It is counted down, past 0.
        steps = F.SequenceMask(steps, valid_length, use_sequence_length=True)

        def step(x: Any, carried: list[Any]) -> tuple[Any, list[Any]]:
            left, *before = carried
            output, after = cell(x, before)
            return output, [left - 1, *(F.where(left > 0, *pair) for pair in zip(after, before))]

        outputs, (_, *states) = F.contrib.foreach(step, steps, [valid_length, *begin_state])
        outputs = F.SequenceMask(outputs, valid_length, use_sequence_length=True)
    return F.swapaxes(F.Dropout(outputs, p=drop_outputs, axes=(0,)), 0, axis), states
