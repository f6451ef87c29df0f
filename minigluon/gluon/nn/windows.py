"""The arguments that convolution and pooling layers share: layouts, and sizes for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from minigluon.support.arguments import integer, refuse

Sizes = int | Sequence[int]

# By the number of spatial axes: channels first, channels last.
LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def sizes(layer: object, argument: str, value: Any, count: int, low: int) -> tuple[int, ...]:
    """Return `count` integers, none below `low`. One integer stands for all of them."""
    items = (value,) * count if isinstance(value, Integral) else value
    if not hasattr(items, "__len__") or len(items) != count:
        refuse(layer, argument, f"an integer or a tuple of {count} integers", value)
    return tuple(integer(layer, argument, item, low) for item in items)


def check_groups(layer: object, groups: int, channels: int, in_channels: int) -> None:
    """Refuse channels that do not fall into `groups` equal parts."""
    for argument, count in (("channels", channels), ("in_channels", in_channels)):
        if count % groups:
            refuse(layer, argument, f"a multiple of groups={groups}", count)
