"""`mx.image`: reading, changing and batching images, which are (height, width, channel) arrays."""

from minigluon.image import augmenters, detection
from minigluon.image.augmenters import *  # noqa: F403
from minigluon.image.cropping import (
    center_crop,
    copyMakeBorder,
    fixed_crop,
    random_crop,
    random_size_crop,
    scale_down,
)
from minigluon.image.decoding import imdecode, imread
from minigluon.image.detection import *  # noqa: F403
from minigluon.image.iterators import ImageIter
from minigluon.image.resizing import imresize, resize_short
from minigluon.image.rotation import imrotate, random_rotate
from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__, "image")

__all__ = [
    "ImageIter",
    "center_crop",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]
__all__ += augmenters.__all__
__all__ += detection.__all__
