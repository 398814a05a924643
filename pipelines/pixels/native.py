"""From bytes to floats, mirroring, and turning hues.

Each runs in C where that was built and the CPU has AVX2, and else in a slower twin that gives the same bits.
"""

from typing import Any

import cv2
import numpy as np

from shardfeed.kinds.kind import Array

try:
    from . import _pixels as compiled
except ImportError:
    compiled = None  # type: ignore[assignment]


# NumPy has no such type. Its bits travel under this one, until they become a tensor.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
FLOATS: dict[str, np.dtype[Any]] = {"float32": np.dtype("f4"), "float16": np.dtype("f2"), "bfloat16": BFLOAT16}
_FORMS = {dtype: number for number, dtype in enumerate(FLOATS.values())}


def scale_and_shift(image: Array, constants: Array, out: Array) -> Array:
    """`out = image * constants[0] + constants[1]`, worked out in float32 and rounded to `out`'s type."""
    if image.dtype.char != "B":
        out[...] = _rounded(image.astype(np.float32) * constants[0] + constants[1], out.dtype)
    elif constants.shape[1] > 4:
        out[...] = _rounded(image * constants[0] + constants[1], out.dtype)
    elif compiled is not None:
        compiled.scale_and_shift(np.ascontiguousarray(image), out, constants, _FORMS[out.dtype])
    else:
        table = _rounded(np.arange(256, dtype=np.float32).reshape(1, 256, 1) * constants[0] + constants[1], out.dtype)
        bits = f"i{out.itemsize}"
        flat = (len(image), -1, constants.shape[1])
        cv2.LUT(image.reshape(flat), table.view(bits), out.view(bits).reshape(flat))
    return out


def mirror(image: Array) -> Array:
    if compiled is not None and image.shape[2:] == (3,) and image.dtype.char == "B" and image.flags.c_contiguous:
        compiled.mirror(image, out := np.empty(image.shape, np.uint8), 3 * image.shape[1])
        return out
    return cv2.flip(image, 1).reshape(image.shape)


def turn_hue(image: Array, turns: float) -> Array:
    """In whole numbers: a pixel keeps its highest and lowest level, and its hue runs to six times their gap."""
    steps = round(turns * 65536) % 65536
    if image.shape[2] != 3:
        return image
    if compiled is not None:
        compiled.turn_hue(np.ascontiguousarray(image), out := np.empty(image.shape, np.uint8), steps)
        return out
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(image))
    top = np.maximum(np.maximum(red, green), blue)
    chroma = top - np.minimum(np.minimum(red, green), blue)
    circle = 6 * chroma
    hue = np.where(top == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = np.where(top == red, green - blue + circle * (green < blue), hue)
    hue += ((circle * np.int32(steps) + 32768) >> 16).astype(np.int16)
    hue -= circle * (hue >= circle)
    distances = (np.abs(hue - own * chroma) for own in (0, 2, 4))
    drops = (np.minimum(np.maximum(np.minimum(each, circle - each) - chroma, 0), chroma) for each in distances)
    return cv2.merge([(top - drop).astype(np.uint8) for drop in drops])


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype != BFLOAT16:
        return values.astype(dtype, copy=False)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(BFLOAT16)
