"""The three recurrences, and the cells whose projections are matrix products."""

from __future__ import annotations

from typing import Any

from minigluon import symbol as sym
from minigluon.classic.rnn.base_cell import BaseRNNCell, RNNParams, Step
from minigluon.initializer import LSTMBias
from minigluon.ops.cell_formulas import Operations, gru, lstm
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
        count = 2 if self._gate_names == GATES["lstm"] else 1
        return [self._one_state() for _ in range(count)]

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

    def _operations(self, name: str) -> Operations:
        def activated(x: Symbol, activation: Any, part: str) -> Symbol:
            return self._get_activation(x, activation, **({"name": name + part} if part else {}))

        return Operations(
            lambda x, part: activated(x, "sigmoid", part),
            lambda x, part: activated(x, self._activation, part),
            lambda a, b, part: sym.elemwise_add(a, b, name=name + part),
            lambda a, b, part: sym.elemwise_mul(a, b, name=name + part),
        )

    def _lstm_step(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name = self._next_name()
        i2h, h2h = self._project(inputs, states[0], name)
        states = lstm(self._gates(i2h + h2h, f"{name}slice"), states[1], self._operations(name))
        return states[0], states

    def _gru_step(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name = self._next_name()
        do = self._operations(name)
        i2h, h2h = self._project(inputs, states[0], f"{name}_")
        i2h, h2h = self._gates(i2h, f"{name}_i2h_slice"), self._gates(h2h, f"{name}_h2h_slice")
        reset, update = do.sigmoid(i2h[0] + h2h[0], "_r_act"), do.sigmoid(i2h[1] + h2h[1], "_z_act")
        output = gru(update, reset, i2h[2], h2h[2], states[0], do)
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
