"""`nd.image`. An image is (height, width, channel), and each operator also takes a batch.

Random choices are made for each image. Integers round to the nearest, and stop at their limits.
"""

from __future__ import annotations

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import sampling
from minigluon.ops.attributes import at_least
from minigluon.ops.pictures import color, layout, pixels, resampling
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope


def _image(data: Value, *channels: int) -> Value:
    if data.ndim not in (3, 4) or 0 in data.shape[-3:]:
        raise MXNetError("an image must have three axes that are not empty, or four in a batch")
    if channels and data.shape[-1] not in channels:
        raise MXNetError(f"the last axis must hold {' or '.join(map(str, channels))} channels")
    return data


def _draws(data: Value, scope: Scope) -> pixels.Draw:
    shape, dtype = pixels.one_for_each(data), pixels.working_dtype(data)
    return lambda family, *numbers: getattr(sampling, family)(*numbers, shape, dtype, scope=scope)


@operator("image.to_tensor")
def to_tensor(data: Value) -> Value:
    """Return float32 (channel, height, width), divided by 255."""
    return layout.as_tensor(_image(data))


@operator("image.normalize")
def normalize(data: Value, mean: tuple[float, ...] = (0,), std: tuple[float, ...] = (1,)) -> Value:
    """Return `(data - mean) / std` for each channel of (channel, height, width)."""
    return layout.normalized(_image(data), mean, std)


@operator("image.crop")
def crop(data: Value, x: int, y: int, width: int, height: int) -> Value:
    """Return the box of `width` by `height` pixels at column `x` and row `y`."""
    across, down = pixels.size_of(_image(data))
    if not (0 <= x < x + width <= across and 0 <= y < y + height <= down):
        raise MXNetError(
            f"the box must lie inside the image of {across} by {down}, and hold pixels"
        )
    rows = ir.slice_along(data, data.ndim - 3, slice(y, y + height))
    return ir.slice_along(rows, data.ndim - 2, slice(x, x + width))


@operator("image.resize")
def resize(data: Value, size: tuple[int, ...], keep_ratio: bool = False, interp: int = 1) -> Value:
    """Resize to (width, height), or to one number: both sides or, with `keep_ratio`, the shorter.

    `interp` is 0 nearest, 1 linear, 2 cubic, 3 area or 4 Lanczos.
    """
    if len(size) not in (1, 2) or not resampling.NEAREST <= interp <= resampling.LANCZOS:
        raise MXNetError("size must be one or two numbers, and interp from 0 to 4")
    old, new = pixels.size_of(_image(data)), (at_least(1, "size", size[0]), size[-1])
    if keep_ratio and len(size) == 1:
        new = resampling.with_short_side(old, size[0])
    at_least(1, "size", new[1])
    return data if new == old else resampling.resized(data, new, interp)


@operator("image.flip_left_right")
def flip_left_right(data: Value) -> Value:
    """Mirror the image."""
    return layout.flipped(_image(data), layout.LEFT_RIGHT)


@operator("image.flip_top_bottom")
def flip_top_bottom(data: Value) -> Value:
    """Turn the image upside down."""
    return layout.flipped(_image(data), layout.TOP_BOTTOM)


@operator("image.random_flip_left_right")
def random_flip_left_right(data: Value, *, scope: Scope) -> Value:
    """Mirror half of the images, at random."""
    return layout.flipped_at_random(_image(data), layout.LEFT_RIGHT, _draws(data, scope))


@operator("image.random_flip_top_bottom")
def random_flip_top_bottom(data: Value, *, scope: Scope) -> Value:
    """Turn half of the images upside down, at random."""
    return layout.flipped_at_random(_image(data), layout.TOP_BOTTOM, _draws(data, scope))


def _changed(data: Value, scope: Scope, *changes: color.Change) -> Value:
    return color.changed_at_random(_image(data, 1, 3), changes, _draws(data, scope))


@operator("image.random_brightness")
def random_brightness(data: Value, min_factor: float, max_factor: float, *, scope: Scope) -> Value:
    """Multiply by a factor that is uniform between the two."""
    return _changed(data, scope, (color.with_brightness, min_factor, max_factor))


@operator("image.random_contrast")
def random_contrast(data: Value, min_factor: float, max_factor: float, *, scope: Scope) -> Value:
    """Scale the distance from the image's mean grey by a factor between the two."""
    return _changed(data, scope, (color.with_contrast, min_factor, max_factor))


@operator("image.random_saturation")
def random_saturation(data: Value, min_factor: float, max_factor: float, *, scope: Scope) -> Value:
    """Scale each pixel's distance from its own grey by a factor between the two."""
    return _changed(data, scope, (color.with_saturation, min_factor, max_factor))


@operator("image.random_hue")
def random_hue(data: Value, min_factor: float, max_factor: float, *, scope: Scope) -> Value:
    """Turn the color wheel by a number of whole turns between the two."""
    return _changed(data, scope, (color.with_hue, min_factor, max_factor))


@operator("image.random_color_jitter")
def random_color_jitter(
    data: Value, brightness: float, contrast: float, saturation: float, hue: float, *, scope: Scope
) -> Value:
    """Change the four in turn, each by a factor that lies at most this far from 1."""
    if min(brightness, contrast, saturation, hue) < 0:
        raise MXNetError("the amounts must not be negative")
    return _changed(data, scope, *color.jitter(brightness, contrast, saturation, hue))


@operator("image.adjust_lighting")
def adjust_lighting(data: Value, alpha: tuple[float, ...]) -> Value:
    """Add `alpha[i]` times each of ImageNet's three principal colors."""
    if len(alpha) != 3:
        raise MXNetError("alpha must be three numbers")
    return color.tinted(_image(data, 3), alpha)


@operator("image.random_lighting")
def random_lighting(data: Value, alpha_std: float = 0.05, *, scope: Scope) -> Value:
    """Do as `adjust_lighting`, with normal draws for `alpha`."""
    draw = _draws(_image(data, 3), scope)
    return color.tinted(data, [draw("normal", 0, alpha_std) for _ in range(3)])
