"""The region proposals of Faster R-CNN. Boxes are corners in pixels, and include their far edge."""

from __future__ import annotations

import functools

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.extended.image_resizing import feature_maps
from minigluon.ops.extended.suppression import ranking, survivors
from minigluon.ops.registry import operator


def _anchors(
    height: int, width: int, stride: int, scales: tuple[float, ...], ratios: tuple[float, ...]
) -> np.ndarray:
    """Return (height, width, ratios * scales, 4) boxes, whose sides are whole before scaling."""
    across = np.floor(np.sqrt(np.floor(stride**2 / np.array(ratios))) + 0.5)
    sides = np.stack([across, np.floor(across * ratios + 0.5)], 1)
    half = ((sides[:, None] * np.array(scales)[:, None]).reshape(-1, 2) - 1) / 2
    centers = (
        np.dstack(np.meshgrid(range(width), range(height)))[:, :, None] * stride + (stride - 1) / 2
    )
    return np.concatenate([centers - half, centers + half], -1)


def _moved(anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    size = anchors[2:] - anchors[:2] + 1
    center = anchors[:2] + (size - 1) / 2 + codes[:2] * size
    with np.errstate(over="ignore"):
        half = (np.exp(codes[2:]) * size - 1) / 2
    return np.concatenate([center - half, center + half])


@operator(
    "contrib.MultiProposal",
    "contrib.Proposal",
    outputs=lambda s: ["output", "score"] if s["output_score"] else 1,
)
def proposal(
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: tuple[float, ...] = (4, 8, 16, 32),
    ratios: tuple[float, ...] = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Value | list[Value]:
    """Return `rpn_post_nms_top_n` rows (image, *box) for each image, and maybe their scores.

    With a anchors at each pixel, `cls_prob` is (batch, 2 * a, height, width), background first, and
    `bbox_pred` has 4 * a channels. `im_info` holds each image's height, width and scale. The best
    `rpn_pre_nms_top_n` boxes go through suppression, and too few survivors are repeated. A box that
    is too small, or whose anchor is outside the image, scores -1.
    """
    batch, _, height, width = feature_maps(checks.floating(cls_prob, "cls_prob"), "cls_prob").shape
    if not scales or not ratios or not min(ratios) > 0:
        raise MXNetError("scales and positive ratios are required")
    kinds, wanted = len(scales) * len(ratios), at_least(1, "rpn_post_nms_top_n", rpn_post_nms_top_n)
    checks.shaped(cls_prob, (batch, 2 * kinds, height, width), "cls_prob")
    checks.shaped(bbox_pred, (batch, 4 * kinds, height, width), "bbox_pred")
    checks.shaped(im_info, (batch, 3), "im_info")
    at_least(1, "feature_stride", feature_stride)

    @functools.cache
    def anchors_in(dtype: np.dtype) -> np.ndarray:
        """Return (4, anchors). NumPy would be slow with the coordinates on the last axis."""
        anchors = _anchors(height, width, feature_stride, scales, ratios)
        return anchors.reshape(-1, 4).T.astype(dtype, order="C")

    def propose(chances: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        anchors, rows = anchors_in(codes.dtype), np.empty((batch, wanted, 6))
        for i, (tall, wide, scale) in enumerate(sizes):
            moves = codes[i].reshape(kinds, 4, -1).transpose(1, 2, 0).reshape(anchors.shape)
            boxes = anchors + moves if iou_loss else _moved(anchors, moves)
            boxes = np.maximum(np.minimum(boxes, [[wide - 1], [tall - 1]] * 2), 0)
            scores = chances[i, kinds:].transpose(1, 2, 0).copy()
            scores[int(tall / feature_stride) :], scores[:, int(wide / feature_stride) :] = -1, -1
            least = rpn_min_size * scale
            small = (boxes[2:] - boxes[:2] + 1 < least).any(0)
            boxes[:, small] += np.array([[-1], [-1], [1], [1]]) * least / 2
            scores = np.where(small, -1, scores.ravel())
            order = ranking(scores)[: rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]
            edges = boxes.take(order, 1) + np.array([[0], [0], [1], [1]])
            kept = np.resize(order[survivors(edges.T, threshold, limit=wanted)], wanted)
            rows[i] = np.column_stack([np.full(wanted, i), boxes[:, kept].T, scores[kept]])
        return np.split(rows.reshape(-1, 6), [5], 1)

    types = [Type((batch * wanted, n), cls_prob.dtype) for n in (5, 1)]
    inputs = [ir.widen(x) for x in (cls_prob, bbox_pred, im_info)]
    results = ir.host_call(propose, inputs, types, "Proposal")
    return results if output_score else results[0]
