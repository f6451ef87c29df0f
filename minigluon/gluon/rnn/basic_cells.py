"""The cells with weights. Their formulas and parameters are those of the layers."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError
from minigluon.core.methods import Array
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.rnn.rnn_cell import HybridRecurrentCell
from minigluon.gluon.rnn.states import StateInfo, known_type
from minigluon.ops.cell_formulas import Operations, gru
from minigluon.support.arguments import choice, integer, refuse

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]

_ACTIVATIONS = ("relu", "sigmoid", "tanh", "softrelu", "softsign")


class WeightedCell(HybridRecurrentCell):
    """A cell whose step starts with W x + b and U h + d, each `_gates` times as wide as h."""

    _gates = 1
    _states = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size = integer(self, "hidden_size", hidden_size, low=1)
        self._input_size = integer(self, "input_size", input_size)
        rows = self._gates * self._hidden_size
        self.i2h_weight = self._parameter("i2h_weight", i2h_weight_initializer, rows, input_size)
        self.h2h_weight = self._parameter("h2h_weight", h2h_weight_initializer, rows, hidden_size)
        self.i2h_bias = self._parameter("i2h_bias", i2h_bias_initializer, rows)
        self.h2h_bias = self._parameter("h2h_bias", h2h_bias_initializer, rows)

    def _sizes(self) -> str:
        rows, input_size = self.i2h_weight.shape
        return f"{input_size or None} -> {rows}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sizes()})"

    def _function(self, name: str, activation: Any) -> Any:
        return activation if callable(activation) else choice(self, name, activation, _ACTIVATIONS)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (integer(self, "batch_size", batch_size), self._hidden_size)
        return [{"shape": shape, "__layout__": "NC"} for _ in range(self._states)]

    def __call__(self, inputs: Any, states: Any) -> Any:
        """Compute one step, and return its output and the list of new states."""
        if not isinstance(inputs, Array):
            refuse(self, "inputs", "an NDArray", type(inputs))
        states = self._checked(states, inputs)
        data, kinds = known_type(inputs), [known_type(state) for state in states]
        if data is None:
            return super().__call__(inputs, states)
        due = (data.shape[0], self._hidden_size)
        for i, kind in enumerate(kinds):
            if kind and kind.shape != due:
                refuse(self, f"states[{i}]", f"of shape {due} for the input {data}", kind.shape)
        try:
            return super().__call__(inputs, states)
        except MXNetError as error:  # Only now, since mixed precision reconciles dtypes.
            for i, kind in enumerate(kinds):
                if kind and kind.dtype != data.dtype:
                    raise MXNetError(
                        f"{type(self).__name__}: states[{i}] is {kind} but the input is {data}; "
                        "their dtypes must match. Use .astype() on one of them."
                    ) from error
            raise

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any,
        i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any,
    ) -> Any:  # fmt: skip
        rows = self._gates * self._hidden_size
        from_inputs = F.FullyConnected(inputs, i2h_weight, i2h_bias, num_hidden=rows)
        from_state = F.FullyConnected(states[0], h2h_weight, h2h_bias, num_hidden=rows)
        states = self._advance(F, from_inputs, from_state, states)
        return states[0], states

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        """Return the next states, given the two products."""
        raise NotImplementedError


class RNNCell(WeightedCell):
    """One step of `RNN`. The output is h, and the states are [h].

    `activation` is a name that `nn.Activation` knows, or a function.
    """

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation = self._function("activation", activation)

    def _alias(self) -> str:
        return "rnn"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sizes()}, {self._activation})"

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        total = from_inputs + from_state
        return [self._get_activation(F, total, self._activation, **self._named(F, "out"))]


class LSTMCell(WeightedCell):
    """One step of `LSTM`. The output is h, and the states are [h, c].

    `activation` takes the place of tanh, and `recurrent_activation` that of the sigmoid.

    >>> from minigluon import nd
    >>> cell = LSTMCell(8)
    >>> cell.initialize()
    >>> outputs, (h, c) = cell.unroll(5, nd.ones((3, 5, 2)), merge_outputs=True)
    >>> outputs.shape, h.shape
    ((3, 5, 8), (3, 8))
    """

    _gates = 4
    _states = 2

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation = self._function("activation", activation)
        self._recurrent_activation = self._function("recurrent_activation", recurrent_activation)

    def _alias(self) -> str:
        return "lstm"

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        enter, forget, new, leave = F.split(from_inputs + from_state, num_outputs=4)
        enter, forget, leave = (
            self._get_activation(F, gate, self._recurrent_activation)
            for gate in (enter, forget, leave)
        )
        # `cell_formulas.lstm` works in another order, which would renumber the nodes of graphs.
        new = enter * self._get_activation(F, new, self._activation)
        cell = F.add(forget * states[1], new, **self._named(F, "state"))
        shown = self._get_activation(F, cell, self._activation)
        return [F.multiply(leave, shown, **self._named(F, "out")), cell]


class GRUCell(WeightedCell):
    """One step of `GRU`. The output is h, and the states are [h]."""

    _gates = 3

    def _alias(self) -> str:
        return "gru"

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        reset_x, update_x, new_x = F.split(from_inputs, num_outputs=3)
        reset_h, update_h, new_h = F.split(from_state, num_outputs=3)
        update, reset = F.sigmoid(update_x + update_h), F.sigmoid(reset_x + reset_h)
        do = Operations(
            lambda x, _: F.sigmoid(x),
            lambda x, _: F.tanh(x),
            lambda a, b, part: F.add(a, b, **self._named(F, part)),
        )
        return [gru(update, reset, new_x, new_h, states[0], do)]
