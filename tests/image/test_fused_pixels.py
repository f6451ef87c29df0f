"""Large images take kernels and a quicker decoder, and must get what small ones do."""

import io
import random

import numpy as np
import pytest
from native_harness import needs_compiler
from PIL import Image

import minigluon as mx
from minigluon.image import decoding
from minigluon.io import image_warps
from minigluon.ops.pictures import color, fusing, resampling
from minigluon.support import config


def noise(height, width, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


def jittered(image):
    dice = random.Random(0)
    changes = color.jitter(0.4, 0.4, 0.4, 0.2)
    return color.changed_at_random(image, changes, lambda _, *ends: np.float32(dice.uniform(*ends)))


@needs_compiler
@pytest.mark.parametrize(
    "change",
    [
        lambda image: resampling.resized(image, (61, 133), resampling.LINEAR),
        lambda image: resampling.resized(image[5:, ::-1], (130, 41), resampling.CUBIC),
        lambda image: image_warps.shifted(image, 40, -30, 20),
        lambda image: color.tinted(image, np.float32([0.3, -0.2, 0.1])),
        jittered,
    ],
)
def test_a_kernel_gives_numpys_bytes(change):
    image = noise(83, 97)
    with config.override(backend="reference"):
        wanted = change(image)
    fusing._program.cache_clear()
    np.testing.assert_array_equal(change(image), wanted, strict=True)
    assert fusing._program.cache_info().currsize


@needs_compiler
def test_images_of_many_sizes_share_few_programs():
    fusing._program.cache_clear()
    for side in range(100, 160):
        resampling.resized(noise(side, side + 9), (32, 32), resampling.LINEAR)
    assert 0 < fusing._program.cache_info().currsize <= 4


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("method", [resampling.LINEAR, resampling.CUBIC])
def test_a_part_of_a_warped_canvas_is_as_in_pillow(method, channels, on_reference):
    image, matrix = noise(30, 41, channels), np.array([(1.1, 0.4), (-0.3, 0.9)])
    back = np.linalg.inv(matrix)
    offset = np.array([41, 30]) / 2 + 2.5 - back @ (np.array([50, 36]) / 2 + 0.5)
    kernel = Image.BILINEAR if method == resampling.LINEAR else Image.BICUBIC
    part = image_warps.Canvas(image, matrix, (50, 36), method, 200)[3:33, 1:48]
    for channel in range(channels):
        plane = Image.fromarray(np.pad(image[..., channel], 2, constant_values=200).astype("f"))
        terms = np.c_[back, offset].ravel().tolist()
        wanted = np.array(plane.transform((50, 36), Image.AFFINE, terms, kernel, fillcolor=200))
        np.testing.assert_allclose(part[..., channel], wanted.clip(0, 255)[3:33, 1:48], atol=0.51)


def jpeg(mode, **options):
    stream = io.BytesIO()
    Image.fromarray(noise(21, 35)).convert(mode).save(stream, "JPEG", **options)
    return stream.getvalue()


@pytest.mark.parametrize("wanted", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("stored", ["L", "RGB", "CMYK"])
def test_both_decoders_give_the_same_pixels(stored, options, wanted, monkeypatch):
    pytest.importorskip("simplejpeg")
    data = jpeg(stored, **options)
    assert (decoding._plain_jpeg(data, wanted, True) is None) == (stored == "CMYK")
    quick = decoding.pixels_in("test", "it", data, wanted, True)
    monkeypatch.setattr(decoding, "optional", lambda name: None)
    np.testing.assert_array_equal(quick, decoding.pixels_in("test", "it", data, wanted, True))


def test_a_jpeg_that_is_cut_short_is_refused():
    with pytest.raises(mx.MXNetError, match="truncated"):
        mx.image.imdecode(jpeg("RGB")[:-100])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_threads_and_runs_of_large_images_change_no_batch(tmp_path, dtype, on_reference):
    path = tmp_path / "large.rec"
    with mx.recordio.MXRecordIO(path, "w") as writer:
        for key in range(7):
            writer.write(mx.recordio.pack_img((0, key, key, 0), noise(130 + key, 140)))
    options = {"data_shape": (3, 128, 128), "rand_crop": True, "mean_g": 9.5, "dtype": dtype}
    one, three = (
        next(mx.io.ImageRecordIter(path_imgrec=path, batch_size=7, preprocess_threads=n, **options))
        for n in (1, 3)
    )
    np.testing.assert_array_equal(one.data[0].asnumpy(), three.data[0].asnumpy())
    assert three.label[0].asnumpy().tolist() == three.index.tolist() == list(range(7))
