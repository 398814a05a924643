"""Antialiased resizing with Pillow's filters, in SIMD."""

import functools
from typing import Any

import cykooz_resizer as simd
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .images import Pixels

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "box", "nearest")

_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}
_PIXEL_TYPES = {1: simd.PixelType.U8, 3: simd.PixelType.U8x3}


def resize(image: Pixels, height: int, width: int, interpolation: str = "bilinear") -> Pixels:
    """A uint8 image of one or three channels at another size; `image` itself if it has that size already."""
    if image.shape[:2] == (height, width):
        return image
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in _PIXEL_TYPES:
        raise TypeError(f"resizing needs uint8 images of 1 or 3 channels, not {image.dtype} of shape {image.shape}")
    channels = image.shape[2]
    if interpolation not in _FILTERS:
        # With hard-edged filters a rounding difference picks another pixel, so only Pillow can match Pillow.
        picture = Image.fromarray(image[..., 0] if channels == 1 else image)
        resized = picture.resize((width, height), Image.Resampling[interpolation.upper()])
        return np.array(resized).reshape(height, width, channels)
    source = simd.ImageData(image.shape[1], image.shape[0], _PIXEL_TYPES[channels], _bytes(image))
    target = simd.ImageData(width, height, _PIXEL_TYPES[channels])
    resizer, options = _resizer(interpolation)
    resizer.resize(source, target, options)
    return np.frombuffer(bytearray(target.get_buffer()), np.uint8).reshape(height, width, channels)


def nearest(plane: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """For values that must not be mixed: a mean of two depths or classes is neither."""
    for axis, count in enumerate((height, width)):
        plane = plane.take((2 * np.arange(count) + 1) * plane.shape[axis] // (2 * count), axis)
    return plane


def size_with_short_side(height: int, width: int, side: int) -> tuple[int, int]:
    """The size that keeps the aspect, rounded down as torchvision does."""
    return (side, side * width // height) if height <= width else (side * height // width, side)


def _bytes(image: Pixels) -> bytes:
    return np.ascontiguousarray(image).tobytes()  # by itself, `tobytes` copies a crop pixel by pixel


@functools.cache
def _resizer(interpolation: str) -> tuple[Any, Any]:
    return simd.Resizer(), simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[_FILTERS[interpolation]]))
