"""Decoding and encoding images: short cuts for ordinary JPEG, PNG and WebP, and Pillow for all else.

Pixels are as they are stored. `orientation.py` turns them upright.
"""

import functools
import io
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from shardfeed.shards.errors import DataError, log
from shardfeed.shards.system.sizes import check_unpacked

from . import jpeg, png, rasters
from .image_info import described
from .jpeg.header import SIGNATURE as _JPEG, is_progressive, ordinary_header
from .pillow import is_16_bit, is_deep, opened

Pixels = NDArray[np.uint8]

_JPEG_EXTENSIONS, _NETPBM_EXTENSIONS = {"jpg", "jpeg", "jpe", "jfif"}, {"ppm", "pgm", "pbm", "pnm"}
EXTENSIONS = _JPEG_EXTENSIONS | _NETPBM_EXTENSIONS | {"png", "webp", "gif", "bmp", "tif", "tiff", "avif", "jp2"}

_ROOM_FOR_FLAT_JPEG = 1 << 20  # a progressive file takes next to nothing for flat regions


def has_signature(start: bytes) -> bool:
    """Return whether data that starts so is one of the common kinds of image."""
    signatures = (_JPEG, b"\x89PNG", b"GIF8", b"BM", *rasters.TIFF_SIGNATURES)
    return start.startswith(signatures) or start[8:12] in (b"WEBP", b"avif")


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
    elif (header := png.header_of(data)) and (whole := decode_part(data, header[0], (0, 0, *header[0]))) is not None:
        return np.ascontiguousarray(whole)
    elif _is_still_webp(data):  # OpenCV takes half of Pillow's time
        import cv2

        found = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if found is not None:
            return np.asarray(cv2.cvtColor(found, cv2.COLOR_BGR2RGB), np.uint8)
    with opened(data) as image:
        return as_rgb(image)


def decode_part(data: bytes, size: tuple[int, int], part: tuple[int, ...], shrink: int = 1) -> Pixels | None:
    """Return the RGB of the region (top, left, height, width), or None where there is no short cut to it.

    The array's rows may not be contiguous.

    `size` is what the image should have. With `shrink`, of 2, 4 or 8, the part is of a JPEG whose sides are divided by
    that while it is decoded, and rounded up.
    """
    if data[:3] == _JPEG:
        if shrink > 1 and not ordinary_header(data):
            return None
        pixels = np.empty((part[2], part[3], 3), np.uint8)
        if jpeg.compiled and jpeg.compiled.decode(data, pixels, *size, *part, shrink):
            return pixels
        return _shrunk_by_pillow(data, size, part, shrink) if shrink > 1 else None
    if shrink > 1 or not (header := png.header_of(data)) or header[0] != size or header[1] == png.GREY_16:
        return None
    if (stored := png.stored_part(data, part)) is None or header[1] == png.RGB:
        return stored
    import cv2

    return np.asarray(
        cv2.cvtColor(stored, cv2.COLOR_GRAY2RGB if header[1] == png.GREY else cv2.COLOR_RGBA2RGB), np.uint8
    )


def as_rgb(image: Image.Image) -> Pixels:
    if not is_16_bit(image):
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    levels = np.asarray(image)  # Pillow would clip these to white
    if 0 < levels.max() < 256:
        _warn_of_black_image()
    return np.repeat((levels >> 8).astype(np.uint8)[..., None], 3, axis=2)


def decode_plane(data: bytes) -> NDArray[Any]:
    """Return one value a pixel, height × width: grey levels as they are stored, or a palette's numbers."""
    size, form = png.header_of(data) or ((0, 0), None)
    if form in (png.GREY, png.GREY_16) and (stored := png.stored_part(data, (0, 0, *size))) is not None:
        return stored.view(">u2")[..., 0].astype(np.uint16) if form == png.GREY_16 else stored[..., 0].copy()
    if data[:4] == b"\x89PNG" and data[24:26] == b"\x10\0":  # 16-bit grey, for which OpenCV takes half of Pillow's time
        import cv2

        if (plane := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is not None:
            return plane
    with opened(data) as image:
        plane = np.array(image if image.mode in ("L", "P") or is_deep(image) else image.convert("L"))
        return plane.astype(np.uint16) if is_16_bit(image) else plane


def decode_bands(data: bytes, limit: int) -> NDArray[Any]:
    """Every band and page with the stored values and type, as bands × height × width of at most `limit` bytes."""
    if (bands := rasters.decode(data, limit)) is not None:
        return bands
    with opened(data) as image:
        check_unpacked(image.width * image.height * len(image.getbands()), limit)
        if (bands := rasters.decode_by_format(data, described(image).extension)) is not None:
            return bands
        return rasters.bands_first(np.array(image))


def encode(pixels: NDArray[Any], extension: str, quality: int) -> bytes:
    """Pixels of one, three or four channels as `jpg`, `png`, `webp` or `tiff`. WebP is lossless at quality 100."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    image, file = Image.fromarray(pixels), io.BytesIO()
    try:
        if extension == "jpg":
            image.save(file, "JPEG", quality=quality, subsampling="4:4:4" if quality >= 90 else "4:2:0")
        elif extension == "webp":
            image.save(file, "WEBP", quality=quality, lossless=quality == 100)
        elif extension == "tiff":
            image.save(file, "TIFF", compression="tiff_adobe_deflate")
        else:
            image.save(file, "PNG", compress_level=3)
    except (OSError, ValueError) as error:
        raise DataError(f"a {image.width}×{image.height} image cannot be stored as {extension} ({error})") from None
    return file.getvalue()


def as_baseline(data: bytes) -> bytes:
    """Return a progressive JPEG as a baseline one with the same pixels and metadata, and any other file as it is."""
    if not is_progressive(data):
        return data
    room = bytearray(4 * len(data) + _ROOM_FOR_FLAT_JPEG)
    baseline = bytes(room[: jpeg.compiled.as_baseline(data, room)])
    # A decoder smooths a progressive file that lacks its last scans.
    return baseline if baseline and np.array_equal(decode(baseline), decode(data)) else data


def _shrunk_by_pillow(data: bytes, size: tuple[int, int], part: tuple[int, ...], shrink: int) -> Pixels | None:
    (height, width), (top, left, rows, columns) = size, part
    with suppress(DataError), opened(data) as image:
        if image.size == (width, height):
            image.draft(None, (max(width // shrink, 1), max(height // shrink, 1)))
            if image.size == (-(-width // shrink), -(-height // shrink)):
                return as_rgb(image.crop((left, top, left + columns, top + rows)))
    return None


def _is_still_webp(data: bytes) -> bool:
    animated = data[12:16] == b"VP8X" and len(data) > 20 and data[20] & 2
    return data[:4] == b"RIFF" and data[8:12] == b"WEBP" and not animated


@functools.cache
def _warn_of_black_image() -> None:
    log.warning(
        "A 16-bit grey image loads as black: an image keeps the top 8 bits, and all its values are below 256. "
        "To keep the values, declare the field as raster, with --kind or kind=."
    )
