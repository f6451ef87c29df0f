"""MXNet's private names that libraries use all the same. They exist only under the alias."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from minigluon import base, core, gluon, ndarray, symbol
from minigluon.base import DTYPES
from minigluon.classic.alias import block_insides, cached_op, formats, internal
from minigluon.context import Context
from minigluon.core import dispatch
from minigluon.core.tracing.annotations import dtype_code
from minigluon.gluon import downloading
from minigluon.support import lazy
from minigluon.symbol import untyped


def _indent(text: str, spaces: int) -> str:
    """Indent every line but the first."""
    return text.replace("\n", "\n" + " " * spaces)


def _refuse(module: str, name: str) -> None:
    raise lazy.absent(module, name)


def add() -> None:
    """Give minigluon's modules and classes the private names."""
    codes = {dtype.type: int(dtype_code(dtype)) for dtype in DTYPES.values()}
    names: dict[Any, dict[str, Any]] = {
        gluon.block: {
            "_flatten": formats.flatten,
            "_regroup": formats.regroup,
            "_indent": _indent,
            "_BlockScope": block_insides.BlockScope,
        },
        base: {"__getattr__": lambda name: _refuse(base.__name__, name)},
        Context: {"__module__": "mxnet.context"},  # GluonTS writes and reads only that name.
        gluon.utils: {
            "_get_repo_url": downloading.repository_url,
            "_get_repo_file_url": downloading.repository_file_url,
            "_indent": _indent,
        },
        gluon.HybridBlock: {
            "_in_format": formats.in_format,
            "_out_format": formats.out_format,
            "_cached_graph": block_insides.cached_graph,
            "_cached_op": block_insides.cached_op,
        },
        gluon.rnn.rnn_layer.RecurrentLayer: {"_unfuse": block_insides.unfuse},
        # GluonNLP's weight drop copies these to a subclass, which reads by `_check_and_get`.
        gluon.Parameter: {
            **dict.fromkeys(("_var", "_grad", "_ctx_list", "_ctx_map", "_trainer")),
            "_check_and_get": lambda self, arrays, ctx: gluon.Parameter.data(self, ctx),
        },
        # A trainer sums and updates by itself, as MXNet's does when it has no store. It is
        # ready from the start, which leaves nothing for the two methods to do.
        gluon.Trainer: {
            "_kvstore": None,
            "_update_on_kvstore": False,
            "_kv_initialized": True,
            "_params_to_init": (),
            "_init_kvstore": lambda self: None,
            "_init_params": lambda self: None,
        },
        core.ndarray: {
            "_DTYPE_NP_TO_MX": {None: -1, **codes},
            "_DTYPE_MX_TO_NP": {-1: None, **{code: kind for kind, code in codes.items()}},
            "_GRAD_REQ_MAP": {"null": 0, "write": 1, "add": 3},
            "mx_real_t": np.float32,
        },
    }
    for package, make in ((ndarray, dispatch.function_for), (symbol, untyped.function_on_symbols)):
        module = internal.module_for(package, make)
        sys.modules[module.__name__] = module
        names[package] = {"_internal": module}
    names[ndarray]["CachedOp"] = cached_op.CachedOp
    for owner, members in names.items():
        for name, member in members.items():
            setattr(owner, name, member)
