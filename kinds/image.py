"""Decoding only the part of an image that a crop keeps."""

import numpy as np

from shardfeed.pipelines.pixels.moves import Crop, Size
from shardfeed.shards.codecs import images, jpeg


def decode_part(data: bytes, size: Size, part: Crop | None) -> images.Pixels:
    """The pixels of `part`, or of all, of an image of that size."""
    if jpeg.compiled and data[:2] == b"\xff\xd8":
        top, left, rows, columns = part or (0, 0, *size)
        pixels = np.empty((rows, columns, 3), np.uint8)
        if jpeg.compiled.decode(data, pixels, *size, top, left, rows, columns):
            return pixels
    whole = images.decode(data)
    return part.image(whole) if part else whole
