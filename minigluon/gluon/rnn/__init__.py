"""Recurrent networks: layers that run over a whole sequence, and cells that compute one step."""

from minigluon.gluon.rnn.basic_cells import GRUCell, LSTMCell, RNNCell
from minigluon.gluon.rnn.container_cells import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
)
from minigluon.gluon.rnn.modifier_cells import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from minigluon.gluon.rnn.rnn_cell import HybridRecurrentCell, RecurrentCell
from minigluon.gluon.rnn.rnn_layer import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
