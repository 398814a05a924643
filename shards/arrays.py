"""Arrays as .npy and .npz members."""

import functools
import io
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .fields import Member

MAGIC = b"\x93NUMPY"


def encode(array: NDArray[Any], kind: str = "array") -> Member:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return Member(file.getvalue(), kind, "npy", str(array.dtype))


def decode(data: bytes, writable: bool = True) -> Any:
    """An array, or for .npz a dict of them."""
    if data.startswith(MAGIC + b"\1\0"):
        start = 10 + int.from_bytes(data[8:10], "little")
        shape, fortran, dtype = _header(data[8:start])
        if not dtype.hasobject and not fortran and dtype.itemsize:
            array = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
            return array.copy() if writable else array
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


@functools.lru_cache(256)
def _header(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parsing takes longer than reading a small array does, and a field's members mostly have the same header."""
    header: tuple[tuple[int, ...], bool, np.dtype[Any]] = npy.read_array_header_1_0(io.BytesIO(text))
    return header
