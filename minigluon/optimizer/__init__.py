"""Optimizers: the rules that turn gradients into changes of the weights."""

from minigluon.optimizer.decoupled import LAMB, AdamW
from minigluon.optimizer.optimizer import Optimizer, create, register
from minigluon.optimizer.rules import NAG, SGD, Adam, RMSProp
from minigluon.optimizer.updater import Updater, get_updater

__all__ = [
    "LAMB",
    "NAG",
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSProp",
    "Updater",
    "create",
    "get_updater",
    "register",
]
