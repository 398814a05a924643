"""Opening an image with Pillow, under our limits and with our errors."""

import functools
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from shardfeed.shards.errors import DataError, ShardfeedError

# Pillow hands these to an interpreter or the system (EPS is a program), or cannot decode them at all.
_REFUSED_FORMATS = {"EPS", "WMF", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG"}
_MAX_PNG_TEXT = 64 << 20
_PILLOW_SETTINGS = threading.RLock()


class UnknownToPillowError(DataError):
    pass


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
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
            raise UnknownToPillowError(f"the data is not an image (it starts with {bytes(data[:8])!r})") from None
        except Exception as error:  # Pillow's plugins raise nearly anything on bad input
            raise DataError(f"the image is cut or corrupt ({error})") from None
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = saved


def is_16_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _REFUSED_FORMATS]
