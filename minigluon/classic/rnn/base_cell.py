"""What all symbolic cells have: variables, first states, unrolling, and weights by gate."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetError, MXNetValueError
from minigluon.support.arguments import choice, refuse
from minigluon.symbol import Symbol

Weights = Mapping[str, nd.NDArray]
Step = tuple[Any, list[Any]]  # Outputs, and the next states.
Merge = bool | None  # See `merge_outputs` of `unroll`.


class RNNParams:
    """Variables by name. Cells that have the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """Return the variable `prefix + name`, made with `kwargs` if it is new."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = sym.var(name, **kwargs)
        return self._params[name]


def time_axis(layout: str) -> int:
    return choice("unroll", "layout", layout, ("NTC", "TNC")).index("T")


def as_sequence(length: int, inputs: Any, layout: str, merge: Merge) -> Any:
    """Return the steps as one symbol if `merge`, as a list if it is False, or else unchanged."""
    axis = time_axis(layout)
    if isinstance(inputs, Symbol) and len(inputs) == 1:
        if merge is False:
            return list(sym.split(inputs, axis=axis, num_outputs=length, squeeze_axis=True))
        return inputs
    if not isinstance(inputs, list | tuple) or len(inputs) != length:
        refuse("unroll", "inputs", f"one symbol, or a list of {length}", inputs)
    if not merge:
        return inputs
    return sym.concat(*(sym.expand_dims(x, axis=axis) for x in inputs), dim=axis)


def taken(args: dict[str, nd.NDArray], name: str) -> nd.NDArray:
    if name not in args:
        raise MXNetValueError(f"the weights have no {name!r}; they have {list(args)!s:.300}")
    return args.pop(name)


class BaseRNNCell:
    """One step of a recurrent network. A subclass defines `__call__` and `state_info`."""

    _gate_names: tuple[str, ...] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, RNNParams(prefix) if params is None else params
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Start numbering steps and states again, for another graph."""
        self._init_counter = self._counter = -1
        for cell in getattr(self, "_cells", ()):
            cell.reset()

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        """Return the output of one step, and the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """For each state, its "shape", with 0 for the batch size, and its "__layout__"."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Callable[..., Symbol] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        """Return the first states, each from `func(name=..., shape=..., **kwargs)`."""
        if self._modified:
            raise MXNetError("begin_state: this cell is wrapped. Ask the cell around it.")
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append(func(name=name, **{**kwargs, **(info or {})}))
        return states

    def _gate_groups(self) -> list[tuple[str, list[str]]]:
        """Return the name of each array that joins gates, with the names of its parts."""
        pairs = itertools.product(("i2h", "h2h"), ("weight", "bias")) if self._gate_names else ()
        stems = [(self._prefix + source, kind) for source, kind in pairs]
        return [(f"{x}_{y}", [f"{x}{gate}_{y}" for gate in self._gate_names]) for x, y in stems]

    def unpack_weights(self, args: Weights) -> Weights:
        """Return `args` with an array for each of this cell's gates, which fused cells read too."""
        args = dict(args)
        for name, parts in self._gate_groups():
            joined = taken(args, name)
            rows = len(joined) // len(parts)
            args |= {x: joined[at * rows : (at + 1) * rows].copy() for at, x in enumerate(parts)}
        return args

    def pack_weights(self, args: Weights) -> Weights:
        """Undo `unpack_weights`."""
        args = dict(args)
        for name, parts in self._gate_groups():
            args[name] = nd.concat(*(taken(args, part) for part in parts), dim=0)
        return args

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        """Run `length` steps over a list of symbols, or one in `layout`. Return outputs and states.

        The outputs are one symbol with `merge_outputs`, a list if it is False, and with None
        whichever costs less.
        """
        self.reset()
        states = self.begin_state() if begin_state is None else begin_state
        return self._unroll(length, inputs, states, layout, merge_outputs)

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Merge) -> Step:
        outputs = []
        for step in as_sequence(length, inputs, layout, False):
            output, states = self(step, states)
            outputs.append(output)
        return as_sequence(length, outputs, layout, merge), states

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Symbol:
        if isinstance(activation, str):
            return sym.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)
