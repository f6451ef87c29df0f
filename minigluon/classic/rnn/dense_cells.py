"""The three recurrences, and the cells whose projections are matrix products."""

from __future__ import annotations

from typing import Any

from minigluon import symbol as sym
from minigluon.classic.rnn.base_cell import BaseRNNCell, RNNParams, Step
from minigluon.initializer import LSTMBias
from minigluon.support.arguments import integer
from minigluon.symbol import Symbol
from minigluon.symbol.fused_weights import GATES


class GatedCell(BaseRNNCell):
    """A cell that projects its input and its first state to `num_hidden` units for each gate."""

    _channel_axis = 1

    def __init__(
        self, num_hidden: int, activation: Any, prefix: str, params: RNNParams | None, **inits: Any
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden, self._activation = integer(self, "num_hidden", num_hidden, 1), activation
        self._iW, self._hW, self._iB, self._hB = (
            self.params.get(name, init=inits.get(name))
            for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )

    def _one_state(self) -> dict[str, Any]:
        return {"shape": (0, self._num_hidden), "__layout__": "NC"}

    @property
    def state_info(self) -> list[Any]:
        return [self._one_state() for _ in range(1 + (self._gate_names == GATES["lstm"]))]

    def _project(self, inputs: Symbol, state: Symbol, name: str) -> tuple[Symbol, Symbol]:
        units = self._num_hidden * len(self._gate_names)
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=units, name=f"{name}i2h"),
            sym.FullyConnected(state, self._hW, self._hB, num_hidden=units, name=f"{name}h2h"),
        )

    def _next_name(self) -> str:
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _gates(self, joined: Symbol, name: str) -> Symbol:
        count, axis = len(self._gate_names), self._channel_axis
        return sym.SliceChannel(joined, num_outputs=count, axis=axis, name=name)

    def _plain_step(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name = self._next_name()
        i2h, h2h = self._project(inputs, states[0], name)
        output = self._get_activation(i2h + h2h, self._activation, name=f"{name}out")
        return output, [output]

    def _lstm_step(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name, activation = self._next_name(), self._activation
        i2h, h2h = self._project(inputs, states[0], name)
        admit, keep, new, show = (
            self._get_activation(x, activation if gate == "c" else "sigmoid", name=name + gate)
            for x, gate in zip(self._gates(i2h + h2h, f"{name}slice"), "ifco")
        )
        memory = sym.elemwise_add(keep * states[1], admit * new, name=f"{name}state")
        output = sym.elemwise_mul(show, self._get_activation(memory, activation), name=f"{name}out")
        return output, [output, memory]

    def _gru_step(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name = self._next_name()
        i2h, h2h = self._project(inputs, states[0], f"{name}_")
        i2h, h2h = self._gates(i2h, f"{name}_i2h_slice"), self._gates(h2h, f"{name}_h2h_slice")
        reset = self._get_activation(i2h[0] + h2h[0], "sigmoid", name=f"{name}_r_act")
        keep = self._get_activation(i2h[1] + h2h[1], "sigmoid", name=f"{name}_z_act")
        new = self._get_activation(i2h[2] + reset * h2h[2], self._activation, name=f"{name}_h_act")
        output = sym.elemwise_add((1.0 - keep) * new, keep * states[0], name=f"{name}out")
        return output, [output]


class RNNCell(GatedCell):
    """Elman's cell: `activation`, a name or a function, of the sum of the two projections."""

    _gate_names = GATES["rnn_tanh"]
    __call__ = GatedCell._plain_step

    def __init__(
        self,
        num_hidden: int,
        activation: Any = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(num_hidden, activation, prefix, params)


class LSTMCell(GatedCell):
    """A long short-term memory, whose forget gate's bias starts at `forget_bias`.

    >>> outputs, states = LSTMCell(8).unroll(5, sym.var("data"), merge_outputs=True)
    >>> outputs.infer_shape(data=(2, 5, 3))[1]
    [(2, 5, 8)]
    """

    _gate_names = GATES["lstm"]
    __call__ = GatedCell._lstm_step

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params, i2h_bias=LSTMBias(forget_bias))


class GRUCell(GatedCell):
    """A gated recurrent unit, whose reset gate applies after the state's projection."""

    _gate_names = GATES["gru"]
    __call__ = GatedCell._gru_step

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params)
