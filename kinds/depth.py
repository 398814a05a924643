"""Depth maps and masks as PNG members. A depth PNG's 16 bits are those of a float16."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfeed.shards.codecs import images
from shardfeed.shards.errors import DataError
from shardfeed.shards.format.fields import Member


def decode_depth(data: bytes) -> NDArray[np.float32]:
    bits = _sixteen_bit_png(data)
    if bits is None:
        bits = images.decode_plane(data)
    if bits.dtype != np.uint16:
        raise DataError(f"a depth image needs 16 bits a pixel, but this one has {8 * bits.itemsize}")
    return _half_floats().take(bits)


def encode_depth(depth: NDArray[Any]) -> Member:
    data = images.encode(depth.astype(np.float16).view(np.uint16), "png", 0)
    return Member(data, "depth", "png", "float16", depth.shape[1], depth.shape[0])


def decode_mask(data: bytes) -> NDArray[Any]:
    return images.decode_plane(data)


def _sixteen_bit_png(data: bytes) -> NDArray[Any] | None:
    """OpenCV takes less than half of Pillow's time for these."""
    import cv2

    if data[:4] != b"\x89PNG" or data[24:26] != b"\x10\0":
        return None
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


@functools.cache
def _half_floats() -> NDArray[np.float32]:
    """Looking a value up is several times faster than NumPy's conversion."""
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
