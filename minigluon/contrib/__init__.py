"""`mx.contrib`: the parts that MXNet keeps outside its main namespace."""

from minigluon.contrib import amp

__all__ = ["amp"]
