"""`mx.image`: reading, resizing and cropping images, which are (height, width, channel) arrays."""

from minigluon.image.cropping import (
    center_crop,
    fixed_crop,
    random_crop,
    random_size_crop,
    scale_down,
)
from minigluon.image.decoding import imdecode, imread
from minigluon.image.resizing import imresize, resize_short

__all__ = [
    "center_crop",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "random_crop",
    "random_size_crop",
    "resize_short",
    "scale_down",
]
