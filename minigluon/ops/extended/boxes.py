"""Bounding boxes: overlap, coding against anchors, suppression and matching.

A box is four numbers on the last axis: (left, top, right, bottom) in the format "corner", and
(x, y, width, height) in "center". Greedy choices run on the host. As in MXNet, only `box_nms`
passes a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from minigluon.base import MXNetError, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.extended.suppression import ranking, survivors
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index

Format = Literal["corner", "center"]


def _halves(boxes: Value, given: Format, wanted: Format) -> tuple[Value, Value]:
    """Return the first and the last two numbers of each box, in the format `wanted`."""
    first, last = (ir.slice_along(boxes, boxes.ndim - 1, slice(i, i + 2)) for i in (0, 2))
    if given == wanted:
        return first, last
    if wanted == "corner":
        return first - last / 2, first + last / 2
    return (first + last) / 2, last - first


def _boxes(x: Value, name: str) -> Value:
    return ir.widen(checks.shaped(checks.floating(x, name), (*x.shape[:-1], 4), name))


def _area(low: Value, high: Value) -> Value:
    sides = apply("maximum", high - low, 0)
    width, height = (ir.slice_along(sides, sides.ndim - 1, slice(i, i + 1)) for i in (0, 1))
    return width * height


@operator("contrib.box_iou")
def box_iou(lhs: Value, rhs: Value, format: Format = "corner") -> Value:
    """Return intersection over union for each pair: (*a, 4) and (*b, 4) give (*a, *b)."""
    dtype = ir.common_dtype(lhs, rhs)
    a = _halves(ir.reshape(_boxes(lhs, "lhs"), (lhs.size // 4, 1, 4)), format, "corner")
    b = _halves(ir.reshape(_boxes(rhs, "rhs"), (1, rhs.size // 4, 4)), format, "corner")
    shared = _area(apply("maximum", a[0], b[0]), apply("minimum", a[1], b[1]))
    ratio = shared / ir.where(shared > 0, _area(*a) + _area(*b) - shared, 1)
    return ir.stop_gradient(ir.reshape(ir.cast(ratio, dtype), (*lhs.shape[:-1], *rhs.shape[:-1])))


@operator("contrib.box_encode", outputs=2)
def box_encode(
    samples: Index, matches: Index, anchors: Value, refs: Value, means: Value, stds: Value
) -> list[Value]:
    """Return regression targets and their mask, for corner `anchors` (batch, n, 4).

    Anchor i is to reach `refs[matches[i]]` where `samples[i]` is 1, and has zeros elsewhere. A
    target is the shift of the centre in anchor sizes and the log of the size ratio, standardized.
    """
    batch, count, _ = _boxes(checks.with_axes(anchors, 3, "anchors"), "anchors").shape
    checks.shaped(refs, (batch, checks.with_axes(refs, 3, "refs").shape[1], 4), "refs")
    dtype = ir.common_dtype(anchors, refs, means, stds)
    index = ir.reshape(checks.shaped(matches, (batch, count), "matches"), (batch, count, 1))
    goal, extent = _halves(ir.gather(ir.widen(refs), ir.cast(index, int32), 1), "corner", "center")
    center, size = _halves(ir.widen(anchors), "corner", "center")
    codes = ir.concatenate([(goal - center) / size, apply("log", extent / size)], 2)
    codes -= ir.widen(checks.shaped(means, (4,), "means"))
    codes /= ir.widen(checks.shaped(stds, (4,), "stds"))
    used = ir.reshape(checks.shaped(samples, (batch, count), "samples"), index.shape) > 0.5
    results = ir.where(used, codes, 0), ir.broadcast_to(used, codes.shape)
    return [ir.stop_gradient(ir.cast(x, dtype)) for x in results]


def decoded(
    codes: Value, anchors: Value, stds: Sequence[float], clip: float, format: Format
) -> Value:
    """Undo the coding of `box_encode`, giving corners."""
    scale = ir.concatenate([ir.constant(std, codes.dtype, (1,)) for std in stds], 0)
    shift, growth = _halves(codes * scale, "center", "center")
    center, size = _halves(anchors, format, "center")
    half = apply("exp", apply("minimum", growth, clip) if clip > 0 else growth) * size / 2
    center = center + shift * size
    return ir.concatenate([center - half, center + half], 2)


@operator("contrib.box_decode")
def box_decode(
    data: Value,
    anchors: Value,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: Format = "center",
) -> Value:
    """Turn the codes (batch, n, 4) into corner boxes, against `anchors` (1, n, 4) in `format`.

    A positive `clip` bounds the log of the size ratio.
    """
    codes = _boxes(checks.with_axes(data, 3), "data")
    if anchors.shape != data.shape:
        checks.shaped(anchors, (1, *data.shape[1:]), "anchors")
    boxes = decoded(codes, ir.widen(anchors), (std0, std1, std2, std3), clip, format)
    return ir.stop_gradient(ir.cast(boxes, ir.common_dtype(data, anchors)))


@operator("contrib.box_nms", "contrib.box_non_maximum_suppression")
def box_nms(
    data: Value,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Value:
    """Sort the rows of (..., boxes, fields) by score, and drop those that overlap a better one.

    Only the `topk` best rows with a score above `valid_thresh` take part. With `id_index`, rows
    of `background_id` do not, and only rows of one class compete, unless `force_suppress` is set.
    The rows that are left come first, and pass gradients. The rest are filled with -1.
    A `topk` of 0 changes nothing.
    """
    *lead, count, fields = checks.with_axes(checks.floating(data), 2, or_more=True).shape
    box = range(coord_start, coord_start + 4)
    used = [*box, score_index, *([id_index] if id_index >= 0 else [])]
    if len(set(used)) < len(used) or not 0 <= min(used) <= max(used) < fields:
        raise MXNetError(
            f"coord_start, score_index and id_index must name distinct fields among {fields}, "
            f"got {coord_start}, {score_index} and {id_index}"
        )
    if topk == 0:
        return data
    rows = ir.reshape(ir.widen(data), (math.prod(lead), count, fields))
    before, boxes, after = (
        ir.slice_along(rows, 2, slice(*ends))
        for ends in ((box.start,), (box.start, box.stop), (box.stop, None))
    )

    def choose(rows: np.ndarray, corners: np.ndarray) -> list[np.ndarray]:
        chosen = np.full((*rows.shape[:2], 1), -1)
        for image, image_corners, places in zip(rows, corners, chosen):
            valid = image[:, score_index] > valid_thresh
            if id_index >= 0:
                valid &= np.trunc(image[:, id_index]) != background_id
            order = np.flatnonzero(valid)
            order = order[ranking(image[order, score_index])][: topk if topk > 0 else None]
            classes = None if force_suppress or id_index < 0 else np.trunc(image[order, id_index])
            kept = order[survivors(image_corners[order], overlap_thresh, classes)]
            places[: len(kept), 0] = kept
        return [chosen]

    corners = ir.concatenate(_halves(boxes, in_format, "corner"), 2)
    (index,) = ir.host_call(choose, [rows, corners], [Type((*rows.shape[:2], 1), int32)], "box_nms")
    if in_format != out_format:
        rows = ir.concatenate([before, *_halves(boxes, in_format, out_format), after], 2)
    result = ir.where(index < 0, -1, ir.gather(rows, index, 1))
    return ir.reshape(ir.cast(result, data.dtype), data.shape)


def greedy_pairs(
    scores: np.ndarray, threshold: float, limit: float = math.inf
) -> list[tuple[int, int]]:
    """Pair rows with columns, each at most once, from the best score down to above `threshold`."""
    pairs: list[tuple[int, int]] = []
    left = np.where(scores > threshold, scores, -np.inf)
    while len(pairs) < min(*scores.shape, limit):
        row, column = divmod(int(left.argmax()), left.shape[1])
        if left[row, column] == -np.inf:
            break
        pairs.append((row, column))
        left[row], left[:, column] = -np.inf, -np.inf
    return pairs


@operator("contrib.bipartite_matching", outputs=2)
def bipartite_matching(
    data: Value, is_ascend: bool = False, *, threshold: float, topk: int = -1
) -> list[Value]:
    """Match the rows and columns of the scores (..., n, m) greedily, from the highest score down.

    It stops at `threshold`, or after `topk` matches. With `is_ascend`, low scores are the good
    ones. The results hold each row's column and each column's row, or -1.
    """
    *lead, n, m = checks.with_axes(checks.floating(data), 2, or_more=True).shape
    sign = -1 if is_ascend else 1

    def match(scores: np.ndarray) -> list[np.ndarray]:
        of_rows, of_columns = np.full((*lead, n), -1), np.full((*lead, m), -1)
        for at in np.ndindex(*lead):
            limit = topk if topk > 0 else math.inf
            for row, column in greedy_pairs(sign * scores[at], sign * threshold, limit):
                of_rows[at][row], of_columns[at][column] = column, row
        return [of_rows, of_columns]

    kinds = [Type((*lead, size), data.dtype) for size in (n, m)]
    return ir.host_call(match, [ir.widen(data)], kinds, "bipartite_matching")
