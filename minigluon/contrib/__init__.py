"""`mx.contrib`: the parts that MXNet keeps outside its main namespace."""

from minigluon.contrib import amp
from minigluon.ndarray import contrib as ndarray
from minigluon.support import lazy
from minigluon.symbol import contrib as symbol

nd, sym = ndarray, symbol

__getattr__ = lazy.submodules(__name__, "autograd", "io", "onnx", "text")

__all__ = ["amp", "nd", "ndarray", "sym", "symbol"]
