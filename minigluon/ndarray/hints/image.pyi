# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.ndarray.hints.result import Result as _Array

def adjust_lighting(data, alpha, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Add `alpha[i]` times each of ImageNet's three principal colors."
def crop(data, x, y, width, height, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the box of `width` by `height` pixels at column `x` and row `y`.'
def flip_left_right(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Mirror the image.'
def flip_top_bottom(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn the image upside down.'
def normalize(data, mean=(0,), std=(1,), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `(data - mean) / std` for each channel of (channel, height, width).'
def random_brightness(data, min_factor, max_factor, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Multiply by a factor that is uniform between the two.'
def random_color_jitter(data, brightness, contrast, saturation, hue, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Change the four in turn, each by a factor that lies at most this far from 1.'
def random_contrast(data, min_factor, max_factor, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Scale the distance from the image's mean grey by a factor between the two."
def random_flip_left_right(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Mirror half of the images, at random.'
def random_flip_top_bottom(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn half of the images upside down, at random.'
def random_hue(data, min_factor, max_factor, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn the color wheel by a number of whole turns between the two.'
def random_lighting(data, alpha_std=0.05, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Do as `adjust_lighting`, with normal draws for `alpha`.'
def random_saturation(data, min_factor, max_factor, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Scale each pixel's distance from its own grey by a factor between the two."
def resize(data, size, keep_ratio=False, interp=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Resize to (width, height), or to one number: both sides or, with `keep_ratio`, the shorter.'
def to_tensor(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return float32 (channel, height, width), divided by 255.'
