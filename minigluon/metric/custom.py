"""Metrics made from a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.metric.metric import EvalMetric, Names, register
from minigluon.support.arguments import forwarded

Score = Callable[[np.ndarray, np.ndarray], Any]


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, which takes NumPy arrays.

    `feval` returns a sum and a count, or the mean score of a batch, which then weighs as much as it
    has labels. With `allow_extra_outputs`, predictions that have no label are left out.
    """

    def __init__(
        self,
        feval: Score,
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if not callable(feval):
            raise self._refuse(f"feval must be a function of label and pred, got {feval!r}")
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in str(name) else name
        super().__init__(has_global_stats=True, **forwarded(locals()))
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._numpy_pairs(labels, preds, self._allow_extra_outputs):
            result = self._feval(label, pred)
            total, count = result if isinstance(result, tuple) else (result, label.size)
            if np.size(total) != 1:
                raise self._refuse(f"feval must return a number or (sum, count), got {result!r}")
            total = np.asarray(total).item()
            if isinstance(result, tuple):
                self._add(total, count)
            elif count:  # The mean of an empty batch is NaN.
                self._add(total * count, count)


def from_numpy_function(
    numpy_feval: Score, name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """Return the `CustomMetric` of a function on NumPy arrays. This is `metric.np`."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
