"""Gluon: blocks that own parameters, ready-made layers and losses, and what trains them."""

from minigluon.gluon import block, data, loss, model_zoo, nn, parameter, utils
from minigluon.gluon.block import Block
from minigluon.gluon.errors import DeferredInitializationError
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Constant, Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.trainer import Trainer

# Scripts import these two from MXNet's modules, which here cannot import them without a cycle.
vars(block)["HybridBlock"] = HybridBlock
vars(parameter)["ParameterDict"] = ParameterDict

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "Trainer",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "utils",
]
