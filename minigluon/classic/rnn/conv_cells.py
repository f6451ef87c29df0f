"""Cells whose projections are convolutions."""

from __future__ import annotations

import functools
from typing import Any

from minigluon import symbol as sym
from minigluon.base import Shape
from minigluon.classic.rnn.base_cell import RNNParams
from minigluon.classic.rnn.dense_cells import GatedCell
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol
from minigluon.symbol.fused_weights import GATES

_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


class BaseConvRNNCell(GatedCell):
    """A cell for inputs of `input_shape`, batch included, with `num_hidden` channels of state.

    The state's convolution is padded to keep its size, so `h2h_kernel` is odd.
    """

    _default_prefix = ""

    def __init__(
        self,
        input_shape: Shape,
        num_hidden: int,
        h2h_kernel: Shape = (3, 3),
        h2h_dilate: Shape = (1, 1),
        i2h_kernel: Shape = (3, 3),
        i2h_stride: Shape = (1, 1),
        i2h_pad: Shape = (1, 1),
        i2h_dilate: Shape = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            num_hidden,
            activation,
            self._default_prefix if prefix is None else prefix,
            params,
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        if not all(size % 2 for size in h2h_kernel):
            refuse(self, "h2h_kernel", "odd sizes", h2h_kernel)
        pad = tuple(step * (size - 1) // 2 for step, size in zip(h2h_dilate, h2h_kernel))
        self._i2h = {
            "kernel": i2h_kernel,
            "stride": i2h_stride,
            "pad": i2h_pad,
            "dilate": i2h_dilate,
        }
        self._h2h = {"kernel": h2h_kernel, "pad": pad, "dilate": h2h_dilate}
        self._conv_layout, self._channel_axis = conv_layout, conv_layout.find("C")
        trial = sym.Convolution(
            sym.var("data"), num_filter=num_hidden, layout=conv_layout, name="trial", **self._i2h
        )
        self._state_shape = (0, *trial.infer_shape(data=(1, *input_shape[1:]))[1][0][1:])

    def _one_state(self) -> dict[str, Any]:
        return {"shape": self._state_shape, "__layout__": self._conv_layout}

    def _project(self, inputs: Symbol, state: Symbol, name: str) -> tuple[Symbol, Symbol]:
        filters = self._num_hidden * len(self._gate_names)
        convolve = functools.partial(sym.Convolution, num_filter=filters, layout=self._conv_layout)
        return (
            convolve(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h),
            convolve(state, self._hW, self._hB, name=f"{name}h2h", **self._h2h),
        )


class ConvRNNCell(BaseConvRNNCell):
    """`RNNCell` with convolutions."""

    _gate_names, _default_prefix = GATES["rnn_tanh"], "ConvRNN_"
    __call__ = GatedCell._plain_step


class ConvLSTMCell(BaseConvRNNCell):
    """`LSTMCell` with convolutions, and `activation` in place of tanh."""

    _gate_names, _default_prefix = GATES["lstm"], "ConvLSTM_"
    __call__ = GatedCell._lstm_step


class ConvGRUCell(BaseConvRNNCell):
    """`GRUCell` with convolutions, and `activation` in place of tanh."""

    _gate_names, _default_prefix = GATES["gru"], "ConvGRU_"
    __call__ = GatedCell._gru_step
