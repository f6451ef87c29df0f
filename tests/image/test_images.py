"""Reading, resizing and cropping. Resized values and random boxes come from MXNet 1.9.1."""

import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from minigluon import MXNetError, image, nd

COLORS = np.random.RandomState(0).randint(0, 256, (6, 9, 3)).astype("uint8")
GREY = COLORS[..., :1]
RESIZED = {
    0: ([0, 37, 10, 67, 3, 77], [0, 0, 37, 74, 74, 10, 47]),
    1: ([37.5, 65.5, 43, 54, 31.5, 59.5], [75.5, 38.929, 22.071, 48.5, 74.929, 58.071, 21.5]),
    2: (
        [37.288, 67.094, 43.594, 53.406, 29.906, 59.712],
        [91.497, 31.973, 3.192, 48.5, 93.808, 65.027, 5.503],
    ),
    3: ([36.6, 55.4, 43.9, 53.1, 41.6, 60.4], [63, 39.75, 31.65, 61.25, 70.65, 57.5, 34.25]),
    4: (
        [37.331, 66.72, 44.797, 52.203, 30.28, 59.669],
        [95.172, 33.672, -4.752, 48.5, 101.752, 63.328, 1.828],
    ),
}


def stored(path, values, **options):
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("color.PNG", COLORS, COLORS),
        ("color.bmp", COLORS, COLORS),
        ("color.tiff", COLORS, COLORS),
        ("alpha.png", np.dstack([COLORS, 255 - GREY]), COLORS),
        ("grey.png", GREY[..., 0], GREY),
        ("grey_alpha.png", np.dstack([GREY, 255 - GREY]), GREY),
        ("bits.png", GREY[..., 0] > 99, (GREY > 99) * 255),
        ("deep.png", GREY[..., 0].astype("uint16") * 256 + 7, GREY),
        ("deep.tiff", GREY[..., 0].astype("uint16") * 256 + 7, GREY),
        ("deep.pgm", GREY[..., 0].astype("int32") * 256 + 7, GREY),
    ],
)
def test_images_read_as_they_come(tmp_path, name, values, expected):
    result = image.imread(stored(tmp_path / name, values))
    assert result.dtype == np.uint8
    np.testing.assert_array_equal(result.asnumpy(), np.broadcast_to(expected, COLORS.shape))


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_gives_its_colors(tmp_path):
    picture = Image.frombytes("P", (2, 1), bytes([1, 0]))
    picture.putpalette([9, 8, 7, 1, 2, 3])
    path = stored(tmp_path / "palette.png", picture, transparency=bytes([10, 200]))
    assert image.imread(path).asnumpy().tolist() == [[[1, 2, 3], [9, 8, 7]]]


def test_flags_choose_grey_and_the_order_of_channels(tmp_path):
    path = stored(tmp_path / "a.png", COLORS)
    np.testing.assert_array_equal(image.imread(path, to_rgb=False).asnumpy(), COLORS[..., ::-1])
    grey = COLORS @ [[0.299], [0.587], [0.114]]
    np.testing.assert_allclose(image.imread(path, 0).asnumpy(), grey, atol=0.51)


def test_a_photograph_is_turned_upright_unless_asked(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: turn clockwise.
    path = stored(tmp_path / "turned.jpg", COLORS, exif=exif)
    as_stored = image.imread(path, upright=False).asnumpy()
    assert as_stored.shape == COLORS.shape
    np.testing.assert_array_equal(image.imread(path).asnumpy(), np.rot90(as_stored, -1))


def test_imdecode_takes_bytes_and_arrays(tmp_path):
    data = stored(tmp_path / "a.png", COLORS).read_bytes()
    array = np.frombuffer(data, "uint8")
    for given in (data, bytearray(data), array, nd.array(array, dtype="uint8")):
        np.testing.assert_array_equal(image.imdecode(given).asnumpy(), COLORS)
    with pytest.raises(ValueError, match="imread takes a file name"):
        image.imdecode("a.png")


def test_unreadable_files_are_named_with_the_cause(tmp_path):
    whole = stored(tmp_path / "whole.png", COLORS).read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    stored(tmp_path / "floats.tiff", GREY[..., 0].astype("float32"))
    stored(tmp_path / "program.eps", COLORS)
    causes = {
        "cut.png": "truncated",
        "empty.png": "empty",
        "page.jpg": "none of JPEG",
        "floats.tiff": "no known range",
        "program.eps": "none of JPEG",
        "absent.png": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(MXNetError, match=f"{name}'.*{cause}"):
            image.imread(tmp_path / name)


def test_without_pillow_the_call_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"pip install.*\[image\]"):
        image.imdecode(b"data")


def test_vision_loads_on_first_use():
    script = """
import sys, minigluon as mx
assert not [m for m in sys.modules if m.endswith((".vision", "minigluon.image", "urllib.request"))]
mx.image.imread, mx.gluon.data.vision.transforms.Resize, mx.gluon.model_zoo.vision.get_model
assert "PIL" not in sys.modules and not hasattr(mx, "imagine")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("interp", RESIZED)
def test_resizing_gives_the_values_of_mxnet(interp):
    x = nd.array(np.arange(20).reshape(4, 5, 1) * 37 % 101)
    for (width, height), values in zip([(3, 2), (7, 1)], RESIZED[interp]):
        expected = np.reshape(values, (height, width, 1))
        result = image.imresize(x, width, height, interp)
        np.testing.assert_allclose(result.asnumpy(), expected, atol=1e-3)
        rounded = image.imresize(x.astype("uint8"), width, height, interp)
        assert rounded.dtype == np.uint8
        np.testing.assert_allclose(rounded.asnumpy(), expected.clip(0), atol=0.501)


@pytest.mark.parametrize(("size", "interp"), [((4, 4), 3), ((12, 12), 2), ((4, 12), 1)])
def test_interpolation_nine_goes_by_size(size, interp):
    x = nd.array(COLORS)
    expected = image.imresize(x, *size, interp).asnumpy()
    np.testing.assert_array_equal(image.imresize(x, *size, 9).asnumpy(), expected)


def test_crops_take_the_boxes_of_mxnet():
    x = nd.zeros((70, 100, 3))
    random.seed(1)
    assert image.random_size_crop(x, (8, 8), (0.08, 1), (3 / 4, 4 / 3))[1] == (48, 4, 42, 34)
    assert image.random_crop(x, (8, 9))[1] == (32, 7, 8, 9)
    small = nd.zeros((7, 10, 3))
    enlarged, box = image.center_crop(small, (30, 40))
    assert (enlarged.shape, box) == ((40, 30, 3), (2, 0, 5, 7))
    assert image.random_size_crop(small, (4, 4), (5, 6), (1, 1))[1] == (3, 1, 4, 4)
    assert image.resize_short(small, 4).shape == (4, 5, 3)


def test_a_crop_is_a_copy_of_its_box():
    x = nd.array(COLORS)
    crop = image.fixed_crop(x, 0, 1, 9, 2)
    x[:] = 0
    np.testing.assert_array_equal(crop.asnumpy(), COLORS[1:3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: image.fixed_crop(x, 8, 1, 4, 4), "w, at x0=8 of 9 columns"),
        (lambda x: image.imresize(x, 0, 4), "imresize: w must"),
        (lambda x: image.imresize(x, 4, 4, 5), "1 linear"),
        (lambda x: image.imresize(x[:, :, 0], 4, 4), "channel axis"),
        (lambda x: image.center_crop(x.asnumpy(), (2, 2)), "nd.array"),
        (lambda x: image.random_size_crop(x, (2, 2), 0.5, (2, 1)), "ratio must"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call(nd.array(COLORS))
