"""`mx.npx`: what neural networks need beyond NumPy, on the arrays of `mx.np`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from minigluon import ndarray as _nd
from minigluon.context import (
    Context,
    cpu,
    cpu_pinned,
    current_context,
    gpu,
    gpu_memory_info,
    num_gpus,
)
from minigluon.core import dialects as _dialects
from minigluon.ndarray import files as _files
from minigluon.ndarray import waitall
from minigluon.numpy import arrays as _arrays
from minigluon.numpy.on_host import nonzero as _nonzero
from minigluon.numpy_extension import image, random
from minigluon.numpy_extension.offering import offer as _offer
from minigluon.util import is_np_array, is_np_shape, reset_np, set_np
from minigluon.util import np_shape as _np_shape

_CLASSIC = """
attention batch_dot linear log_softmax one_hot rotary_embedding shape_array slice softmax topk
update_slice
"""
_OWN = """
constraint_check erf erfinv gamma gammaln gather_nd logsumexp pick relu reshape_like sigmoid
smooth_l1
"""
_OPERATORS = {
    **{name: name for name in _CLASSIC.split()},
    **{name: f"np.{name}" for name in _OWN.split()},
    "activation": "Activation",
    "arange_like": "contrib.arange_like",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "cast": "np.Cast",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "multibox_detection": "contrib.MultiBoxDetection",
    "multibox_prior": "contrib.MultiBoxPrior",
    "multibox_target": "contrib.MultiBoxTarget",
    "pooling": "Pooling",
    "rms_norm": "RMSNorm",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
}
__getattr__ = _offer(globals(), "npx", _OPERATORS)


def reshape(a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
    """Give the elements a new shape, in which negative numbers are codes.

    -1 infers a size, -2 keeps an axis, -3 drops one of size 1, -4 keeps all the rest, -5 merges
    two, and -6 splits one into the next two numbers. `reverse` matches from the right.
    """
    return _arrays.call("np.coded_reshape", a, newshape, reverse, order)


def nonzero(a: Any) -> Any:
    """Return a row with the index of each element that is not zero. It cannot be traced."""
    return _arrays.call("np.stack", *_nonzero(a), axis=1)


def save(file: _files.Path, arr: Any) -> None:
    """Write an array, or a list or dict of arrays, in the form that MXNet's `npx.load` reads."""
    _nd.save(file, _dialects.to_numpy(arr))


def load(file: _files.Path) -> Any:
    """Return the arrays in a file from `save` or `nd.save`: a dict if named, else a list."""
    with _np_shape():
        return _dialects.to_numpy(_nd.load(file))


__all__ = [
    "Context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gpu",
    "gpu_memory_info",
    "image",
    "is_np_array",
    "is_np_shape",
    "load",
    "nonzero",
    "num_gpus",
    "random",
    "reset_np",
    "reshape",
    "save",
    "set_np",
    "waitall",
]
__all__ += _OPERATORS


if TYPE_CHECKING:
    from minigluon.numpy_extension.hints import *  # noqa: F403
