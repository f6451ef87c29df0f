"""The parts of MXNet that are left out on purpose, for the errors that say so."""

from __future__ import annotations

from fnmatch import fnmatchcase

from minigluon.support import homes

_PLUMBING = "it is a part of MXNet's own machinery"

# Paths below `mx`, where `*` stands for any text, and the reason or the remedy.
REASONS = {
    "api library libinfo tvmop *.register base._LIB base.c_* base.check_call": (
        "it serves MXNet's C library, and there is none here"
    ),
    "*.onnx.get_model_metadata* *.onnx.import_* *.onnx2mx": "ONNX files are only written",
    "contrib.quant* *contrib*quantize* *contrib*.calibrate_entropy": (
        "use gluon.quantize for 8-bit weights, or contrib.amp for 16 bits"
    ),
    "contrib.tensorrt": "hybridize() is the only compiler",
    "*contrib*.dgl_* *contrib*.edge_id": "the graph samplers belong to DGL",
    "contrib.tensorboard notebook": "log from a callback of your own",
    "contrib.svrg_optimization executor_manager": "use gluon.Trainer or mod.Module",
    "nd.imdecode ndarray*.imdecode": "use image.imdecode",
    "onnx.mx2onnx": "use onnx.export_model",
    "*.TestStore profiler.set_kvstore_handle "
    "*.DataParallelExecutorGroup.bind_exec *.DataParallelExecutorGroup.decide_slices": _PLUMBING,
    "*.optimize_for": "hybridize() is the only compiler",
    "*contrib*.backward_*": "use autograd",
    "numpy.fallback numpy.fallback_linalg numpy_op_fallback numpy_dispatch_protocol": (
        "mx.np has the functions themselves, and NumPy's own hand its arrays over to them"
    ),
    "numpy.mirr numpy.npv numpy.pmt numpy.ppmt numpy.pv numpy.rate": "use numpy-financial",
    "rnn*.rnn_unroll": "use the cell's unroll",
    "*.dataloader.DataLoaderV1 *.dataloader.*_v1 *.dataloader.*Queue *.dataloader.re*_ndarray "
    "*.dataloader.ConnectionWrapper": "use DataLoader, whose workers run otherwise",
    "base.*_doc base.*_docstring base.c2pyerror base.ctypes2* base.classproperty base.mx_float_p "
    "base.MXCallbackList base.NotSupportedForSparseNDArray base.data_dir_default base.*_error "
    "base.with_metaclass *.gen_* *_doc ndarray.ndarray.DL* ndarray*.get_*_op ndarray*.*indexing_* "
    "ndarray*.check_boolean_array_dimension util.wrap_np_* util.np_ufunc_legal_option "
    "util.get_cuda_compute_capability *.TrainingStateScope *.estimator.utils *.inception.make_aux "
    "*.get_im2rec_path *.debug_skip_load *.PearsonCorrelation.*": _PLUMBING,
    "th torch": "it bridged to Lua's Torch; share arrays with PyTorch through DLPack",
}


# Under the alias, these modules and classes learn to give the reasons. Other modules always do.
MODULES = """
contrib.autograd gluon.contrib.estimator gluon.data.dataloader gluon.model_zoo.vision.inception
kvstore kvstore.base ndarray numpy onnx profiler rnn symbol util
""".split()  # noqa: SIM905
METHODS = {
    "gluon": "HybridBlock.optimize_for",
    "io": "MXDataIter.debug_skip_load",
    "module": (
        "executor_group.DataParallelExecutorGroup.bind_exec "
        "executor_group.DataParallelExecutorGroup.decide_slices"
    ),
    "metric": (
        "PearsonCorrelation.reset_micro PearsonCorrelation.update_cov "
        "PearsonCorrelation.update_variance"
    ),
}


def _matches(path: str, pattern: str) -> bool:
    """Compile only a pattern that may match, since `import minigluon` itself asks for a reason."""
    return all(part in path for part in pattern.split("*")) and fnmatchcase(path, pattern)


def reason(path: str) -> str:
    """Return why `mx.<path>` is left out, or nothing."""
    path = homes.public_name(path).removeprefix("minigluon.").removeprefix("mxnet.")
    for patterns, text in REASONS.items():
        if any(_matches(path, pattern) for pattern in patterns.split()):
            return text
    return ""


def note(path: str) -> str:
    """Return what to add to the error for the missing `mx.<path>`, which may be nothing."""
    text = reason(path)
    return text and f". This part of MXNet is left out of minigluon: {text}."
