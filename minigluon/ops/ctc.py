"""Connectionist temporal classification (Graves et al., 2006), as a loop over time."""

from __future__ import annotations

import math
from typing import Literal

from minigluon.base import MXNetError, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.sizes import formula
from minigluon.ops import checks
from minigluon.ops.indexing import as_integers
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index, Label
from minigluon.ops.sequence import clipped_lengths, without_padding
from minigluon.ops.softmax import log_softmax

# The logarithm of 0. With minus infinity, differences and gradients would be NaN.
_NEVER = -1e30


def _shifted(x: Value, by: int, fill: float) -> Value:
    """Move the columns of a matrix to the right."""
    return ir.slice_along(ir.pad(x, [(by, 0)], fill), 1, slice(x.shape[1]))


def _log_sum_exp(a: Value, b: Value, c: Value) -> Value:
    top = ir.stop_gradient(apply("maximum", apply("maximum", a, b), c))
    return top + apply("log", apply("exp", a - top) + apply("exp", b - top) + apply("exp", c - top))


def _label_counts(labels: Value, lengths: Value | None, padding: int) -> Value:
    """Return how many labels each sample has, as (batch, 1)."""
    batch, most = labels.shape
    if lengths is not None:
        return ir.cast(
            ir.along(clipped_lengths(lengths, "label_lengths", batch, most), 0, 2), int32
        )
    labels = ir.pad(labels, [(0, 1)], padding)
    ends = ir.where(apply("eq", labels, padding), ir.positions(labels, 1, int32), most)
    return ir.reduce("min", ends, [1])


def _with_blanks(labels: Value, counts: Value, classes: int, blank: int) -> Value:
    """Return the class of each stop on a path: a blank before, between and after the labels."""
    labels = ir.where(ir.positions(labels, 1, int32) < counts, labels, (blank + 1) % classes)
    known = (labels >= 0) & (labels < classes) & apply("ne", labels, blank)
    words = "a label is the blank, {}, or outside the range from 0 to {}"
    complaint = formula(str.format, words, blank, classes - 1)
    labels = ir.cast(ir.require(labels, known, complaint), int32)
    batch, most = labels.shape
    return ir.place([labels], [((0, 1), (1, 2))], (batch, 2 * most + 1), blank)


_LENGTHS = {
    "data_lengths": lambda s: s["use_data_lengths"],
    "label_lengths": lambda s: s["use_label_lengths"],
}


@operator(
    "CTCLoss", "ctc_loss", "contrib.CTCLoss", "contrib.ctc_loss", amp="float32", needs=_LENGTHS
)
def ctc_loss(
    data: Value,
    label: Label,
    data_lengths: Index | None = None,
    label_lengths: Index | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Value:
    """Return, for each sample, -log of the probability of all paths that spell its labels.

    `data` is (time, batch, classes), before the softmax, and `label` is (batch, most labels).
    A path has one class for each step, and spells what is left once repeats are merged and blanks
    dropped. With `blank_label="first"` the blank is class 0 and labels are padded with 0; with
    "last" it is the last class and they are padded with -1. `label_lengths` replaces the padding.

    Labels that no path can spell, as for lack of steps, have an infinite loss and a gradient of 0.
    """
    if use_label_lengths and not use_data_lengths and label_lengths is None:
        data_lengths, label_lengths = None, data_lengths  # By position, MXNet skips absent arrays.
    for name, lengths, used in (
        ("data_lengths", data_lengths, use_data_lengths),
        ("label_lengths", label_lengths, use_label_lengths),
    ):
        checks.switched(lengths, name, used, f"use_{name}={used}")
    _, batch, classes = checks.with_axes(checks.floating(data), 3).shape
    if classes < 2:
        raise MXNetError(f"data must have a class beside the blank on its last axis, got {data}")
    checks.shaped(label, (batch, checks.with_axes(label, 2, "label").shape[1]), "label")

    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    labels = as_integers(label, classes)
    counts = _label_counts(labels, label_lengths, padding)
    stops = _with_blanks(labels, counts, classes, blank)
    # A path may skip a blank, unless the labels on both sides are equal.
    may_skip = apply("ne", stops, _shifted(stops, 2, blank))

    x, masks = ir.widen(data), []
    if data_lengths is not None:
        x, valid = without_padding(x, data_lengths, "data_lengths")
        masks = [valid]
    emissions = ir.gather(log_softmax(x), ir.reshape(stops, (1, *stops.shape)), 2)

    def advance(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        (reached,) = carries  # The log-probability of being at each stop.
        skipped = ir.where(may_skip, _shifted(reached, 2, _NEVER), _NEVER)
        moved = _log_sum_exp(reached, _shifted(reached, 1, _NEVER), skipped) + slices[0]
        moved = apply("maximum", moved, _NEVER)
        return [ir.where(slices[1], moved, reached) if masks else moved], []

    places = ir.positions(stops, 1, int32)
    start = ir.where(places > 0, _NEVER, ir.constant(0, x.dtype, stops.shape))
    (reached,), _ = ir.scan(advance, [start], [emissions, *masks])

    # A path ends on the last label, or on the blank after it.
    reached = ir.where((places >= 2 * counts - 1) & (places <= 2 * counts), reached, _NEVER)
    top = ir.stop_gradient(ir.reduce("max", reached, [1]))
    total = top + apply("log", ir.reduce("sum", apply("exp", reached - top), [1]))
    loss = ir.where(total < _NEVER / 2, math.inf, 0 - total)
    return ir.cast(ir.reshape(loss, (batch,)), data.dtype)
