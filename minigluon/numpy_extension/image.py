"""`mx.npx.image`: the operators of `nd.image`, on the arrays of `mx.np`."""

from minigluon.numpy_extension.offering import offer as _offer

_NAMES = """
adjust_lighting crop flip_left_right flip_top_bottom normalize random_brightness random_color_jitter
random_contrast random_flip_left_right random_flip_top_bottom random_hue random_lighting
random_saturation resize to_tensor
"""
__all__ = _NAMES.split()
__getattr__ = _offer(globals(), "npx.image", {name: f"image.{name}" for name in __all__})
