"""`mx.onnx`: exporting models to ONNX. It needs the `onnx` extra."""

from minigluon.onnx.exporting import export, export_model, get_operator_support

__all__ = ["export", "export_model", "get_operator_support"]
