"""Image codecs: simplejpeg for ordinary JPEG, Pillow for all else. EXIF orientation is ignored, as Pillow does."""

import functools
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from shardfeed.shards.errors import DataError, ShardfeedError

from . import jpeg

Pixels = NDArray[np.uint8]

_JPEG_EXTENSIONS, _NETPBM_EXTENSIONS = {"jpg", "jpeg", "jpe", "jfif"}, {"ppm", "pgm", "pbm", "pnm"}
EXTENSIONS = _JPEG_EXTENSIONS | _NETPBM_EXTENSIONS | {"png", "webp", "gif", "bmp", "tif", "tiff", "avif", "jp2"}

_JPEG = b"\xff\xd8\xff"
_JPEG_SEGMENTS = {0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # frame headers, tables, notes
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "DIB": "bmp"}
# Pillow hands these to an interpreter or the system (EPS is a program), or cannot decode them at all.
_REFUSED_FORMATS = {"EPS", "WMF", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG"}
_MAX_PNG_TEXT = 64 << 20
_PILLOW_SETTINGS = threading.RLock()


class ImageInfo(NamedTuple):
    extension: str
    width: int
    height: int


def validate(data: bytes, max_pixels: int) -> ImageInfo:
    """Decode all of an image's data, as cheaply as possible. Raises `DataError` with the reason if it is unsound."""
    if data[:3] == _JPEG:
        try:
            width, height = _jpeg_size(data)
            check_pixels(width, height, max_pixels)
            # At an eighth of the size every bit is still entropy-decoded, which is where damage shows.
            if not (jpeg.compiled and jpeg.compiled.is_sound(data)):
                simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
            return ImageInfo("jpg", width, height)
        except (ValueError, KeyError) as error:
            # Pillow would paint the missing part grey. It gets the last word on all other complaints,
            # such as stray bytes between markers, which many sound files have.
            if any(words in str(error).lower() for words in ("premature end", "bad huffman", "instead of rst")):
                raise DataError(f"the JPEG is cut or corrupt ({error})") from None
    with _opened(data) as image:
        check_pixels(image.width, image.height, max_pixels)
        image.load()
        name = image.format or ""
        return ImageInfo(_EXTENSIONS.get(name, name.lower()), image.width, image.height)


def size_of(data: bytes) -> tuple[int, int]:
    """Height and width, from the header alone."""
    if data[:3] == _JPEG:
        with suppress(ValueError, KeyError):
            return _jpeg_size(data)[::-1]
    with _opened(data) as image:
        return image.height, image.width


def has_signature(start: bytes) -> bool:
    """Whether data that starts so is one of the common kinds of image."""
    signatures = (_JPEG, b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*")
    return start.startswith(signatures) or start[8:12] in (b"WEBP", b"avif")


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise DataError(
            f"the image has {width}×{height} pixels, more than {max_pixels:,}; raise --max-pixels to keep it"
        )


def decode(data: bytes) -> Pixels:
    """Any image as writable RGB, height × width × 3, with the pixels of Pillow's `convert("RGB")`.

    CMYK JPEGs are rounded differently, by up to two levels.
    """
    if data[:3] == _JPEG:
        try:
            pixels: Pixels = simplejpeg.decode_jpeg(data)
            return pixels
        except (ValueError, KeyError):
            pass  # Pillow knows rarer kinds of JPEG, and gives the reason if it is none of them
    with _opened(data) as image:
        if image.mode.startswith("I;16"):  # Pillow would clip these to white
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def decode_plane(data: bytes) -> NDArray[Any]:
    """One value a pixel, height × width: grey levels of 8 or 16 bits, or a palette's numbers."""
    if data[:4] == b"\x89PNG" and data[24:26] == b"\x10\0":  # 16-bit grey, for which OpenCV takes half of Pillow's time
        import cv2

        if (plane := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is not None:
            return plane
    with _opened(data) as image:
        return np.array(image if image.mode in ("L", "P") or image.mode.startswith("I;16") else image.convert("L"))


def encode(pixels: NDArray[Any], extension: str, quality: int) -> bytes:
    """Pixels of one, three or four channels as `jpg`, `png` or `webp`. WebP is lossless at quality 100."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    image, file = Image.fromarray(pixels), io.BytesIO()
    try:
        if extension == "jpg":
            image.save(file, "JPEG", quality=quality, subsampling="4:4:4" if quality >= 90 else "4:2:0")
        elif extension == "webp":
            image.save(file, "WEBP", quality=quality, lossless=quality == 100)
        else:
            image.save(file, "PNG", compress_level=3)
    except (OSError, ValueError) as error:
        raise DataError(f"a {image.width}×{image.height} image cannot be stored as {extension} ({error})") from None
    return file.getvalue()


def codec_versions() -> dict[str, str]:
    """The libraries on which re-encoded bytes depend."""
    from importlib.metadata import version  # slow to import, and workers never need it

    return {name: version(name) for name in ("cykooz.resizer", "pillow", "simplejpeg")}


def _jpeg_size(data: bytes) -> tuple[int, int]:
    """Hop from segment to segment up to the frame header. The library, which is slower, gets all irregular files."""
    at = 2
    while at + 9 <= len(data) and data[at] == 0xFF and data[at + 1] in _JPEG_SEGMENTS:
        if data[at + 1] <= 0xC2:
            return data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    return width, height


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _REFUSED_FORMATS]


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Open with our limits in place of Pillow's, which are global and must be put back for the user."""
    if not data:
        raise DataError("the image is empty")
    with _PILLOW_SETTINGS, warnings.catch_warnings(action="ignore"):
        saved = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, _MAX_PNG_TEXT
        try:
            with Image.open(io.BytesIO(data), formats=_formats()) as image:
                yield image
        except (ShardfeedError, MemoryError):
            raise
        except UnidentifiedImageError:
            raise DataError(f"the data is not an image (it starts with {bytes(data[:8])!r})") from None
        except Exception as error:  # Pillow's plugins raise nearly anything on bad input
            raise DataError(f"the image is cut or corrupt ({error})") from None
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = saved
