"""The names of `mx.image`, under the module path that they have in MXNet."""

from __future__ import annotations

from minigluon.image import *  # noqa: F403
from minigluon.image.resizing import read_method
from minigluon.ops.pictures.resampling import settled


def _get_interp_method(interp: int, sizes: tuple[int, ...] = ()) -> int:
    """Settle 9 and 10, for (old height, old width, new height, new width). GluonCV calls this."""
    changes = [new - old for old, new in zip(sizes, sizes[2:])]
    return settled(read_method("imresize", interp), changes or [1])
