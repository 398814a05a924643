"""What an image file holds, and whether it is sound.

Sizes are as they are stored. The EXIF orientation is reported, and `orientation.py` applies it.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, TiffImagePlugin

from shardfeed.shards.errors import DataError

from . import jpeg, orientation, png, rasters
from .jpeg.header import SIGNATURE as _JPEG, ordinary_header
from .pillow import UnknownToPillowError, is_16_bit, is_deep, opened

FEW_LEVELS = 32  # a photograph has more
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "DIB": "bmp"}
_TIFF_DEPTH = 32997  # the tag of a volume


class ImageInfo(NamedTuple):
    extension: str
    width: int
    height: int
    plane: bool = False  # it has one value a pixel: grey, or a palette's number. Validating a JPEG does not tell
    palette: bool = False
    deep: bool = False  # it is grey, with more than 8 bits
    orientation: int = 1
    sixteen_bits: bool = False  # in grey or in colour; an image keeps the top 8
    span: float = 1  # of 16 bits that were validated: the share of their range that the widest channel covers
    few_levels: int = 0  # of 8-bit grey that was validated: how many it has, if that is as few as a mask's
    excess: str = ""  # what else 8-bit RGB would lose of it, such as "10 pages" or "float32 values"
    bands: int = 1  # of a file with an excess
    by_pillow: bool = True  # else only `decode_bands` reads it


def validate(data: bytes, max_pixels: int) -> ImageInfo:
    """Decode all of an image's data, as cheaply as possible. Raises `DataError` with the reason if it is unsound.

    Of a file with an `excess` only the header is checked, since its decoder depends on the field's kind.
    """
    header = ordinary_header(data) if data[:3] == _JPEG else None
    if header:
        check_pixels(header[1], header[0], max_pixels)
        if _is_sound_jpeg(data, shrinks=True):
            return ImageInfo("jpg", header[1], header[0], False, False, False, header[2])
    try:
        with opened(data) as image:
            check_pixels(image.width, image.height, max_pixels)
            if data[:3] == _JPEG and not header:
                _is_sound_jpeg(data, shrinks=False)
            info = _with_excess(image, data)
            if info.excess:
                return info
            image.load()
            info = info._replace(width=image.width, height=image.height)  # older Pillows turn a TIFF only now
            if image.mode in ("1", "L"):
                return info._replace(few_levels=len(image.getcolors(FEW_LEVELS) or ()))
            return info._replace(span=_span(image)) if info.sixteen_bits else info
    except UnknownToPillowError as error:
        info = _without_pillow(data, error)
        check_pixels(info.width, info.height, max_pixels)
        return info


def describe(data: bytes) -> ImageInfo:
    """Return what an image's header says of it, without decoding it."""
    try:
        with opened(data) as image:
            return _with_excess(image, data)
    except UnknownToPillowError as error:
        return _without_pillow(data, error)


def described(image: Image.Image) -> ImageInfo:
    name, deep = image.format or "", is_deep(image)
    plane, palette = deep or image.mode in ("1", "L", "P"), image.mode == "P"
    extension = _EXTENSIONS.get(name, name.lower())
    return ImageInfo(extension, image.width, image.height, plane, palette, deep, _orientation(image))


def is_common(data: bytes) -> bool:
    """Return whether an image is of the few forms that the web has, whose decoders are therefore well tried."""
    if data[:3] == _JPEG:
        return ordinary_header(data) is not None
    return data.startswith((png.SIGNATURE, b"GIF8", b"BM")) or data[8:12] == b"WEBP"


def has_colour(data: bytes) -> bool:
    """Return whether taking one value a pixel would lose something."""
    with opened(data) as image:
        pixels = np.asarray(image)
        alpha_varies = image.mode in ("LA", "RGBA") and bool(np.ptp(pixels[..., -1]))
        return alpha_varies or (
            pixels.ndim == 3 and pixels.shape[2] > 2 and bool(np.ptp(pixels[..., :3], axis=2).any())
        )


def size_and_orientation(data: bytes) -> tuple[tuple[int, int], int]:
    """Return the stored height and width, and the orientation, from the header alone."""
    if data[:3] == _JPEG and (header := ordinary_header(data)):
        return header[:2], header[2]
    info = describe(data)
    return (info.height, info.width), info.orientation


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise DataError(
            f"the image has {width}×{height} pixels, more than {max_pixels:,}; raise --max-pixels to keep it"
        )


def _is_sound_jpeg(data: bytes, shrinks: bool) -> bool:
    """False leaves the last word to Pillow, as for stray bytes between markers, which many sound files have."""
    if shrinks and jpeg.compiled and jpeg.compiled.is_sound(data):
        return True
    try:
        _decode_codes(data, shrinks)
    except (ValueError, KeyError) as error:
        # Pillow would paint the missing part grey.
        if _means_damage(error) and not _lacks_only_end_marker(data, shrinks):
            raise DataError(f"the JPEG is cut or corrupt ({error})") from None
        return False
    return True


def _decode_codes(data: bytes, shrinks: bool) -> None:
    """Decode a JPEG as cheaply as still shows its damage.

    At an eighth of the size every bit is still entropy-decoded, which is where damage shows.
    """
    simplejpeg.decode_jpeg(data, "GRAY", min_height=int(shrinks), min_width=int(shrinks))


def _means_damage(error: Exception) -> bool:
    return any(words in str(error).lower() for words in ("premature end", "bad huffman", "instead of rst"))


def _lacks_only_end_marker(data: bytes, shrinks: bool) -> bool:
    """Zeros decode as pixels, so they must go: they may stand where the rest of a half-written file should be."""
    body = data.rstrip(b"\0")
    for end in range(len(body), min(len(body) + 2, len(data) + 1)):  # the picture's own last byte may be a zero
        try:
            _decode_codes(data[:end] + b"\xff\xd9", shrinks)
        except (ValueError, KeyError):
            continue
        with suppress(DataError), opened(data) as image:  # as the loader will read it
            image.load()
            return True
    return False


def _with_excess(image: Image.Image, data: bytes) -> ImageInfo:
    info = described(image)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if not _is_plain_tiff(image) and (layout := rasters.layout_of(data)) and layout.excess:
            return info._replace(excess=layout.excess, bands=layout.bands)
        sixteen_bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8
    else:
        sixteen_bits = is_16_bit(image) or (image.format == "PNG" and data[24] == 16)
    if sixteen_bits:
        return info._replace(sixteen_bits=True)
    return info._replace(excess="32-bit values") if info.deep else info


def _is_plain_tiff(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Return whether Pillow surely shows all of a TIFF. That spares most files a second reading of their header."""
    tags = image.tag_v2
    unsigned = set(tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])) == {1}
    all_bands = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands()) and image.mode != "RGBX"
    return unsigned and all_bands and not image.is_animated and image.mode != "I" and _TIFF_DEPTH not in tags


def _without_pillow(data: bytes, error: DataError) -> ImageInfo:
    if (layout := rasters.layout_of(data)) is None:
        raise DataError(str(error)) from None
    excess = layout.excess or "a form of TIFF that Pillow does not read"
    return ImageInfo(layout.extension, layout.width, layout.height, excess=excess, bands=layout.bands, by_pillow=False)


def _span(image: Image.Image) -> float:
    if is_deep(image):
        return float(np.ptp(np.asarray(image))) / 65535
    colours = [band for name, band in zip(image.getbands(), image.split(), strict=True) if name != "A"]
    return max(max(float(np.ptp(np.asarray(band))), 0.5) for band in colours) / 255  # the low bits may still differ


def _orientation(image: Image.Image) -> int:
    block = image.info.get("exif")
    return orientation.in_exif(block) if isinstance(block, bytes) and image.format != "TIFF" else 1
