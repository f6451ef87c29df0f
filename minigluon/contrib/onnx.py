"""`mx.contrib.onnx`: where MXNet had `export_model` before 1.9."""

from minigluon.onnx import export_model
from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__)  # Tells what is left out.

__all__ = ["export_model"]
