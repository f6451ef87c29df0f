"""Leaving out of a metric the samples that only fill a batch."""

from __future__ import annotations

from typing import Any

from minigluon import ndarray as nd
from minigluon.io.io import RolledOver
from minigluon.ndarray import NDArray


def padding_of(batch: Any) -> int:
    """Return how many samples at the end of `batch` only fill it."""
    pad = getattr(batch, "pad", None)
    return 0 if pad is None or isinstance(pad, RolledOver) else int(pad)


def first_samples(array: Any, axis: int, count: int) -> Any:
    if axis < 0:  # It has no batch axis.
        return array
    return array[(*[slice(None)] * axis, slice(count)) if axis else slice(count)]


def output_without_padding(
    output: NDArray, axis: int, size: int, count: int, labels: list[tuple[Any, int]]
) -> NDArray:
    """Return what belongs to the first `count` of `size` samples. `labels` come with batch axes.

    An output's own `axis` is 0 unless it declares a layout, so the labels are asked first. One
    with no place for each sample, such as a mean loss, stays whole.
    """
    if axis < 0:
        return output
    for label, label_axis in labels:
        if label_axis < 0:
            continue
        if output.shape[: label.ndim] == label.shape and axis == 0:
            return first_samples(output, label_axis, count)
        if label.ndim > 1 and len(output) == label.size:  # A row for each token.
            rest = output.shape[1:]
            tokens = first_samples(nd.reshape(output, (*label.shape, *rest)), label_axis, count)
            return nd.reshape(tokens, (-1, *rest))
    return first_samples(output, axis, count) if output.shape[axis] == size else output
