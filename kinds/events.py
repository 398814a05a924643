"""Event frames, channels × height × width, as members: a .npy file, compressed with zstd."""

import functools
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from shardfeed.shards.codecs import arrays
from shardfeed.shards.errors import DataError
from shardfeed.shards.format.fields import Member
from shardfeed.shards.system.sizes import check_unpacked

# In the order of a batch's columns. `t` is apart from them there, so that it can stay an integer.
BOX_COLUMNS = ("x", "y", "w", "h", "class_id", "class_confidence", "objectness")
BOXES = np.dtype([("t", "<i8"), *((name, "<f4") for name in BOX_COLUMNS), ("track_id", "<i8")])

_LEVEL = 1


def encode(frame: NDArray[Any]) -> Member:
    data = zstandard.compress(arrays.encode(frame).data, _LEVEL)
    return Member(data, "events", "zst", str(frame.dtype), frame.shape[2], frame.shape[1])


def unpacked_size(data: bytes) -> int:
    """As the frame's header states it. `decompress` refuses a frame that states none, or has more."""
    try:
        return max(zstandard.frame_content_size(data), 0)
    except zstandard.ZstdError as error:
        raise DataError(f"the data is no event frame ({error})") from None


def decode(data: bytes, limit: int) -> NDArray[Any]:
    """uint8 as it is, and any other type as float32. The array may be read-only."""
    check_unpacked(unpacked_size(data), limit)
    try:
        frame: NDArray[Any] = arrays.decode(_decompressor().decompress(data), limit, writable=False)
    except (zstandard.ZstdError, ValueError) as error:
        raise DataError(f"the data is no event frame ({error})") from None
    return frame if frame.dtype == np.uint8 else frame.astype(np.float32)


@functools.cache
def _decompressor() -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor()
