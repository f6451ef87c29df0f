"""Recurrent layers, which run over a whole sequence in one call of the `RNN` operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetValueError
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.rnn.states import StateInfo, given_states, known_type, make_states, zeros_for
from minigluon.ops.recurrent import Architecture, Clipping
from minigluon.support.arguments import choice, integer, number, refuse

__all__ = ["GRU", "LSTM", "RNN"]


class RecurrentLayer(HybridBlock):
    """What `RNN`, `LSTM` and `GRU` share.

    Parameters are named by direction ("l" runs forward, "r" backward) and layer: `l0_i2h_weight`.
    """

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        initializers: dict[str, Any],
        dtype: Any,
        projection_size: int | None = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._hidden_size = integer(self, "hidden_size", hidden_size, low=1)
        self._num_layers = integer(self, "num_layers", num_layers, low=1)
        self._layout = choice(self, "layout", layout, ("TNC", "NTC"))
        self._dropout = number(self, "dropout", dropout, 0, 1)
        self._use_sequence_length = bool(use_sequence_length)
        if projection_size is not None:
            projection_size = integer(self, "projection_size", projection_size) or None
        self._network = Architecture(
            mode, self._hidden_size, self._num_layers, 1 + bool(bidirectional), projection_size
        )
        self._clipping = Clipping(None, None, False)
        input_size = integer(self, "input_size", input_size)
        for unit in range(self._num_layers * self._network.directions):
            for kind, shape in self._network.unit_shapes(unit, input_size).items():
                name = self._name_of(unit, kind)
                parameter = self.params.get(
                    name,
                    shape=shape,
                    init=initializers[kind],
                    dtype=dtype,
                    allow_deferred_init=True,
                )
                setattr(self, name, parameter)

    def _name_of(self, unit: int, kind: str) -> str:
        return f"{self._network.unit_name(unit)}_{kind}"

    def __repr__(self) -> str:
        input_size = (self._reg_params["l0_i2h_weight"].shape or (0,))[-1] or None
        parts = [f"{input_size} -> {self._hidden_size}", self._layout]
        if self._num_layers != 1:
            parts.append(f"num_layers={self._num_layers}")
        if self._dropout:
            parts.append(f"dropout={self._dropout}")
        if self._network.directions == 2:
            parts.append("bidirectional")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Return the parameters under the keys of MXNet's files: "_unfused.0.l_cell.i2h_weight"."""
        start, paths = f"{prefix}." if prefix else "", {}
        for name, parameter in self._reg_params.items():
            unit, _, kind = name.partition("_")
            if unit[0] in "lr" and unit[1:].isdigit():
                cell = f"{unit[0]}_cell." if self._network.directions == 2 else ""
                name = f"_unfused.{unit[1:]}.{cell}{kind}"
            paths[start + name] = parameter
        for name, child in self._children.items():
            paths.update(child._collect_params_with_prefix(start + name))
        return paths

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """Return the shape and dtype of each state: (layers * directions, batch_size, channels)."""
        dtype = self._reg_params["l0_h2h_weight"].dtype.name
        shapes = self._network.state_shapes(integer(self, "batch_size", batch_size))
        return [{"shape": shape, "__layout__": "LNC", "dtype": dtype} for shape in shapes.values()]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """Return initial states in the parameters' dtype, each from `func(shape=..., **kwargs)`."""
        return make_states(self.state_info(batch_size), "h0", func, kwargs)

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        """Return the outputs, or if `states` are given, the outputs and the final states."""
        if not isinstance(inputs, Array):
            refuse(self, "inputs", "an NDArray", type(inputs))
        if (kind := known_type(inputs)) and len(kind.shape) != 3:
            refuse(self, "inputs", f"of 3 axes, in layout {self._layout}", kind.shape)
        if self._use_sequence_length != (sequence_length is not None):
            raise MXNetValueError(
                f"{type(self).__name__}: sequence_length must be given if, and only if, the layer "
                f"is made with use_sequence_length=True; here that is {self._use_sequence_length}"
            )
        return super().__call__(inputs, states, sequence_length)

    def infer_shape(self, *args: Any) -> None:
        """Take the input size from the last axis of the first argument."""
        channels = kind.shape[-1] if (kind := known_type(args[0])) else 0
        for unit in range(self._network.directions):
            shape = self._network.unit_shapes(unit, channels)["i2h_weight"]
            self._reg_params[self._name_of(unit, "i2h_weight")].shape = shape

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **params: Any
    ) -> Any:
        network, shapes = self._network, self._network.state_shapes(0).values()
        x = F.swapaxes(inputs, dim1=0, dim2=1) if self._layout == "NTC" else inputs
        if states is None:
            initial = [zeros_for(x, 1, shape) for shape in shapes]
        else:
            initial = given_states(self, states, len(shapes), x, 1)
        parts = [params[self._name_of(unit, kind)] for unit, kind, _ in network.flat_order(0)]
        flat = invoke("_rnn_param_concat", *(part.reshape(-1) for part in parts), dim=0)
        outputs, *finals = F.RNN(
            x,
            flat,
            *initial,
            sequence_length=sequence_length,
            state_size=network.hidden,
            num_layers=network.layers,
            bidirectional=network.directions == 2,
            mode=network.mode,
            p=self._dropout,
            state_outputs=True,  # Without them, MXNet crashes on an exported projection.
            projection_size=network.projection,
            lstm_state_clip_min=self._clipping.low,
            lstm_state_clip_max=self._clipping.high,
            lstm_state_clip_nan=self._clipping.nan,
            use_sequence_length=self._use_sequence_length,
        )
        outputs = F.swapaxes(outputs, dim1=0, dim2=1) if self._layout == "NTC" else outputs
        return outputs if states is None else (outputs, finals)


def _initializers(*given: Any) -> dict[str, Any]:
    return dict(zip(("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"), given))


class RNN(RecurrentLayer):
    """Elman's network: h = activation(W x + b + U h + d), with "relu" or "tanh".

    The layouts, states and options are those of `LSTM`, with one state.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        mode = f"rnn_{choice(self, 'activation', activation, ('relu', 'tanh'))}"
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = _initializers(*weights, i2h_bias_initializer, h2h_bias_initializer)
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__(mode, *settings, initializers, dtype, None, **kwargs)


class LSTM(RecurrentLayer):
    """Long short-term memory. With the four parts i, f, g, o of W x + b + U h + d:

        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Inputs are (time, batch, channels), or batch first with `layout="NTC"`. Outputs are the same
    with directions * hidden_size channels. The states are [h, c], each of shape
    (num_layers * directions, batch, hidden_size). Left out, they are zeros with the dtype and
    device of the inputs, and only the outputs are returned. An `input_size` of 0 is learned.

    `dropout` comes between layers. With `projection_size`, a further weight maps h to that many
    channels. c is clipped to `state_clip_min` and `state_clip_max`, and with `state_clip_nan`
    NaN becomes the lower bound. With `use_sequence_length=True`, each call takes a
    `sequence_length` for each sample, from which on the outputs are 0 and the states stand still.

    >>> layer = LSTM(8, num_layers=2, bidirectional=True)
    >>> layer.initialize()
    >>> outputs, (h, c) = layer(nd.ones((5, 3, 2)), layer.begin_state(batch_size=3))
    >>> outputs.shape, h.shape
    ((5, 3, 16), (4, 3, 8))
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        initializers = _initializers(*weights, *biases, h2r_weight_initializer)
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__("lstm", *settings, initializers, dtype, projection_size, **kwargs)
        self._clipping = Clipping(
            None if state_clip_min is None else number(self, "state_clip_min", state_clip_min),
            None if state_clip_max is None else number(self, "state_clip_max", state_clip_max),
            bool(state_clip_nan),
        )
        try:
            self._clipping.check("lstm")
        except MXNetError as error:
            raise MXNetValueError(f"{type(self).__name__}: {error}") from None


class GRU(RecurrentLayer):
    """Gated recurrent units. With the three parts r, z, n of W x + b and r', z', n' of U h + d:

        new = tanh(n + sigmoid(r + r') * n')
        h = (1 - sigmoid(z + z')) * new + sigmoid(z + z') * h

    The layouts, states and options are those of `LSTM`, with one state.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = _initializers(*weights, i2h_bias_initializer, h2h_bias_initializer)
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__("gru", *settings, initializers, dtype, None, **kwargs)
