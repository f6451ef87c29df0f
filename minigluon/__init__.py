"""minigluon: MXNet's Gluon API, on fused kernels that are compiled at run time."""

import sys
from typing import TYPE_CHECKING

from minigluon import (
    autograd,
    base,
    context,
    contrib,
    gluon,
    initializer,
    lr_scheduler,
    metric,
    ndarray,
    optimizer,
    random,
    rtc,
    symbol,
)
from minigluon.base import MXNetError
from minigluon.context import Context, cpu, cpu_pinned, current_context, gpu
from minigluon.gluon.explaining import explain
from minigluon.support import config as config
from minigluon.support import homes, lazy
from minigluon.support.mpi import watch_start as _watch_start
from minigluon.symbol import attribute, name
from minigluon.symbol.attribute import AttrScope
from minigluon.symbol.functions import hybridize

__version__ = base.VERSION

_watch_start()
sys.meta_path.insert(0, homes.Finder)

init, nd, rnd, sym = initializer, ndarray, random, symbol

__getattr__ = lazy.submodules(
    __name__,
    "engine",
    "error",
    "log",
    "onnx",
    "operator",
    "profiler",
    "executor",
    "callback",
    "model",
    "module",
    "monitor",
    "rnn",
    "visualization",
    "distributed",
    "image",
    "io",
    "kvstore",
    "recordio",
    "registry",
    "runtime",
    "test_utils",
    "numpy",
    "numpy_extension",
    "util",
    img="image",
    kv="kvstore",
    mod="module",
    mon="monitor",
    viz="visualization",
    is_np_array="util:is_np_array",
    is_np_shape="util:is_np_shape",
    np_array="util:np_array",
    np_shape="util:np_shape",
    set_np_shape="util:set_np_shape",
    use_np="util:use_np",
    use_np_array="util:use_np_array",
    use_np_shape="util:use_np_shape",
    np="numpy",
    npx="numpy_extension",
)


def alias_as_mxnet() -> None:
    """Make `import mxnet` give minigluon, in this process and in those that it starts.

    This is `minigluon run` for a notebook. Call it before anything imports mxnet.
    """
    from minigluon.classic.alias import finder

    finder.install()


if TYPE_CHECKING:  # For editors.
    from minigluon import numpy as np
    from minigluon import numpy_extension as npx

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "alias_as_mxnet",
    "attribute",
    "autograd",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "distributed",
    "engine",
    "error",
    "executor",
    "explain",
    "gluon",
    "gpu",
    "hybridize",
    "image",
    "init",
    "initializer",
    "io",
    "kv",
    "kvstore",
    "log",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "mon",
    "monitor",
    "name",
    "nd",
    "ndarray",
    "np",
    "npx",
    "numpy",
    "numpy_extension",
    "onnx",
    "operator",
    "optimizer",
    "profiler",
    "random",
    "recordio",
    "rnn",
    "rtc",
    "sym",
    "symbol",
    "util",
    "visualization",
    "viz",
]
