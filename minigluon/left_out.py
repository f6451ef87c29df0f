"""The parts of MXNet that are left out on purpose, for the errors that say so."""

from __future__ import annotations

from fnmatch import fnmatchcase

# Patterns for paths below `mx`, and the reason or the remedy.
REASONS = {
    "api library libinfo tvmop *.register base._LIB base.c_* base.check_call": (
        "it serves MXNet's C library, and there is none here"
    ),
    "contrib.onnx.import_* contrib.onnx.onnx2mx": "ONNX files are only written",
    "contrib.quant* *.contrib.*quantize* *.contrib.calibrate_entropy": (
        "there are no 8-bit kernels; contrib.amp offers 16 bits"
    ),
    "contrib.tensorrt": "hybridize() is the only compiler",
    "*.contrib.dgl_* *.contrib.edge_id": "the graph samplers belong to DGL",
    "contrib.tensorboard notebook": "log from a callback of your own",
    "contrib.svrg_optimization executor_manager": "use gluon.Trainer or mod.Module",
    "nd.imdecode ndarray.imdecode": "use image.imdecode",
    "th torch": "it bridged to Lua's Torch; share arrays with PyTorch through DLPack",
}


def note(path: str) -> str:
    """Return what to add to the error for the missing `mx.<path>`, which may be nothing."""
    path = path.removeprefix("minigluon.").removeprefix("mxnet.")
    for patterns, reason in REASONS.items():
        if any(fnmatchcase(path, pattern) for pattern in patterns.split()):
            return f". This part of MXNet is left out of minigluon: {reason}."
    return ""
