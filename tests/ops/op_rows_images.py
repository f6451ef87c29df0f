"""Rows for `nd.image`. Random factors are pinned by ranges of no width."""

import colorsys

import numpy as np
from op_records import Call, Data, Given, Row

LUMA = np.array([0.299, 0.587, 0.114])
IMAGE, BATCH = Data(2, 3, 3, low=0, high=4), Data(2, 2, 3, 3, low=0, high=4)
BYTES = ("float32", "float64", "float16", "bfloat16", "uint8")
FLAT = {"three axes": Call(Data(2, 3))}


def to_tensor(x):
    return np.moveaxis(x, -1, -3) / 255


def normalize(x, mean=0, std=1):
    return (x - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))


def crop(image, x, y, width, height):
    return image[..., y : y + height, x : x + width, :]


def resize(x, size, keep_ratio=False):
    old = x.shape[-2], x.shape[-3]
    size = [n * size // min(old) for n in old] if keep_ratio else np.broadcast_to(size, 2)
    for axis, before, after in zip((-2, -3), old, size):
        places = (np.arange(after) + 0.5) * before / after - 0.5
        x = np.apply_along_axis(lambda v, at=places: np.interp(at, range(len(v)), v), axis, x)
    return x


def contrast(x, min_factor, max_factor):
    grey = (x @ LUMA).mean(axis=(-1, -2))[..., None, None, None]
    return grey + (x - grey) * min_factor


def saturation(x, min_factor, max_factor):
    grey = (x @ LUMA)[..., None]
    return grey + (x - grey) * min_factor


def hue(x, min_factor, max_factor):
    def turned(pixel):
        h, s, v = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((h + min_factor) % 1, s, v)

    return np.apply_along_axis(turned, -1, x)


def lighting(x, alpha):
    vectors = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]
    return x + vectors @ (np.array([55.46, 4.794, 1.148]) * alpha)


def recoloring(name, reference, **attributes):
    samples = [Call(IMAGE, **attributes), Call(BATCH, **attributes)]
    return Row(f"image.{name}", reference, samples, {"channels": Call(Data(2, 2, 2), **attributes)})


def scaling(name, reference, factor):
    return recoloring(name, reference, min_factor=factor, max_factor=factor)


def random_flip(name, symmetric):
    return Row(f"image.{name}", lambda x: x, [Call(Given(symmetric))], FLAT)


ROWS = [
    Row(
        "image.to_tensor",
        to_tensor,
        [Call(x, gives="float32") for x in (IMAGE, BATCH)],
        FLAT,
        ("float32", "uint8"),
        slopes=False,
    ),
    Row(
        "image.normalize",
        normalize,
        [
            Call(IMAGE, mean=(1, 2), std=(2, 4)),
            Call(BATCH, mean=1),
            Call(IMAGE),
            Call(Data(3, 2, 2), mean=(1, 2, 3), std=(2, 4, 1)),
        ],
        {"3 means": Call(IMAGE, mean=(1, 2, 3))},
    ),
    Row(
        "image.crop",
        crop,
        [Call(x, x=1, y=0, width=2, height=1) for x in (IMAGE, BATCH)],
        {"inside the image": Call(IMAGE, x=2, y=0, width=2, height=1)},
        BYTES,
    ),
    Row(
        "image.resize",
        resize,
        [Call(IMAGE, size=(2, 3)), Call(BATCH, size=4, keep_ratio=True), Call(IMAGE, size=(17, 2))],
        {"interp from 0 to 4": Call(IMAGE, size=2, interp=9), "at least 1": Call(IMAGE, size=0)},
    ),
    Row(
        "image.flip_left_right",
        lambda x: np.flip(x, -2),
        [Call(IMAGE), Call(BATCH), Call(Data(2, 4, 3, low=0))],
        FLAT,
        BYTES,
    ),
    Row("image.flip_top_bottom", lambda x: np.flip(x, -3), [Call(IMAGE), Call(BATCH)], FLAT, BYTES),
    random_flip("random_flip_left_right", [[[1], [1]], [[2], [2]]]),
    random_flip("random_flip_top_bottom", [[[1], [2]], [[1], [2]]]),
    scaling("random_brightness", lambda x, min_factor, max_factor: x * min_factor, 1.5),
    scaling("random_contrast", contrast, 0.5),
    scaling("random_saturation", saturation, 0.5),
    scaling("random_hue", hue, 0.3),
    recoloring(
        "random_color_jitter", lambda x, **_: x, brightness=0, contrast=0, saturation=0, hue=0
    ),
    recoloring("adjust_lighting", lighting, alpha=(0.1, 0.2, 0.3)),
    recoloring("random_lighting", lambda x, alpha_std: x, alpha_std=0),
]
