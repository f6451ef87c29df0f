"""Optimizers: the rules that turn gradients into changes of the weights."""

from minigluon.optimizer.optimizer import Optimizer, create, register
from minigluon.optimizer.rules import NAG, SGD, Adam, RMSProp
from minigluon.optimizer.updater import Updater, get_updater

__all__ = [
    "NAG",
    "SGD",
    "Adam",
    "Optimizer",
    "RMSProp",
    "Updater",
    "create",
    "get_updater",
    "register",
]
