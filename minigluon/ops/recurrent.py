"""The `RNN` operator: for each layer and direction, one product for all inputs, then a loop."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.activations import dropout
from minigluon.ops.attributes import at_least
from minigluon.ops.cell_formulas import Operations, gru, lstm
from minigluon.ops.joining import concat, stack
from minigluon.ops.products import dot
from minigluon.ops.record import Settings
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index
from minigluon.ops.scope import Scope
from minigluon.ops.sequence import LENGTHS, without_padding
from minigluon.ops.slicing import split

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The sizes of a recurrent network. A unit is one direction of one layer."""

    mode: str
    hidden: int
    layers: int
    directions: int
    projection: int | None

    @property
    def width(self) -> int:
        """The channels of a unit's output."""
        return self.projection or self.hidden

    def state_shapes(self, batch: int) -> dict[str, Shape]:
        units = self.layers * self.directions
        cell = {"state_cell": (units, batch, self.hidden)} if self.mode == "lstm" else {}
        return {"state": (units, batch, self.width), **cell}

    def unit_name(self, unit: int) -> str:
        """Return "l0" for the first layer's forward direction, "r0" for its backward one..."""
        layer, direction = divmod(unit, self.directions)
        return f"{'lr'[direction]}{layer}"

    def unit_shapes(self, unit: int, channels: int) -> dict[str, Shape]:
        """Return the shapes of one unit's parameters, for data with that many `channels`."""
        rows = GATES[self.mode] * self.hidden
        inputs = channels if unit < self.directions else self.directions * self.width
        shapes: dict[str, Shape] = {
            "i2h_weight": (rows, inputs),
            "h2h_weight": (rows, self.width),
            "i2h_bias": (rows,),
            "h2h_bias": (rows,),
        }
        return shapes | ({"h2r_weight": (self.width, self.hidden)} if self.projection else {})

    def flat_order(self, channels: int) -> Iterator[tuple[int, str, Shape]]:
        """Yield the unit, name and shape of each part of the flat parameter vector, in turn."""
        for kind in ("weight", "bias"):
            for unit in range(self.layers * self.directions):
                for name, shape in self.unit_shapes(unit, channels).items():
                    if name.endswith(kind):
                        yield unit, name, shape

    def size(self, channels: int) -> int:
        return sum(math.prod(shape) for _, _, shape in self.flat_order(channels))


def _architecture(
    mode: str, size: int | None, layers: int | None, bidirectional: bool, projection: int | None
) -> Architecture:
    if projection is not None and mode != "lstm":
        raise MXNetError(f"projection_size needs mode='lstm', got {mode!r}")
    return Architecture(
        mode,
        at_least(1, "state_size", size),
        at_least(1, "num_layers", layers),
        1 + bidirectional,
        None if projection is None else at_least(1, "projection_size", projection),
    )


@dataclasses.dataclass(frozen=True)
class Clipping:
    """The range that an LSTM's cell state is kept in, and whether NaN is moved into it."""

    low: float | None
    high: float | None
    nan: bool

    def check(self, mode: str) -> None:
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        if bounds and mode != "lstm":
            raise MXNetError(f"clipping the state needs mode='lstm', got {mode!r}")
        if bounds and not bounds[0] <= bounds[-1]:
            raise MXNetError(f"state_clip_min must not exceed state_clip_max, got {bounds}")
        if self.nan and not bounds:
            raise MXNetError("state_clip_nan needs state_clip_min or state_clip_max")

    def __call__(self, cell: Value) -> Value:
        bounds = {"maximum": self.low, "minimum": self.high}
        for how, bound in bounds.items():
            if bound is not None:
                cell = ir.where(apply("ne", cell, cell), bound, cell) if self.nan else cell
                cell = apply(how, cell, bound)
        return cell


def _gates(x: Value, count: int) -> list[Value]:
    parts = split(x, count)
    assert isinstance(parts, list)
    return parts


def _step(
    mode: str, inputs: Value, recurrent: Value, states: list[Value], clip: Clipping
) -> list[Value]:
    """Return the next states, given this step's `inputs` W x + b and `recurrent` U h + d."""
    do = Operations(lambda x, _: apply("sigmoid", x), lambda x, _: apply("tanh", x))
    if mode == "gru":
        reset_x, update_x, new_x = _gates(inputs, 3)
        reset_h, update_h, new_h = _gates(recurrent, 3)
        update, reset = apply("sigmoid", update_x + update_h), apply("sigmoid", reset_x + reset_h)
        return [gru(update, reset, new_x, new_h, states[0], do)]
    if mode == "lstm":
        # Added gate by gate, what backward needs has the states' shape, and shares their kernel.
        gates = [x + h for x, h in zip(_gates(inputs, 4), _gates(recurrent, 4))]
        return lstm(gates, states[1], do._replace(add=lambda a, b, _: clip(a + b)))
    return [apply(mode.removeprefix("rnn_"), inputs + recurrent)]


def _run_unit(
    mode: str,
    x: Value,
    states: list[Value],
    weights: dict[str, Value],
    clip: Clipping,
    valid: Value | None,
    reverse: bool,
) -> tuple[Value, list[Value]]:
    """Return one unit's outputs and final states. A state stands still where it is not `valid`."""

    def body(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        product, i2h_bias, h2h_bias, *mask = slices
        recurrent = dot(states[0], weights["h2h_weight"], transpose_b=True) + h2h_bias
        following = _step(mode, product + i2h_bias, recurrent, states, clip)
        if "h2r_weight" in weights:
            following[0] = dot(following[0], weights["h2r_weight"], transpose_b=True)
        if mask:
            following = [ir.where(mask[0], new, old) for new, old in zip(following, states)]
        return following, following[:1]

    products = dot(x, weights["i2h_weight"], transpose_b=True)
    # As sequences, the biases get their gradients from one sum after the loop, not one a step.
    biases = [ir.broadcast_to(weights[name], products.shape) for name in ("i2h_bias", "h2h_bias")]
    masks = [] if valid is None else [valid]
    finals, (outputs,) = ir.scan(body, states, [products, *biases, *masks], reverse=reverse)
    return outputs if valid is None else ir.where(valid, outputs, 0), finals


def _unpack(parameters: Value, network: Architecture, data: Value) -> list[dict[str, Value]]:
    """Cut the flat vector into each unit's parameters."""
    channels = data.shape[2]
    if parameters.shape != (network.size(channels),):
        fixed = network.size(0)
        suited, rest = divmod(parameters.size - fixed, network.size(1) - fixed)
        hint = ""
        if suited > 0 and suited != channels and not rest:
            hint = f", which suits an input size of {suited}"
        raise MXNetError(
            f"parameters must have shape {(network.size(channels),)} for data with an input size "
            f"of {channels}, got {parameters}{hint}"
        )
    units: list[dict[str, Value]] = [{} for _ in range(network.layers * network.directions)]
    start = 0
    for unit, name, shape in network.flat_order(channels):
        part = ir.slices(parameters, [slice(start, start + math.prod(shape))])
        units[unit][name] = ir.widen(ir.reshape(part, shape))
        start += part.size
    return units


def _like_data(x: Value, name: str, data: Value, remedy: str) -> Value:
    if x.dtype != data.dtype:
        raise MXNetError(f"{name} is {x} but data is {data}; their dtypes must match. {remedy}")
    return x


def _weights(
    data: Type,
    state_size: int | None,
    num_layers: int | None,
    bidirectional: bool,
    mode: str,
    projection_size: int | None,
    use_sequence_length: bool,
    **_: Any,
) -> dict[str, Shape]:
    network = _architecture(mode, state_size, num_layers, bidirectional, projection_size)
    _steps, batch, channels = checks.with_axes(data, 3).shape
    lengths: dict[str, Shape] = {"sequence_length": (batch,)} if use_sequence_length else {}
    return {"parameters": (network.size(channels),), **network.state_shapes(batch), **lengths}


def _output_names(settings: Settings) -> list[str]:
    if not settings["state_outputs"]:
        return ["output"]
    if settings["mode"] == "lstm":
        return ["output", "state_output", "statecell_output"]
    return ["output", "state_output"]


@operator(
    "RNN",
    weights=_weights,
    amp="narrow",
    outputs=_output_names,
    needs={"state_cell": lambda s: s["mode"] == "lstm", **LENGTHS},
    trains=lambda s: s["p"] > 0,
)
def rnn(
    data: Value,
    parameters: Value,
    state: Value,
    state_cell: Value | None = None,
    sequence_length: Index | None = None,
    state_size: int | None = None,
    num_layers: int | None = None,
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"] | None = None,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    *,
    scope: Scope,
) -> Value | list[Value]:
    """Run recurrent layers over `data`, of shape (time, batch, channels).

    The result is (time, batch, directions * width), where the width is `projection_size` or else
    `state_size`. With `state_outputs` it comes in a list, followed by the final states.
    `state` is (layers * directions, batch, width); an LSTM's `state_cell` ends in `state_size`.
    `parameters` is flat: the weights by layer, then direction, then i2h, h2h and h2r, and after
    them the biases in that order. `gluon.rnn.RNN`, `LSTM` and `GRU` give each mode's formulas.

    Data, parameters and states have one dtype; 16-bit ones are computed and carried in float32.
    In training, dropout of rate `p` comes between the layers. With `use_sequence_length`, steps
    from a sample's length onward give zeros and leave its states as they are.
    """
    if mode is None:
        raise MXNetError(f"mode is required: one of {tuple(GATES)}")
    if not 0 <= p <= 1:
        raise MXNetError(f"p must be from 0 to 1, got {p}")
    network = _architecture(mode, state_size, num_layers, bidirectional, projection_size)
    clip = Clipping(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    clip.check(mode)
    if mode != "lstm" and use_sequence_length and sequence_length is None:
        state_cell, sequence_length = None, state_cell  # By position, MXNet skips absent arrays.
    checks.switched(state_cell, "state_cell", mode == "lstm", f"mode={mode!r}")
    switch = f"use_sequence_length={use_sequence_length}"
    checks.switched(sequence_length, "sequence_length", use_sequence_length, switch)

    batch = checks.with_axes(checks.floating(data), 3).shape[1]
    remedy = f"Use .astype('{parameters.dtype.name}') on the data, or cast the layer."
    units = _unpack(_like_data(parameters, "parameters", data, remedy), network, data)
    remedy = f"Use .astype('{data.dtype.name}') on the state, or let the layer make its own."
    initial = [
        ir.widen(checks.shaped(_like_data(given, name, data, remedy), shape, name))
        for given, (name, shape) in zip((state, state_cell), network.state_shapes(batch).items())
        if given is not None
    ]
    x, valid = ir.widen(data), None
    if sequence_length is not None:
        x, valid = without_padding(x, sequence_length, "sequence_length")

    finals = []
    for layer in range(network.layers):
        x = dropout(x, p, scope=scope) if layer and p and scope.training else x
        outputs = []
        for direction in range(network.directions):
            unit = layer * network.directions + direction
            states = [
                ir.reshape(ir.slices(s, [slice(unit, unit + 1)]), s.shape[1:]) for s in initial
            ]
            output, states = _run_unit(mode, x, states, units[unit], clip, valid, direction == 1)
            outputs.append(output)
            finals.append(states)
        x = ir.concatenate(outputs, 2)
    if not state_outputs:
        return ir.cast(x, data.dtype)
    return [ir.cast(y, data.dtype) for y in (x, *(stack(*kind) for kind in zip(*finals)))]


@operator("_rnn_param_concat")
def join_parameters(*data: Value, dim: int = 1, num_args: int | None = None) -> Value:
    """Join flattened weights and biases into the `parameters` of `RNN`."""
    return concat(*data, dim=dim, num_args=num_args)
