"""`mx.rnn`: recurrent cells that build symbols, for `Module`. Blocks have `gluon.rnn`."""

from minigluon.classic.rnn.base_cell import BaseRNNCell, RNNParams
from minigluon.classic.rnn.checkpoints import (
    do_rnn_checkpoint,
    load_rnn_checkpoint,
    save_rnn_checkpoint,
)
from minigluon.classic.rnn.conv_cells import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from minigluon.classic.rnn.dense_cells import GRUCell, LSTMCell, RNNCell
from minigluon.classic.rnn.fused_cell import FusedRNNCell
from minigluon.classic.rnn.io import BucketSentenceIter, encode_sentences
from minigluon.classic.rnn.wrapping_cells import (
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
