"""`BatchProcessor`: what an `Estimator` does with one batch."""

from __future__ import annotations

from typing import Any

from minigluon import autograd
from minigluon.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]


class BatchProcessor:
    """Runs a batch of (data, label). Subclass it for other batches, networks or losses.

    Both methods return lists of the data, labels, predictions and losses on each context.
    """

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> tuple[Any, Any]:
        return split_and_load(batch[0], ctx, batch_axis), split_and_load(batch[1], ctx, batch_axis)

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> Any:
        """Run the validation network and loss."""
        data, label = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        pred = list(map(estimator.val_net, data))
        return data, label, pred, list(map(estimator.val_loss, pred, label))

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> Any:
        """Run the network and the loss, forward and backward. A handler makes the step."""
        data, label = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            pred = list(map(estimator.net, data))
            loss = list(map(estimator.loss, pred, label))
        autograd.backward(loss)
        return data, label, pred, loss
