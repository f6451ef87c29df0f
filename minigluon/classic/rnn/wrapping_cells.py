"""Cells that stack, pair or alter other cells."""

from __future__ import annotations

import itertools
from typing import Any

from minigluon import symbol as sym
from minigluon.base import MXNetError
from minigluon.classic.rnn.base_cell import (
    BaseRNNCell,
    Merge,
    RNNParams,
    Step,
    Weights,
    as_sequence,
)
from minigluon.support.arguments import number, refuse
from minigluon.symbol import Symbol


class _Holder(BaseRNNCell):
    """A cell whose states and weights are those of its `_cells`."""

    def __init__(self, params: RNNParams | None = None) -> None:
        self._cells: list[Any] = []
        super().__init__("", params)

    def _hold(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self._params._params.update(cell._params._params)

    def _states_by_cell(self, states: Any) -> list[list[Symbol]]:
        if len(states) != len(self.state_info):
            refuse(self, "states", f"a list of {len(self.state_info)}", states)
        remaining = iter(states)
        return [list(itertools.islice(remaining, len(cell.state_info))) for cell in self._cells]

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Any = sym.zeros, **kwargs: Any) -> list[Symbol]:
        return [state for cell in self._cells for state in cell.begin_state(func, **kwargs)]

    def unpack_weights(self, args: Weights) -> Weights:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: Weights) -> Weights:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return args


class SequentialRNNCell(_Holder):
    """A stack of cells, each of which takes the output of the one before."""

    def add(self, cell: BaseRNNCell) -> None:
        self._hold(cell)

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        self._counter += 1
        following = []
        for cell, own in zip(self._cells, self._states_by_cell(states)):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        following = []
        for at, (cell, own) in enumerate(zip(self._cells, self._states_by_cell(states)), 1):
            is_last = at == len(self._cells)
            inputs, own = cell.unroll(length, inputs, own, layout, merge if is_last else None)
            following += own
        return inputs, following


class BidirectionalCell(_Holder):
    """Unrolls `l_cell` forward and `r_cell` backward, and joins their outputs.

    As in MXNet, the last states come as two lists, one from each cell.
    """

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._hold(l_cell)
        self._hold(r_cell)

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        raise NotImplementedError("BidirectionalCell needs the whole sequence. Use unroll.")

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        steps = as_sequence(length, inputs, layout, False)
        first = self._states_by_cell(states)
        left, left_states = self._cells[0].unroll(length, steps, first[0], layout, merge)
        right, right_states = self._cells[1].unroll(length, steps[::-1], first[1], layout, merge)
        if merge is None:
            merge = isinstance(left, Symbol) and isinstance(right, Symbol)
        left, right = (as_sequence(length, x, layout, bool(merge)) for x in (left, right))
        if merge:
            right = sym.reverse(right, axis=layout.index("T"))
            outputs = sym.concat(left, right, dim=2, name=f"{self._output_prefix}out")
        else:
            outputs = [
                sym.concat(*pair, dim=1, name=f"{self._output_prefix}t{at}")
                for at, pair in enumerate(zip(left, reversed(right)))
            ]
        return outputs, [left_states, right_states]


class DropoutCell(BaseRNNCell):
    """Applies dropout to its input, and has no state."""

    def __init__(
        self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self.dropout = number(self, "dropout", dropout, 0, 1)

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        inputs = as_sequence(length, inputs, layout, merge)
        if isinstance(inputs, Symbol):
            return self(inputs, [])
        return super()._unroll(length, inputs, states, layout, merge)


class ModifierCell(_Holder):
    """The base of cells that alter `base_cell`, which is then to be used only through them."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__(base_cell._params)
        self.base_cell, base_cell._modified = base_cell, True
        self._cells.append(base_cell)

    def begin_state(self, func: Any = sym.zeros, **kwargs: Any) -> list[Symbol]:
        if self._modified:
            raise MXNetError("begin_state: this cell is wrapped. Ask the cell around it.")
        self.base_cell._modified = False
        try:
            return self.base_cell.begin_state(kwargs.pop("init_sym", func), **kwargs)
        finally:
            self.base_cell._modified = True


class ZoneoutCell(ModifierCell):
    """In training, keeps each unit of the last output, or of a state, with these probabilities."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell) or hasattr(base_cell, "unfuse"):
            refuse(self, "base_cell", "a cell that takes single steps", base_cell)
        self.zoneout_outputs = number(self, "zoneout_outputs", zoneout_outputs, 0, 1)
        self.zoneout_states = number(self, "zoneout_states", zoneout_states, 0, 1)
        super().__init__(base_cell)

    def reset(self) -> None:
        super().reset()
        self.prev_output: Symbol | None = None

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        def mixed(chance: float, new: Symbol, old: Symbol) -> Symbol:
            return sym.where(sym.Dropout(sym.ones_like(new), p=chance), new, old) if chance else new

        output, following = self.base_cell(inputs, states)
        before = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = output = mixed(self.zoneout_outputs, output, before)
        return output, [mixed(self.zoneout_states, *pair) for pair in zip(following, states)]


class ResidualCell(ModifierCell):
    """Adds the input of `base_cell` to its output."""

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        output, states = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, merge)
        merged = isinstance(outputs, Symbol)
        inputs = as_sequence(length, inputs, layout, merged)
        if merged:
            return _plus_residual(outputs, inputs), states
        return list(map(_plus_residual, outputs, inputs)), states


def _plus_residual(output: Symbol, inputs: Symbol) -> Symbol:
    return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")
