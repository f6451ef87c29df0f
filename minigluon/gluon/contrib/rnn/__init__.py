"""Further recurrent cells: projected, variationally dropped, and convolutional."""

from minigluon.gluon.contrib.rnn import conv_rnn_cell
from minigluon.gluon.contrib.rnn.conv_rnn_cell import *  # noqa: F403
from minigluon.gluon.contrib.rnn.rnn_cell import LSTMPCell, VariationalDropoutCell

__all__ = ["LSTMPCell", "VariationalDropoutCell"]
__all__ += conv_rnn_cell.__all__
