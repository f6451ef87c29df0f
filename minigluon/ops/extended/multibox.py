"""The three steps of the single-shot detector: anchors, training targets and detections.

Boxes are corners, in fractions of the image.
"""

from __future__ import annotations

import math

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.extended.boxes import decoded, greedy_pairs
from minigluon.ops.extended.suppression import overlaps, ranking, survivors
from minigluon.ops.reductions import first_position
from minigluon.ops.registry import operator
from minigluon.ops.roles import Label

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _numbers(name: str, given: tuple[float, ...], count: int) -> tuple[float, ...]:
    if len(given) != count:
        raise MXNetError(f"{name} must be {count} numbers, got {given}")
    return given


def _anchor_count(anchor: Value) -> int:
    count = checks.with_axes(checks.floating(anchor, "anchor"), 3, "anchor").shape[1]
    checks.shaped(anchor, (1, count, 4), "anchor")
    return count


@operator("contrib.MultiBoxPrior")
def multibox_prior(
    data: Value,
    sizes: tuple[float, ...] = (1,),
    ratios: tuple[float, ...] = (1,),
    clip: bool = False,
    steps: tuple[float, ...] = (-1, -1),
    offsets: tuple[float, ...] = (0.5, 0.5),
) -> Value:
    """Return anchors (1, n, 4) for the pixels of (batch, channels, height, width).

    Each pixel has one for each size at the first ratio, then one for each other ratio at the first
    size. Its centre is `(index + offset) * step`, in the order (y, x); a negative step means one
    over the height or width.
    """
    height, width = checks.with_axes(checks.floating(data), 4, or_more=True).shape[2:4]
    if not sizes or not ratios or not min(ratios) > 0 or not height * width:
        raise MXNetError("sizes, positive ratios and some pixels are required")
    dtype = ir.widen(data).dtype
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = [(s * height / width * math.sqrt(r) / 2, s / math.sqrt(r) / 2) for s, r in kinds]
    y, x = (
        (ir.along(ir.iota(n, dtype), axis, 4) + offset) * (step if step > 0 else 1 / n)
        for axis, (n, offset, step) in enumerate(
            zip((height, width), _numbers("offsets", offsets, 2), _numbers("steps", steps, 2))
        )
    )
    reach = ir.concatenate(
        [ir.constant(n, dtype, (1,)) for w, h in halves for n in (-w, -h, w, h)], 0
    )
    boxes = ir.where(ir.iota(4) & 1, y, x) + ir.reshape(reach, (len(kinds), 4))
    boxes = ir.reshape(ir.clamp(boxes, 0, 1) if clip else boxes, (1, boxes.size // 4, 4))
    return ir.cast(boxes, data.dtype)


def _assign(overlap: np.ndarray, threshold: float) -> np.ndarray:
    """Return each anchor's object, or -1. Every object first gets its best free anchor."""
    enough = (overlap.max(1) > threshold) & (threshold > 0)
    assigned = np.where(enough, overlap.argmax(1), -1)
    for anchor, thing in greedy_pairs(overlap, 1e-6):
        assigned[anchor] = thing
    return assigned


def _codes(anchors: np.ndarray, goals: np.ndarray) -> np.ndarray:
    size, extent = anchors[:, 2:] - anchors[:, :2], goals[:, 2:] - goals[:, :2]
    shift = (goals[:, :2] + goals[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    return np.hstack([shift / size, np.log(extent / size)])


def _background_chance(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(0))
    return powers[0] / powers.sum(0)


@operator("contrib.MultiBoxTarget", outputs=["loc_target", "loc_mask", "cls_target"])
def multibox_target(
    anchor: Value,
    label: Label,
    cls_pred: Value,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: tuple[float, ...] = _VARIANCES,
) -> list[Value]:
    """Return box targets (batch, n * 4), their mask, and class targets (batch, n).

    `label` is (batch, objects, 5 or more): a class and a box, padded with class -1. An anchor gets
    an object's class plus 1 if it is that object's best, or overlaps it by more than
    `overlap_threshold`. Others get 0. With `negative_mining_ratio`, only so many for each positive
    do: those that `cls_pred` (batch, classes, n) least takes for background, among the anchors that
    overlap less than `negative_mining_thresh`. The rest get `ignore_label`.
    """
    count, (batch, _, fields) = _anchor_count(anchor), checks.with_axes(label, 3, "label").shape
    if fields < 5:
        raise MXNetError(f"label must hold a class and a box for each object, got {label}")
    scores = max(checks.with_axes(cls_pred, 3, "cls_pred").shape[1], 1)
    checks.shaped(cls_pred, (batch, scores, count), "cls_pred")
    _numbers("variances", variances, 4)

    def targets(anchors: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> list[np.ndarray]:
        codes, mask = np.zeros((2, batch, count, 4))
        classes = np.full((batch, count), float(ignore_label))
        for i, objects in enumerate(labels):
            objects = objects[np.logical_and.accumulate(objects[:, 0] != -1)]
            if not len(objects):
                continue
            overlap = overlaps(anchors[0, :, None], objects[:, 1:5])
            assigned = _assign(overlap, overlap_threshold)
            positive = assigned >= 0
            negatives = np.flatnonzero(~positive)
            if negative_mining_ratio > 0:
                negatives = negatives[overlap[negatives].max(1) < negative_mining_thresh]
                wanted = max(int(positive.sum() * negative_mining_ratio), minimum_negative_samples)
                negatives = negatives[
                    ranking(-_background_chance(logits[i][:, negatives]))[:wanted]
                ]
            found = objects[assigned[positive]]
            classes[i, negatives], classes[i, positive], mask[i, positive] = 0, found[:, 0] + 1, 1
            codes[i, positive] = _codes(anchors[0, positive], found[:, 1:5]) / variances
        return [codes.reshape(batch, count * 4), mask.reshape(batch, count * 4), classes]

    kinds = [Type((batch, count * n), anchor.dtype) for n in (4, 4, 1)]
    inputs = [ir.widen(x) for x in (anchor, label, cls_pred)]
    return ir.host_call(targets, inputs, kinds, "MultiBoxTarget")


@operator("contrib.MultiBoxDetection")
def multibox_detection(
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: tuple[float, ...] = _VARIANCES,
    nms_topk: int = -1,
) -> Value:
    """Return rows (batch, n, 6) of class, score and box, from the best score down.

    `cls_prob` is (batch, classes, n) and `loc_pred` is (batch, n * 4). Classes are counted without
    the background. A row that is suppressed, or is not among the `nms_topk` best, gets class -1.
    Those with a score below `threshold` come last, and are all -1.
    """
    count, (batch, classes, _) = (
        _anchor_count(anchor),
        checks.with_axes(cls_prob, 3, "cls_prob").shape,
    )
    checks.shaped(cls_prob, (batch, max(classes, 2), count), "cls_prob")
    if not 0 <= background_id < classes:
        raise MXNetError(f"background_id must be from 0 to {classes - 1}, got {background_id}")
    dtype = ir.common_dtype(
        cls_prob, checks.shaped(loc_pred, (batch, count * 4), "loc_pred"), anchor
    )
    codes = ir.reshape(ir.widen(loc_pred), (batch, count, 4))
    boxes = decoded(codes, ir.widen(anchor), _numbers("variances", variances, 4), -1, "corner")

    chances = ir.widen(cls_prob)
    parts = slice(background_id), slice(background_id + 1, None)
    chances = ir.concatenate([ir.slice_along(chances, 1, part) for part in parts], 1)
    best = ir.reduce("max", chances, [1])
    kinds, scores = (
        ir.reshape(ir.cast(x, boxes.dtype), (batch, count))
        for x in (first_position(chances, best, [1]), best)
    )

    def detect(kinds: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
        result = np.full((batch, count, 6), -1, boxes.dtype)
        for i, rows in enumerate(result):
            order = np.flatnonzero(scores[i] >= threshold)
            kept: slice | np.ndarray = slice(len(order))
            if 0 < nms_threshold <= 1:
                order = order[ranking(scores[i][order])]
                top = order[: nms_topk if nms_topk > 0 else None]
                just_below = np.nextafter(*np.array([nms_threshold, 0], boxes.dtype))
                kept = survivors(
                    boxes[i][top], just_below, None if force_suppress else kinds[i][top]
                )
            rows[kept, 0] = kinds[i][order[kept]]
            rows[: len(order), 1], rows[: len(order), 2:] = (
                scores[i][order],
                boxes[i].take(order, 0),
            )
        return [result]

    inputs = [kinds, scores, ir.clamp(boxes, 0, 1) if clip else boxes]
    return ir.host_call(detect, inputs, [Type((batch, count, 6), dtype)], "MultiBoxDetection")[0]
