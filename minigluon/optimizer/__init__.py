"""Optimizers: the rules that turn gradients into changes of the weights."""

from minigluon.optimizer import contrib
from minigluon.optimizer.adaptive import FTML, AdaDelta, AdaGrad, Adamax, Ftrl, Nadam
from minigluon.optimizer.decoupled import LAMB, AdamW
from minigluon.optimizer.optimizer import Optimizer, create, register
from minigluon.optimizer.rules import NAG, SGD, Adam, RMSProp
from minigluon.optimizer.updater import Updater, get_updater
from minigluon.optimizer.variants import DCASGD, LARS, LBSGD, SGLD, Signum, Test, ccSGD

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "contrib",
    "create",
    "get_updater",
    "register",
]
