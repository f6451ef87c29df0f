"""`EvalMetric`, the running mean that metrics build on, and how they read their inputs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import DTYPES, HALVES, MXNetValueError, float64
from minigluon.context import Context, cpu
from minigluon.core.creation import array
from minigluon.core.internals import buffer_of
from minigluon.core.ndarray import NDArray
from minigluon.metric import batches
from minigluon.support.registry import Registry
from minigluon.support.settled import Settled

Names = Sequence[str] | None


class EvalMetric:
    """A running mean, `sum_metric / num_inst`. A subclass defines `update`, which adds to both.

    The local mean restarts at `reset_local`, and the global one only at `reset`. A subclass that
    also adds to `global_sum_metric` and `global_num_inst` passes `has_global_stats=True`.
    `output_names` and `label_names` choose the inputs of `update_dict`.

    Most built-in metrics add up on the GPU that a batch is on. Then only reading a value or one of
    those sums waits for it, and so does `reset_local`.
    """

    _pending: Mapping[Context, NDArray] = {}  # On each GPU, sums that the host has yet to read.
    sum_metric, num_inst = Settled(), Settled()
    global_sum_metric, global_num_inst = Settled(), Settled()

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

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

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
        self._pending = {}
        self.sum_metric, self.num_inst = 0.0, 0
        self.global_sum_metric, self.global_num_inst = 0.0, 0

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

    def _accumulate(
        self, formula: batches.Formula, arrays: Sequence[NDArray], *settings: Hashable
    ) -> None:
        """Add the statistics that `formula` gives of a batch: on the host now, or on its GPU."""
        ctx = batches.context_of(arrays)
        start = self._pending.get(ctx)
        sums = batches.compute(type(self).__name__, formula, arrays, settings, start)
        if not ctx.device.is_host:
            self._pending = {**self._pending, ctx: sums}
        else:
            self._absorb(*np.asarray(buffer_of(sums)).tolist())

    def _absorb(self, *sums: float) -> None:
        """Take over the statistics of some batches. Most metrics have a total and a count."""
        total, count = sums
        self._add(total, int(count))

    def _settle(self) -> None:
        arrived = [sums.asnumpy().tolist() for sums in self._pending.values()]
        self._pending = {}
        for sums in arrived:
            self._absorb(*sums)

    def _select(self, arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
        if names is None:
            return arrays
        if missing := [name for name in names if name not in arrays]:
            raise self._refuse(f"the batch lacks {missing}; it has {list(arrays)}")
        return {name: arrays[name] for name in names}

    def _arrays(self, argument: str, given: Any) -> list[NDArray]:
        """Return an argument of `update` as a list of dense arrays."""
        arrays = []
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if isinstance(value, np.ndarray):
                dtype = value.dtype.name if value.dtype.name in DTYPES else float64
                value = array(value, cpu(), dtype)
            elif not isinstance(value, NDArray):
                raise self._refuse(f"{argument} must hold arrays, got {type(value).__name__}")
            arrays.append(value if value.stype == "default" else value.tostype("default"))
        return arrays

    def _pairs(self, labels: Any, preds: Any) -> list[tuple[NDArray, NDArray]]:
        return self._zipped(self._arrays("labels", labels), self._arrays("preds", preds))

    def _numpy_pairs(
        self, labels: Any, preds: Any, extra_outputs: bool = False
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Do as `_pairs` for a metric that runs on the host, with no 16-bit floats."""
        labels, preds = self._numpy_arrays("labels", labels), self._numpy_arrays("preds", preds)
        return list(zip(labels, preds)) if extra_outputs else self._zipped(labels, preds)

    def _numpy_arrays(self, argument: str, given: Any) -> list[np.ndarray]:
        arrays = []
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if not isinstance(value, np.ndarray):
                value = self._arrays(argument, [value])[0].asnumpy()
            arrays.append(value.astype(np.float32) if value.dtype in HALVES else value)
        return arrays

    def _zipped(self, labels: list[Any], preds: list[Any]) -> list[tuple[Any, Any]]:
        if len(labels) != len(preds):
            raise self._refuse(f"labels has {len(labels)} arrays but preds has {len(preds)}")
        return list(zip(labels, preds))

    def _count_classes(self, label: Any, pred: Any, axis: int = -1) -> int:
        """Check that `pred` has a row of scores along `axis` for each label. Return its length."""
        if not -pred.ndim <= axis < pred.ndim or label.size * pred.shape[axis] != pred.size:
            raise self._mismatch(label, pred, f"one score for each class along axis {axis}")
        if label.size and not pred.size:
            raise self._mismatch(label, pred, "at least one score")
        return pred.shape[axis]

    def _mismatch(self, label: Any, pred: Any, wanted: str) -> MXNetValueError:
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
