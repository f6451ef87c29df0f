"""Checkpoints: `<prefix>-symbol.json`, and `<prefix>-<epoch>.params` keyed "arg:" or "aux:"."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import MXNetValueError
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path
from minigluon.support import atomic
from minigluon.support.arguments import integer

Params = dict[str, NDArray]
Given = Mapping[str, NDArray] | None


def epoch_file(prefix: Path, epoch: int, extension: str = "params") -> str:
    return f"{os.fspath(prefix)}-{integer('checkpoint', 'epoch', epoch):04d}.{extension}"


def write_params(fname: Path, arg_params: Given, aux_params: Given) -> None:
    kinds = {"arg": arg_params or {}, "aux": aux_params or {}}
    nd.save(fname, {f"{kind}:{name}": x for kind in kinds for name, x in kinds[kind].items()})


def read_params(fname: Path) -> tuple[Params, Params]:
    stored, kinds = nd.load(fname) or {}, dict[str, Params](arg={}, aux={})
    if not isinstance(stored, dict) or not all(key[:4] in ("arg:", "aux:") for key in stored):
        raise MXNetValueError(
            f"'{os.fspath(fname)}' is no checkpoint: its arrays' names must start with 'arg:' or "
            "'aux:'. For a block's save_parameters, use its load_parameters."
        )
    for key, array in stored.items():
        kinds[key[:3]][key[4:]] = array
    return kinds["arg"], kinds["aux"]


def save_checkpoint(
    prefix: Path,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Given,
    aux_params: Given,
    remove_amp_cast: bool = True,
) -> None:
    """Write the graph, unless it is None, and the parameters of `epoch`. MXNet reads both."""
    fname = epoch_file(prefix, epoch)
    with atomic.together():
        if symbol is not None:
            symbol.save(f"{os.fspath(prefix)}-symbol.json", remove_amp_cast)
        write_params(fname, arg_params, aux_params)
    logging.info('Saved checkpoint to "%s"', fname)


def load_params(prefix: Path, epoch: int) -> tuple[Params, Params]:
    """Return the arguments and the auxiliary states of a checkpoint, by name."""
    return read_params(epoch_file(prefix, epoch))


def load_checkpoint(prefix: Path, epoch: int) -> tuple[sym.Symbol, Params, Params]:
    """Return the graph of a checkpoint, its arguments and its auxiliary states."""
    return sym.load(f"{os.fspath(prefix)}-symbol.json"), *load_params(prefix, epoch)
