"""Checkpoints with an array for each gate, which fused and unfused cells both read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.classic.callback import every
from minigluon.classic.module.checkpoints import load_checkpoint, save_checkpoint
from minigluon.classic.rnn.base_cell import BaseRNNCell, Weights
from minigluon.ndarray.files import Path


def _listed(cells: Any) -> list[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else list(cells)


def save_rnn_checkpoint(
    cells: Any, prefix: Path, epoch: int, symbol: Any, arg_params: Weights, aux_params: Weights
) -> None:
    """Save a checkpoint, with the weights of a cell or a list of them unpacked."""
    for cell in _listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: Path, epoch: int) -> tuple[Any, Weights, Weights]:
    """Return a checkpoint's graph, its arguments packed for `cells`, and its auxiliary states."""
    arg_params: Weights
    symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
    for cell in _listed(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: Any, prefix: Path, period: int = 1) -> Callable[..., None]:
    """Return an `epoch_end_callback` that calls `save_rnn_checkpoint`."""
    return every(period, lambda *checkpoint: save_rnn_checkpoint(cells, prefix, *checkpoint))
