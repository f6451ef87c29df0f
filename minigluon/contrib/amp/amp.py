"""Switching mixed precision on, and training with a scaled loss.

amp.init()
amp.init_trainer(trainer)
with autograd.record():
    loss = criterion(net(x), y)
    with amp.scale_loss(loss, trainer) as scaled:
        autograd.backward(scaled)
trainer.step(len(x))
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from minigluon import autograd
from minigluon.base import MXNetError
from minigluon.contrib.amp.conversion import convert_hybrid_block
from minigluon.contrib.amp.graphs import convert_bucketing_module, convert_model, convert_symbol
from minigluon.contrib.amp.lists import (
    Conditions,
    Names,
    list_conditional_fp32_ops,
    list_fp32_ops,
    list_lp16_ops,
    policy_from,
)
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.gluon import traced_updates
from minigluon.gluon.loss_scaler import LossScaler
from minigluon.gluon.trainer import Trainer
from minigluon.ndarray import NDArray
from minigluon.ops import precision
from minigluon.support.arguments import refuse

__all__ = [
    "LossScaler",
    "convert_bucketing_module",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_lp16_ops",
    "scale_loss",
    "unscale",
]

_amp_initialized = False  # GluonNLP reads this.


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Names | None = None,
    conditional_fp32_ops: Conditions | None = None,
    fp32_ops: Names | None = None,
) -> None:
    """Run products in `target_dtype`, "float16" or "bfloat16", from now on and in every thread.

    Parameters and their gradients stay float32. Each list replaces its default: see
    `list_lp16_ops`, `list_conditional_fp32_ops` and `list_fp32_ops`. Any other operator takes the
    widest dtype among its arrays. Unlike MXNet's, it reaches blocks that have run already, and a
    second call replaces the first.
    """
    _switch(
        policy_from("amp.init", target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    )


def _switch(policy: precision.Policy | None) -> None:
    """Set the process's policy. Tests switch mixed precision off again with None."""
    global _amp_initialized
    precision.set_for_process(policy)
    _amp_initialized = policy is not None


def init_trainer(optimizer_or_trainer: Trainer) -> LossScaler:
    """Give a trainer a dynamic loss scale, and make it skip a step whose gradients overflowed.

    A skipped step changes no weight, state or count. Unlike MXNet's, this returns the scaler, and
    needs no `init`: it also serves a network that was cast to float16.
    """
    return _as_trainer("amp.init_trainer", optimizer_or_trainer)._start_loss_scaling()


@contextlib.contextmanager
def scale_loss(loss: NDArray | Sequence[NDArray], optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Give `loss`, or a list of losses, times the loss scale. Call `backward` on what it gives.

    The gradients then hold that factor, and the trainer's next step divides it out.
    """
    who, trainer = "amp.scale_loss", optimizer_or_trainer
    scaler = _scaler_of(who, trainer)
    losses: Any = loss if isinstance(loss, list | tuple) else [loss]
    is_traced = modes.trace is not None
    if not all(isinstance(each, Array if is_traced else NDArray) for each in losses):
        refuse(who, "loss", "an NDArray or a list of them", loss)
    with autograd.record(train_mode=autograd.is_training()):
        if is_traced:
            scaled = traced_updates.scaled(trainer, losses)
        else:
            trainer._check_may_scale()
            scaled = scaler._scaled(losses)
    yield scaled if losses is loss else scaled[0]


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divide the gradients by the loss scale now, so that they can be clipped or inspected.

    The step does not divide again, and neither does a second call.
    """
    trainer = optimizer_or_trainer
    scaler = _scaler_of("amp.unscale", trainer)
    if modes.trace is not None:
        traced_updates.unscale(trainer)
    else:
        scaler._unscale([grad for each in trainer._params for grad in each._gradients()])


def _as_trainer(who: str, given: Any) -> Trainer:
    if not isinstance(given, Trainer):
        refuse(who, "optimizer_or_trainer", "a gluon.Trainer", type(given))
    return given


def _scaler_of(who: str, given: Any) -> LossScaler:
    scaler = _as_trainer(who, given)._amp_loss_scaler
    if scaler is None:
        raise MXNetError(f"{who}: this trainer has no loss scale. Call amp.init_trainer(trainer).")
    return scaler
