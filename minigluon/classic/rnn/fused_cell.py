"""`FusedRNNCell`: whole layers as one `RNN` operator."""

from __future__ import annotations

from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.classic.rnn.base_cell import (
    BaseRNNCell,
    Merge,
    RNNParams,
    Step,
    Weights,
    as_sequence,
    taken,
)
from minigluon.classic.rnn.dense_cells import GRUCell, LSTMCell, RNNCell
from minigluon.classic.rnn.wrapping_cells import BidirectionalCell, DropoutCell, SequentialRNNCell
from minigluon.initializer import FusedRNN
from minigluon.support.arguments import choice, integer, number, refuse
from minigluon.symbol import Symbol
from minigluon.symbol.fused_weights import GATES, part_places, part_shapes


class FusedRNNCell(BaseRNNCell):
    """Layers of `mode` "lstm", "gru", "rnn_relu" or "rnn_tanh", with `dropout` between them.

    All weights are one vector, `<prefix>parameters`. It can only be unrolled, and returns the
    last states only with `get_next_state`.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden = integer(self, "num_hidden", num_hidden, 1)
        self._num_layers = integer(self, "num_layers", num_layers, 1)
        self._mode, self._bidirectional = choice(self, "mode", mode, GATES), bool(bidirectional)
        self._dropout, self._get_next_state = number(self, "dropout", dropout, 0, 1), get_next_state
        self._layout = num_hidden, num_layers, mode, self._bidirectional
        self._gate_names, self._forget_bias = GATES[mode], forget_bias
        self._parameter = self.params.get(
            "parameters", init=FusedRNN(None, *self._layout, forget_bias)
        )

    @property
    def state_info(self) -> list[Any]:
        shape = (self._num_layers * (1 + self._bidirectional), 0, self._num_hidden)
        count = 2 if self._mode == "lstm" else 1
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(count)]

    def unpack_weights(self, args: Weights) -> Weights:
        args = dict(args)
        flat = taken(args, str(self._parameter.name))
        for name, place, shape in part_places(flat.size, *self._layout):
            args[self._prefix + name] = flat[place].reshape(shape).copy()
        return args

    def pack_weights(self, args: Weights) -> Weights:
        args, parts = dict(args), []
        inputs = taken(dict(args), f"{self._prefix}l0_i2h{self._gate_names[0]}_weight").shape[-1]
        for name, shape in part_shapes(inputs, *self._layout):
            parts.append(taken(args, self._prefix + name))
            if parts[-1].shape != shape:
                refuse("pack_weights", self._prefix + name, str(shape), parts[-1].shape)
        flat = nd.concat(*(part.reshape(-1) for part in parts), dim=0)
        return {**args, str(self._parameter.name): flat}

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        raise NotImplementedError("FusedRNNCell needs the whole sequence. Use unroll, or unfuse.")

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        def turned(x: Symbol) -> Symbol:
            return sym.swapaxes(x, dim1=0, dim2=1) if layout == "NTC" else x

        output, *states = sym.RNN(  # type: ignore[misc]  # There are at most two states.
            turned(as_sequence(length, inputs, layout, True)),
            self._parameter,
            *states,
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        if states:  # `Module` finds their batch axis by this. The output's is the same.
            states[0]._set_attr(__layout__="LNC")
        return as_sequence(length, turned(output), layout, merge), states

    def unfuse(self) -> SequentialRNNCell:
        """Return the same layers as cells that take single steps. They read `unpack_weights`."""

        def cell(name: str) -> BaseRNNCell:
            units, prefix = self._num_hidden, f"{self._prefix}{name}_"
            if self._mode == "lstm":
                return LSTMCell(units, prefix, forget_bias=self._forget_bias)
            if self._mode == "gru":
                return GRUCell(units, prefix)
            return RNNCell(units, self._mode.removeprefix("rnn_"), prefix)

        stack = SequentialRNNCell()
        for at in range(self._num_layers):
            layer = cell(f"l{at}")
            if self._bidirectional:
                layer = BidirectionalCell(layer, cell(f"r{at}"), None, f"{self._prefix}bi_l{at}_")
            stack.add(layer)
            if self._dropout and at < self._num_layers - 1:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{at}_"))
        return stack
