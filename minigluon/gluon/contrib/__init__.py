"""Layers, cells, datasets and the training loop that MXNet keeps outside Gluon's core."""

from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__, "cnn", "data", "estimator", "nn", "rnn")
