"""Recurrent networks: layers that run over a whole sequence, and cells that compute one step."""

from minigluon.gluon.rnn import basic_cells, container_cells, modifier_cells, rnn_cell, rnn_layer
from minigluon.gluon.rnn.basic_cells import *  # noqa: F403
from minigluon.gluon.rnn.container_cells import *  # noqa: F403
from minigluon.gluon.rnn.modifier_cells import *  # noqa: F403
from minigluon.gluon.rnn.rnn_cell import *  # noqa: F403
from minigluon.gluon.rnn.rnn_layer import *  # noqa: F403

__all__: list[str] = []
__all__ += basic_cells.__all__
__all__ += container_cells.__all__
__all__ += modifier_cells.__all__
__all__ += rnn_cell.__all__
__all__ += rnn_layer.__all__
