"""The binary files that CIFAR comes in: for each image, its labels and then three planes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minigluon.base import uint8
from minigluon.formats.reading import blaming, damaged

_CIFAR_PLANES = (3, 32, 32)


def read_cifar(path: Path, classes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a CIFAR file's images and labels. `classes` bounds each label of a record."""
    with blaming(path):
        data = np.fromfile(path, uint8)
    length = len(classes) + math.prod(_CIFAR_PLANES)
    if not data.size or data.size % length:
        raise damaged(path, f"its {data.size} bytes are not whole records of {length}")
    labels, planes = np.split(data.reshape(-1, length), [len(classes)], axis=1)
    if len(wrong := np.argwhere(labels >= classes)):
        record, column = wrong[0]
        cause = (
            f"record {record} has the label {labels[record, column]} of {classes[column]} classes"
        )
        raise damaged(path, cause)
    return planes.reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1), labels
