"""Gluon: blocks that own parameters, ready-made layers and losses, and what trains them."""

from typing import TYPE_CHECKING

from minigluon.gluon import block, data, loss, model_zoo, nn, parameter, rnn, utils
from minigluon.gluon.block import Block
from minigluon.gluon.checkpoint import Checkpoint
from minigluon.gluon.errors import DeferredInitializationError
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Constant, Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.symbol_block import SymbolBlock
from minigluon.gluon.trainer import Trainer
from minigluon.ndarray import NDArray as _NDArray
from minigluon.support import lazy
from minigluon.symbol import Symbol as _Symbol

tensor_types = (_Symbol, _NDArray)

# Scripts import these from MXNet's modules, which here cannot import them without a cycle.
vars(block).update(HybridBlock=HybridBlock, SymbolBlock=SymbolBlock)
vars(parameter).update(ParameterDict=ParameterDict, tensor_types=tensor_types)
vars(nn.conv_layers).update({x: getattr(nn, x) for x in nn.pooling_layers.__all__})

__getattr__ = lazy.submodules(
    __name__,
    "averaging",
    "contrib",
    "lora",
    "quantization",
    MovingAverage="averaging:MovingAverage",
    quantize="quantization:quantize",
)

if TYPE_CHECKING:
    from minigluon.gluon import lora
    from minigluon.gluon.averaging import MovingAverage
    from minigluon.gluon.quantization import quantize

__all__ = [
    "Block",
    "Checkpoint",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "MovingAverage",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "data",
    "lora",
    "loss",
    "model_zoo",
    "nn",
    "quantize",
    "rnn",
    "tensor_types",
    "utils",
]
