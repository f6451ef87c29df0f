"""Rows for the operators on bounding boxes. The references are plain loops."""

import itertools
import math

import numpy as np
from op_records import B, Call, Data, Fixed, Given, Index, Row


def corners(box, format="center"):
    return box if format == "corner" else np.r_[box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]


def centered(box, format="corner"):
    return box if format == "center" else np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]]


def iou(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared and shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def box_iou(a, b, format="corner"):
    pairs = itertools.product(a.reshape(-1, 4), b.reshape(-1, 4))
    return np.reshape(
        [iou(corners(p, format), corners(q, format)) for p, q in pairs], a.shape[:-1] + b.shape[:-1]
    )


def code(anchor, goal):
    anchor, goal = centered(anchor), centered(goal)
    return np.r_[(goal[:2] - anchor[:2]) / anchor[2:], np.log(goal[2:] / anchor[2:])]


def box_encode(samples, matches, anchors, refs, means, stds):
    codes, mask = np.zeros((2, *anchors.shape))
    for n, i in np.argwhere(samples > 0.5):
        codes[n, i], mask[n, i] = (
            (code(anchors[n, i], refs[n, int(matches[n, i])]) - means) / stds,
            1,
        )
    return codes, mask


def box_decode(codes, anchors, std0=1, std1=1, std2=1, std3=1, clip=math.inf, format="center"):
    boxes = np.zeros(codes.shape)
    for n, i in np.ndindex(codes.shape[:2]):
        anchor, move = centered(anchors[0, i], format), codes[n, i] * (std0, std1, std2, std3)
        size = anchor[2:] * np.exp(np.minimum(move[2:], clip))
        boxes[n, i] = corners(np.r_[anchor[:2] + move[:2] * anchor[2:], size])
    return boxes


def box_nms(
    x,
    overlap_thresh=0.5,
    valid_thresh=0,
    topk=None,
    id_index=-1,
    background_id=-1,
    force_suppress=False,
    in_format="corner",
    out_format="corner",
):
    result = np.full(x.shape, -1.0)
    for at in np.ndindex(x.shape[:-2]):
        rows = [r for r in x[at] if r[1] > valid_thresh and (id_index < 0 or r[0] != background_id)]
        kept = []
        for row in sorted(rows, key=lambda r: -r[1])[:topk]:
            box = corners(row[2:], in_format)
            rivals = [b for kind, b in kept if force_suppress or id_index < 0 or kind == row[0]]
            if all(iou(box, rival) <= overlap_thresh for rival in rivals):
                result[at][len(kept)] = (
                    *row[:2],
                    *(box if out_format == "corner" else centered(box)),
                )
                kept.append((row[0], box))
    return result


def matching(x, threshold, is_ascend=False, topk=math.inf):
    rows, columns = np.full(x.shape[:2], -1), np.full(x.shape[::2], -1)
    for n, i, j in sorted(np.ndindex(x.shape), key=x.__getitem__, reverse=not is_ascend):
        good = x[n, i, j] < threshold if is_ascend else x[n, i, j] > threshold
        if good and rows[n, i] == columns[n, j] == -1 and (rows[n] >= 0).sum() < topk:
            rows[n, i], columns[n, j] = j, i
    return rows, columns


def priors(x, sizes=(1,), ratios=(1,), clip=False, steps=None, offsets=(0.5, 0.5)):
    size = np.array(x.shape[2:])
    boxes = [
        corners(
            np.r_[
                (np.add(at, offsets) * (steps or 1 / size))[::-1],
                s * r**0.5 * size[0] / size[1],
                s / r**0.5,
            ]
        )
        for at in np.ndindex(*size)
        for s, r in [*((s, ratios[0]) for s in sizes), *((sizes[0], r) for r in ratios[1:])]
    ]
    return np.clip([boxes], 0, 1) if clip else np.array([boxes])


# Two anchors on the first object, one that touches the second, and two on nothing.
ANCHORS = np.array([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 8, 8], [0, 6, 2, 8], [6, 0, 8, 2]]) / 8
LABELS = [[[2, 0, 0, 0.5, 0.5], [0, 0.5, 0.5, 0.75, 0.75], [-1] * 5], [[-1] * 5] * 3]
LOGITS = [[[0, 0, 0, 2, -1], [0] * 5]] * 2


def targets(anchors, labels, logits, negative_mining_ratio=-1, minimum_negative_samples=0):
    codes, mask = np.zeros((2, 2, 5, 4))
    for anchor, thing in enumerate((0, 0, 1)):
        codes[0, anchor] = code(anchors[0, anchor], labels[0, thing, 1:]) / (0.1, 0.1, 0.2, 0.2)
        mask[0, anchor] = 1
    easy_negative = -1 if negative_mining_ratio > 0 and minimum_negative_samples < 2 else 0
    return (
        codes.reshape(2, 20),
        mask.reshape(2, 20),
        np.array([[3, 3, 1, easy_negative, 0], [-1] * 5]),
    )


CHANCES = np.array([[[1, 1, 1, 15, 1], [8, 12, 1, 0, 2], [1, 1, 10, 0, 3]]]) / 16


def detections(chances, codes, anchors, nms_topk=5, nms_threshold=0.5):
    boxes = box_decode(codes.reshape(1, 5, 4), anchors, 0.1, 0.1, 0.2, 0.2, format="corner")[
        0
    ].clip(0, 1)
    found = [(1, 0, 12), (2, 1, 10), (0, -1 if nms_threshold <= 0.75 else 0, 8), (4, 1, 3)]
    rows = [
        (kind if i < nms_topk else -1, score / 16, *boxes[at])
        for i, (at, kind, score) in enumerate(found)
    ]
    return np.array([[*rows, [-1] * 6]])


def proposals(chances, codes, sizes, output_score=False, iou_loss=False, **_):
    """These numbers come from MXNet 1.9.1."""
    if iou_loss:
        boxes = [
            [2.375, 0, 12.75, 18.125],
            [2.625, 13, 12.375, 31],
            [12.375, 1.75, 19, 13.125],
            [16.5, -2, 21, 20.25],
        ]
    else:
        boxes = [
            [0, 0, 12.68714, 13.964633],
            [4.521267, 15.433191, 13.228733, 31],
            [17, -2, 21, 20.374279],
            [14.726286, 17.327194, 21, 29.672806],
        ]
    rows = np.c_[np.repeat([0, 1], 4), boxes * 2]
    return (rows, np.c_[[0.75, 0.375, -1, -1] * 2]) if output_score else rows


ROWS_OF_BOXES = np.array(
    [
        [0, 3, 0, 0, 8, 8],
        [1, 7, 1, 0, 8, 8],
        [0, 5, 0, 1, 8, 8],
        [2, 1, 6, 6, 8, 8],
        [1, 0, 2, 2, 4, 4],
    ]
) / [1, 8, 8, 8, 8, 8]
SCORED = Given([ROWS_OF_BOXES, ROWS_OF_BOXES[::-1]])
SOME, FLAT = Given(ANCHORS), Data(2, 3)
TARGET = Given([ANCHORS]), Given(LABELS), Given(LOGITS)
DETECT = Given(CHANCES), Given([[0] * 8 + [1, -1, 2, 0.5] * 3]), Given([ANCHORS])
PROPOSE = (
    Given([np.arange(16).reshape(4, 2, 2) * 5 % 16 / 16] * 2),
    Given([np.arange(32).reshape(8, 2, 2) % 5 / 8 - 0.25] * 2),
    Given([[32, 20, 1]] * 2),
)
FEW = {
    "scales": (1,),
    "ratios": (0.5, 2),
    "rpn_post_nms_top_n": 4,
    "rpn_min_size": 4,
    "threshold": 0.3,
}
SIZED = Fixed(1, 2, 4, low=0.5, high=1)

ROWS = [
    Row(
        "contrib.box_iou",
        box_iou,
        [
            Call(SOME, Given([ANCHORS[:2]] * 3)),
            Call(Fixed(B, 4, low=0.5, high=1), SIZED, format="center"),
        ],
        {"rhs must have shape": Call(SOME, FLAT)},
    ),
    Row(
        "contrib.box_encode",
        box_encode,
        [
            Call(
                Given([[1, 0, 1, -1, 1]]),
                Index(1, 5, high=2),
                Given([ANCHORS]),
                Given([ANCHORS[1:3]]),
                Given([0, 0.5, 0, 1]),
                Given([1, 2, 0.5, 1]),
            )
        ],
        {"anchors must have 3 axes": Call(FLAT, FLAT, SOME, SOME, Data(4), Data(4))},
    ),
    Row(
        "contrib.box_decode",
        box_decode,
        [
            Call(Fixed(B, 2, 4), SIZED),
            Call(Fixed(B, 5, 4), Given([ANCHORS]), std0=0.5, std3=2, clip=0.5, format="corner"),
        ],
        {"anchors must have shape": Call(Data(1, 3, 4), SIZED)},
    ),
    Row(
        "contrib.box_nms",
        box_nms,
        [
            Call(Data(B, 5, 6, low=0.5, high=1), in_format="center", overlap_thresh=0.4),
            Call(SCORED),
            Call(SCORED, id_index=0, background_id=2, out_format="center"),
            Call(SCORED, id_index=0, force_suppress=True, topk=3),
            Call(SCORED, valid_thresh=0.5, overlap_thresh=0.9),
        ],
        {"distinct fields among 6": Call(SCORED, coord_start=3)},
    ),
    Row(
        "contrib.bipartite_matching",
        matching,
        [
            Call(Fixed(B, 3, 4), threshold=0.5),
            Call(Fixed(B, 4, 3), threshold=1, is_ascend=True, topk=2),
        ],
        {"threshold is required": Call(FLAT)},
    ),
    Row(
        "contrib.MultiBoxPrior",
        priors,
        [
            Call(Fixed(B, 1, 2, 3), sizes=(0.5, 0.25), ratios=(2, 1)),
            Call(Fixed(1, 1, 2, 2), clip=True, steps=(0.25, 0.5), offsets=(0, 1)),
        ],
        {"steps must be 2 numbers": Call(Data(1, 1, 2, 2), steps=(1,))},
    ),
    Row(
        "contrib.MultiBoxTarget",
        targets,
        [
            Call(*TARGET),
            Call(*TARGET, negative_mining_ratio=0.5),
            Call(*TARGET, negative_mining_ratio=0.5, minimum_negative_samples=2),
        ],
        {"cls_pred must have shape": Call(*TARGET[:2], Data(2, 2, 4))},
    ),
    Row(
        "contrib.MultiBoxDetection",
        detections,
        [
            Call(*DETECT),
            Call(*DETECT, nms_threshold=0.75),
            Call(*DETECT, nms_threshold=0.8, nms_topk=3),
        ],
        {"background_id must be": Call(*DETECT, background_id=3)},
    ),
    Row(
        "contrib.MultiProposal",
        proposals,
        [Call(*PROPOSE, **FEW), Call(*PROPOSE, **FEW, output_score=True, iou_loss=True)],
        {"cls_prob must have shape": Call(*PROPOSE)},
        dtypes=("float32",),
    ),
]
