"""Ready-made layers."""

from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn import (
    activations,
    attention,
    basic_layers,
    containers,
    conv_layers,
    norm_layers,
    pooling_layers,
)
from minigluon.gluon.nn.activations import *  # noqa: F403
from minigluon.gluon.nn.attention import *  # noqa: F403
from minigluon.gluon.nn.basic_layers import *  # noqa: F403
from minigluon.gluon.nn.containers import *  # noqa: F403
from minigluon.gluon.nn.conv_layers import *  # noqa: F403
from minigluon.gluon.nn.norm_layers import *  # noqa: F403
from minigluon.gluon.nn.pooling_layers import *  # noqa: F403
from minigluon.gluon.nn.recompute import Recompute
from minigluon.gluon.symbol_block import SymbolBlock

__all__ = ["Block", "HybridBlock", "Recompute", "SymbolBlock"]
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += basic_layers.__all__
__all__ += containers.__all__
__all__ += conv_layers.__all__
__all__ += norm_layers.__all__
__all__ += pooling_layers.__all__
