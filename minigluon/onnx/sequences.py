"""Forms for recurrent layers and padded sequences."""

from __future__ import annotations

import math
from collections import defaultdict

from minigluon.base import int32, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import Call, Tensors, form, lacks
from minigluon.ops.recurrent import Architecture

# For each mode: the node, and which of our gates takes each of its places.
_CELLS = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnn_tanh": ("RNN", [0]),
    "rnn_relu": ("RNN", [0]),
}


def _lengths(g: Builder, lengths: Tensor, x: Tensor, axis: int) -> Tensor:
    return g.Clip(g.cast(lengths, int64), 0, g.Squeeze(g.size(x, axis)))


def _weights(g: Builder, c: Call, network: Architecture) -> dict[tuple[int, str], list[Tensor]]:
    """Cut the flat parameters up by layer and name. Each direction has a leading axis of 1."""
    gates, start = _CELLS[c.mode][1], 0
    weights = defaultdict(list)
    for unit, name, shape in network.flat_order(c.data.traced[2]):
        part = g.cut(c.parameters, 0, start, start + math.prod(shape))
        part = g.Gather(g.Reshape(part, [len(gates), -1]), gates, axis=0)
        weights[unit // network.directions, name].append(g.Reshape(part, [1, *shape]))
        start += math.prod(shape)
    return weights


@form("RNN")
def _recurrent(g: Builder, c: Call) -> Tensors:
    lacks(c, "projection_size", "lstm_state_clip_min", "lstm_state_clip_max")
    ways, x = 1 + c.bidirectional, c.data
    weights = _weights(g, c, Architecture(c.mode, c.state_size, c.num_layers, ways, None))
    options = {"hidden_size": c.state_size, "direction": ("forward", "bidirectional")[ways - 1]}
    options |= {"linear_before_reset": 1} if c.mode == "gru" else {}
    options |= {"activations": ["Relu"] * ways} if c.mode == "rnn_relu" else {}
    given = [c.state, c.state_cell] if c.mode == "lstm" else [c.state]
    batch = g.size(x, 1)
    added = g.Max(g.Sub(1, batch), 0)  # ONNX Runtime aborts on an empty batch, so it gets a row.
    states = [g.Pad(g.Expand(state, [1, batch, 1]), [0, 0, 0, 0, added, 0]) for state in given]
    x = g.Pad(x, [0, 0, 0, 0, added, 0])
    lengths = None
    if c.use_sequence_length:  # By position, MXNet skips an absent state_cell.
        lengths = g.Pad(_lengths(g, c.sequence_length or c.state_cell, x, 0), [0, added])
        lengths = g.cast(lengths, int32)
    finals = []
    for layer in range(c.num_layers):
        w, r, *biases = (
            g.Concat(*weights[layer, name], axis=0)
            for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )
        first = [g.cut(state, 0, layer * ways, (layer + 1) * ways) for state in states]
        inputs = [x, w, r, g.Concat(*biases, axis=1), lengths, *first]
        y, *last = g.several(_CELLS[c.mode][0], 1 + len(states), *inputs, **options)
        x = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, ways * c.state_size])
        if lengths:  # An empty sample keeps its states, where runtimes give zeros.
            began = g.along(g.Greater(lengths, 0), 1, 3)
            last = [g.Where(began, new, old) for new, old in zip(last, first)]
        finals.append(last)
    results = [x, *(g.Concat(*kind, axis=0) for kind in zip(*finals))] if c.state_outputs else [x]
    return [g.cut(result, 1, None, batch) for result in results]


def _steps_and_ends(g: Builder, c: Call) -> tuple[Tensor, Tensor]:
    steps = g.count_to(g.size(c.data, c.axis), c.axis, c.data.ndim)
    return steps, g.along(_lengths(g, c.sequence_length, c.data, c.axis), 1 - c.axis, c.data.ndim)


@form("SequenceMask")
def _mask(g: Builder, c: Call) -> Tensors:
    if not c.use_sequence_length:
        return c.data
    return g.Where(g.Less(*_steps_and_ends(g, c)), c.data, c.value)


@form("SequenceLast")
def _last(g: Builder, c: Call) -> Tensors:
    if not c.use_sequence_length:
        return g.ReduceSum(g.cut(c.data, c.axis, -1, None), [c.axis], keepdims=0)  # 0 if empty.
    steps, ends = _steps_and_ends(g, c)
    return g.ReduceSum(g.Where(g.Equal(steps, g.Sub(ends, 1)), c.data, 0), [c.axis], keepdims=0)


@form("SequenceReverse")
def _reverse(g: Builder, c: Call) -> Tensors:
    if not c.use_sequence_length:
        return g.cut(c.data, c.axis, None, None, -1)
    steps, ends = _steps_and_ends(g, c)
    places = g.Where(g.Less(steps, ends), g.Sub(g.Sub(ends, 1), steps), steps)
    return g.GatherElements(c.data, g.Expand(places, g.Shape(c.data)), axis=c.axis)
