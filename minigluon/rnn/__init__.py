"""`mx.rnn`: recurrent cells that build symbols, for `Module`. Blocks have `gluon.rnn`."""

from minigluon.rnn.base_cell import BaseRNNCell, RNNParams
from minigluon.rnn.checkpoints import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from minigluon.rnn.conv_cells import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from minigluon.rnn.dense_cells import GRUCell, LSTMCell, RNNCell
from minigluon.rnn.fused_cell import FusedRNNCell
from minigluon.rnn.io import BucketSentenceIter, encode_sentences
from minigluon.rnn.wrapping_cells import (
    BidirectionalCell,
    DropoutCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "BucketSentenceIter",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
    "do_rnn_checkpoint",
    "encode_sentences",
    "load_rnn_checkpoint",
    "save_rnn_checkpoint",
]
