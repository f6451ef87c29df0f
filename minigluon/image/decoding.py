"""Reading and writing image files, with Pillow, and plain JPEG with simplejpeg."""

from __future__ import annotations

import io
import os
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetValueError, uint8
from minigluon.core import dialects
from minigluon.ndarray.files import Path
from minigluon.support.arguments import choice, integer, refuse
from minigluon.support.extras import optional, require

# Pillow's names and the usual extensions. It knows more, but runs a program to read some of those.
FORMATS = {
    "JPEG": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_JPEG_MODES = {"L": "GRAY", "RGB": "RGB", "RGBA": "RGBA"}
_MOST_PLAIN_PIXELS = 1 << 26  # Larger images meet Pillow's guard against decompression bombs.


def imread(filename: Path, flag: int = 1, to_rgb: bool = True, *, upright: bool = True) -> Any:
    """Return the image in a file as uint8 (height, width, 3), or with `flag=0` as one grey channel.

    Channels are red, green and blue, or the reverse without `to_rgb`. Transparency is dropped,
    16 bits keep their upper 8, and an animation gives its first frame. A photograph is turned as
    its EXIF orientation says. MXNet leaves it as it is stored, and so does `upright=False`.
    """
    if not isinstance(filename, str | os.PathLike):
        raise MXNetValueError(
            f"imread: filename must be a path, got {type(filename).__name__}. imdecode takes bytes."
        )
    try:
        with open(filename, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise MXNetError(f"imread: cannot open {os.fspath(filename)!r}: {error.strerror}") from None
    return _decode("imread", repr(os.fspath(filename)), data, flag, to_rgb, upright)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, *, upright: bool = True) -> Any:
    """Do as `imread` with a file's contents: bytes, or an array of uint8."""
    if isinstance(buf, nd.NDArray | np.ndarray) and buf.dtype == uint8:
        buf = np.asarray(buf).tobytes()
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise MXNetValueError(
            f"imdecode: buf must be bytes or an array of uint8, got {type(buf).__name__}. "
            "imread takes a file name."
        )
    return _decode("imdecode", "buf", bytes(buf), flag, to_rgb, upright)


def _decode(who: str, what: str, data: bytes, flag: int, to_rgb: bool, upright: bool) -> Any:
    in_color = integer(who, "flag (0 for grey, 1 for color)", flag, 0, 1)
    values = pixels_in(who, what, data, "RGB" if in_color else "L", upright)
    return dialects.to_current(nd.array(values if to_rgb else values[..., ::-1], dtype=uint8))


def pixels_in(who: str, what: str, data: bytes, mode: str | None, upright: bool) -> np.ndarray:
    """Return the pixels of an image file in the mode "L", "RGB" or "RGBA", or the nearest one.

    The nearest, which None asks for, may be grey in 16 bits.
    """
    if (values := _plain_jpeg(data, mode, upright)) is not None:
        return values
    pillow = require("PIL.Image", "image", who)
    operations = require("PIL.ImageOps", "image", who)
    try:
        with pillow.open(io.BytesIO(data), formats=list(FORMATS)) as stored:
            if mode == "L":
                stored.draft("L", None)  # A JPEG has a grey plane of its own.
            stored.load()
            picture = operations.exif_transpose(stored) if upright else stored
            if picture.mode.startswith(("I", "F")):
                deep = _sixteen_bits(picture, stored.format)
                if mode is None:
                    return np.atleast_3d(deep)
                picture = pillow.fromarray((deep >> 8).astype(uint8))  # Pillow's would clip.
            if mode is None:
                plain = "L" if picture.mode in ("1", "L") else "RGB"
                mode = "RGBA" if picture.mode.endswith("A") else plain
            if mode != "RGBA":
                picture.info.pop("transparency", None)
            values = np.asarray(picture.convert(mode))
    except pillow.UnidentifiedImageError:
        cause = f"it is none of {', '.join(FORMATS)}" if data else "it is empty"
        raise MXNetError(f"{who}: cannot read {what} as an image: {cause}") from None
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged data.
        raise MXNetError(f"{who}: cannot read {what} as an image: {error}") from None
    return np.atleast_3d(values)


def _plain_jpeg(data: bytes, mode: str | None, upright: bool) -> np.ndarray | None:
    """Decode a JPEG with simplejpeg, which gives Pillow's pixels in a fraction of its time.

    Return None for what needs Pillow: other formats, CMYK, an orientation, and all damage.
    """
    library = optional("simplejpeg")
    if library is None or mode not in _JPEG_MODES or data[:2] != b"\xff\xd8":
        return None
    if upright and (b"Exif\0" in data or b"tiff:Orientation" in data):
        return None
    try:
        height, width, stored, _ = library.decode_jpeg_header(data)
        if stored not in ("YCbCr", "Gray") or height * width > _MOST_PLAIN_PIXELS:
            return None
        return library.decode_jpeg(data, _JPEG_MODES[mode])
    except (ValueError, KeyError):
        return None


def _red_for_blue(values: np.ndarray) -> np.ndarray:
    """Convert between Pillow's order of channels and OpenCV's. In both, grey has two axes."""
    channels = values.shape[-1]
    return values[..., 0].copy() if channels == 1 else values.take([2, 1, 0, 3][:channels], -1)


def decode_bgr(who: str, data: bytes, iscolor: int) -> np.ndarray:
    """Return an image file's pixels as OpenCV gives them."""
    mode = (None, "L", "RGB")[1 + integer(who, "iscolor", iscolor, -1, 1)]
    return _red_for_blue(pixels_in(who, "the record", data, mode, upright=False))


def encode_bgr(who: str, image: Any, extension: str, quality: int) -> bytes:
    """Return the image file of pixels in OpenCV's order."""
    names = {ending: name for name, endings in FORMATS.items() for ending in endings}
    name = names[choice(who, "img_fmt", str(extension).lower(), names)]
    values = np.atleast_3d(np.asarray(image))
    if np.ndim(image) not in (2, 3) or values.shape[-1] not in (1, 3, 4) or not values.size:
        refuse(who, "the shape of img", "(height, width), or have 1, 3 or 4 channels", values.shape)
    is_deep = values.dtype == np.uint16
    if not (is_deep and values.shape[-1] == 1 and name in ("PNG", "TIFF")):
        if is_deep and values.max() > 255:
            raise MXNetError(f"{who}: only grey images keep 16 bits, and only in PNG and TIFF")
        values = np.rint(values).clip(0, 255).astype(uint8)
    picture = require("PIL.Image", "image", who).fromarray(_red_for_blue(values))
    if name == "JPEG" and picture.mode == "RGBA":
        picture = picture.convert("RGB")
    quality, stream = integer(who, "quality", quality, 0, 100), io.BytesIO()
    picture.save(stream, name, quality=quality, compress_level=min(quality, 9))
    return stream.getvalue()


def _sixteen_bits(picture: Any, file_format: str) -> np.ndarray:
    """Return grey pixels of more than 8 bits."""
    # PNG and PPM have no more than 16 bits, though Pillow may hold them in 32.
    if not picture.mode.startswith("I;16") and (picture.mode == "F" or file_format == "TIFF"):
        raise ValueError(
            "its pixels are floats or signed or 32-bit integers, which have no known range. "
            "Read it with another library, and pass the numbers to nd.array"
        )
    return np.asarray(picture).astype(np.uint16)
