"""Decoding only the part of an image that a crop keeps."""

import numpy as np

from ...shards import images
from ..moves import Crop, Size

try:
    from . import _jpeg as compiled
except ImportError:
    compiled = None  # type: ignore[assignment]


def decode_part(data: bytes, size: Size, part: Crop | None) -> images.Pixels:
    """The pixels of `part`, or of all, of an image of that size."""
    if compiled is not None and data[:2] == b"\xff\xd8":
        top, left, rows, columns = part or (0, 0, *size)
        pixels = np.empty((rows, columns, 3), np.uint8)
        if compiled.decode(data, pixels, *size, top, left, rows, columns):
            return pixels
    whole = images.decode(data)
    return part.image(whole) if part else whole
