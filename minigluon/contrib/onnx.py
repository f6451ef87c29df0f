"""`mx.contrib.onnx`: where MXNet had `export_model` before 1.9."""

from minigluon import lazy
from minigluon.onnx import export_model

__getattr__ = lazy.submodules(__name__)  # Tells what is left out.

__all__ = ["export_model"]
