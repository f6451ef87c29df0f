"""Cells whose products are convolutions (Shi et al., 2015), so that a state is a feature map.

`input_shape` is that of one sample in `conv_layout`. The state has `hidden_channels` channels,
and the size that the input convolution gives. The sizes in `h2h_kernel` are odd, so that padding
can keep that size. `activation` is a name that `nn.Activation` knows, or a function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.gluon.nn.windows import LAYOUTS, Sizes, sizes
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.rnn import HybridRecurrentCell
from minigluon.gluon.rnn.states import StateInfo
from minigluon.ops.cell_formulas import Operations, lstm
from minigluon.support.arguments import choice, integer, refuse

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _ConvCell(HybridRecurrentCell):
    _axes: int
    _kind: str
    _gates = 1
    _states = 1

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = 0,
        i2h_dilate: Sizes = 1,
        h2h_dilate: Sizes = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        axes, layouts = self._axes, LAYOUTS[self._axes]
        self._conv_layout = choice(self, "conv_layout", conv_layout or layouts[0], layouts)
        self._channel_axis = self._conv_layout.index("C")
        self._hidden_channels = integer(self, "hidden_channels", hidden_channels, low=1)
        self._activation = activation
        i2h = {
            "kernel": sizes(self, "i2h_kernel", i2h_kernel, axes, 1),
            "dilate": sizes(self, "i2h_dilate", i2h_dilate, axes, 1),
            "pad": sizes(self, "i2h_pad", i2h_pad, axes, 0),
        }
        h2h = {
            "kernel": sizes(self, "h2h_kernel", h2h_kernel, axes, 1),
            "dilate": sizes(self, "h2h_dilate", h2h_dilate, axes, 1),
        }
        if not all(size % 2 for size in h2h["kernel"]):
            refuse(self, "h2h_kernel", "odd, so that the state keeps its size", h2h_kernel)
        h2h["pad"] = tuple(reach // 2 for reach in _reaches(h2h))
        self._i2h, self._h2h = i2h, h2h

        extent = list(sizes(self, "input_shape", input_shape, axes + 1, 0))
        self._in_channels = extent.pop(self._channel_axis - 1)
        extent = [n + 2 * pad - reach for n, pad, reach in zip(extent, i2h["pad"], _reaches(i2h))]
        if min(extent) < 1:
            refuse(self, "input_shape", "as large as i2h_kernel, with its padding", input_shape)
        self._state_shape = self._with_channels(extent, self._hidden_channels)
        rows = self._gates * self._hidden_channels
        from_inputs = self._with_channels(i2h["kernel"], self._in_channels)
        from_state = self._with_channels(h2h["kernel"], self._hidden_channels)
        self.i2h_weight = self._parameter("i2h_weight", i2h_weight_initializer, rows, *from_inputs)
        self.h2h_weight = self._parameter("h2h_weight", h2h_weight_initializer, rows, *from_state)
        self.i2h_bias = self._parameter("i2h_bias", i2h_bias_initializer, rows)
        self.h2h_bias = self._parameter("h2h_bias", h2h_bias_initializer, rows)

    def _with_channels(self, extent: Sequence[int], channels: int) -> tuple[int, ...]:
        return (channels, *extent) if self._channel_axis == 1 else (*extent, channels)

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def __repr__(self) -> str:
        widths = f"{self._in_channels or None} -> {self._gates * self._hidden_channels}"
        return f"{type(self).__name__}({widths}, {self._activation}, {self._conv_layout})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._states)]

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any,
        i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any,
    ) -> Any:  # fmt: skip
        states = self._checked(states, inputs)
        options = {"num_filter": self._gates * self._hidden_channels, "layout": self._conv_layout}
        from_inputs = F.Convolution(inputs, i2h_weight, i2h_bias, **self._i2h, **options)
        from_state = F.Convolution(states[0], h2h_weight, h2h_bias, **self._h2h, **options)
        states = self._advance(F, from_inputs, from_state, states)
        if named := self._named(F, "out"):
            states[0] = F.identity(states[0], **named)
        return states[0], states

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        """Return the next states, given the two convolutions."""
        raise NotImplementedError

    def _split(self, F: Any, gates: Any) -> Any:
        return F.split(gates, num_outputs=self._gates, axis=self._channel_axis)


def _reaches(window: dict[str, tuple[int, ...]]) -> list[int]:
    """Return how far a window's last element lies from its first, along each axis."""
    return [(size - 1) * gap for size, gap in zip(window["kernel"], window["dilate"])]


class _ConvRNNCell(_ConvCell):
    _kind = "rnn"

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        return [self._get_activation(F, F.elemwise_add(from_inputs, from_state), self._activation)]


class _ConvLSTMCell(_ConvCell):
    _kind, _gates, _states = "lstm", 4, 2

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        def activated(x: Any, part: str) -> Any:
            return x if part == "c" else self._get_activation(F, x, self._activation)

        enter, forget, new, leave = self._split(F, F.elemwise_add(from_inputs, from_state))
        gates = enter, forget, activated(new, ""), leave  # These cells activate that part first.
        return lstm(gates, states[1], Operations(lambda x, _: F.sigmoid(x), activated))


class _ConvGRUCell(_ConvCell):
    _kind, _gates = "gru", 3

    def _advance(self, F: Any, from_inputs: Any, from_state: Any, states: list[Any]) -> list[Any]:
        reset_x, update_x, new_x = self._split(F, from_inputs)
        reset_h, update_h, new_h = self._split(F, from_state)
        update = F.sigmoid(F.elemwise_add(update_x, update_h))
        new = new_x + F.sigmoid(reset_x + reset_h) * new_h
        # `cell_formulas.gru` works in another order, which would show in the kernels.
        return [(1 - update) * self._get_activation(F, new, self._activation) + update * states[0]]


class Conv1DRNNCell(_ConvRNNCell):
    """`RNNCell` with 1-D convolutions, by default in layout NCW."""

    _axes = 1


class Conv2DRNNCell(_ConvRNNCell):
    """`RNNCell` with 2-D convolutions, by default in layout NCHW."""

    _axes = 2


class Conv3DRNNCell(_ConvRNNCell):
    """`RNNCell` with 3-D convolutions, by default in layout NCDHW."""

    _axes = 3


class Conv1DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with 1-D convolutions, by default in layout NCW."""

    _axes = 1


class Conv2DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with 2-D convolutions, by default in layout NCHW."""

    _axes = 2


class Conv3DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with 3-D convolutions, by default in layout NCDHW."""

    _axes = 3


class Conv1DGRUCell(_ConvGRUCell):
    """`GRUCell` with 1-D convolutions, by default in layout NCW."""

    _axes = 1


class Conv2DGRUCell(_ConvGRUCell):
    """`GRUCell` with 2-D convolutions, by default in layout NCHW."""

    _axes = 2


class Conv3DGRUCell(_ConvGRUCell):
    """`GRUCell` with 3-D convolutions, by default in layout NCDHW."""

    _axes = 3
