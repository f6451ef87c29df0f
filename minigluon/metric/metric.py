"""`EvalMetric`, the running mean that metrics build on, and how they read their inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import HALVES, MXNetValueError
from minigluon.ndarray.ndarray import NDArray
from minigluon.registry import Registry

Names = Sequence[str] | None


class EvalMetric:
    """A running mean, `sum_metric / num_inst`. A subclass defines `update`, which adds to both.

    The local mean restarts at `reset_local`, and the global one only at `reset`. A subclass that
    also adds to `global_sum_metric` and `global_num_inst` passes `has_global_stats=True`.
    `output_names` and `label_names` choose the inputs of `update_dict`.
    """

    def __init__(
        self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Return the arguments from which `create` makes such a metric again."""
        return {
            **self._kwargs,
            "metric": type(self).__name__,
            "name": self.name,
            "output_names": self.output_names,
            "label_names": self.label_names,
        }

    def update(self, labels: Any, preds: Any) -> None:
        """Add a batch. Each argument is an array, or a list with one array for each output."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds)")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Add a batch, given its arrays by name."""
        labels = self._select(label, self.label_names)
        self.update(list(labels.values()), list(self._select(pred, self.output_names).values()))

    def reset(self) -> None:
        """Forget every batch."""
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0
        self.global_sum_metric: Any = 0.0
        self.global_num_inst: Any = 0

    def reset_local(self) -> None:
        """Restart the local mean."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """Return the name and the local value, which is NaN before any batch."""
        return self.name, self._value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """Return the name and the value since the last `reset`."""
        if not self._has_global_stats:
            return self.get()
        return self.name, self._value(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, float]]:
        """Return what `get` does, as a list of (name, value)."""
        return _as_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, float]]:
        """Return what `get_global` does, as a list of (name, value)."""
        return _as_pairs(*self.get_global())

    def _value(self, total: Any, count: Any) -> Any:
        mean = total / count if count else math.nan
        return float(mean) if isinstance(mean, np.generic) else mean

    def _add(self, total: Any, count: int = 1) -> None:
        self.sum_metric += float(total)
        self.num_inst += count
        self.global_sum_metric += float(total)
        self.global_num_inst += count

    def _select(self, arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
        if names is None:
            return arrays
        if missing := [name for name in names if name not in arrays]:
            raise self._refuse(f"the batch lacks {missing}; it has {list(arrays)}")
        return {name: arrays[name] for name in names}

    def _arrays(self, argument: str, given: Any) -> list[np.ndarray]:
        """Return an argument of `update` as a list of NumPy arrays, with no 16-bit floats."""
        arrays = []
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if not isinstance(value, (NDArray, np.ndarray)):
                raise self._refuse(f"{argument} must hold arrays, got {type(value).__name__}")
            array = value.asnumpy() if isinstance(value, NDArray) else value
            arrays.append(array.astype(np.float32) if array.dtype in HALVES else array)
        return arrays

    def _pairs(
        self, labels: Any, preds: Any, extra_outputs: bool = False
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        labels, preds = self._arrays("labels", labels), self._arrays("preds", preds)
        if len(labels) != len(preds) and not extra_outputs:
            raise self._refuse(f"labels has {len(labels)} arrays but preds has {len(preds)}")
        return list(zip(labels, preds))

    def _rows(self, label: np.ndarray, pred: np.ndarray, axis: int = -1) -> np.ndarray:
        """Return the scores in `pred` as a matrix: a row for each label, a column for a class."""
        if not -pred.ndim <= axis < pred.ndim or label.size * pred.shape[axis] != pred.size:
            raise self._mismatch(label, pred, f"one score for each class along axis {axis}")
        return np.moveaxis(pred, axis, -1).reshape(label.size, pred.shape[axis])

    def _mismatch(self, label: np.ndarray, pred: np.ndarray, wanted: str) -> MXNetValueError:
        return self._refuse(
            f"for each label, preds must have {wanted}, but labels has the shape {label.shape} "
            f"and preds {pred.shape}. Labels come first."
        )

    def _refuse(self, cause: str) -> MXNetValueError:
        return MXNetValueError(f"{type(self).__name__}: {cause}")


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    """Return both arguments if their lengths agree or, with `shape`, their shapes.

    `wrap` puts a lone array into a list.
    """
    first, second = (x.shape if shape else len(x) for x in (labels, preds))
    if first != second:
        raise MXNetValueError(f"the shapes of labels, {first}, and of preds, {second}, differ")
    if wrap:
        labels, preds = ([x] if isinstance(x, NDArray) else x for x in (labels, preds))
    return labels, preds


def _as_pairs(names: Any, values: Any) -> list[tuple[str, float]]:
    return list(zip(names, values)) if isinstance(names, (list, tuple)) else [(names, values)]


registry = Registry(EvalMetric, "metric")
register, alias = registry.register, registry.alias
