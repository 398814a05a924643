"""Telling whether two pictures that were encoded in different ways are one picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardfeed.converters.conversion.reframing import central_square
from shardfeed.shards.codecs import image_info, images, orientation
from shardfeed.shards.format.fields import LIST_KIND, Member
from shardfeed.shards.format.picture_lists import pictures_in

# A cell averages at least so many pixels a side, which evens out what resizing and JPEG add.
_CELL = 4
_MOST_CELLS = 32
_NOISE = np.array([12, 32, 32])  # what a cell may differ by in Y, Cb and Cr. JPEG keeps colour less well


def look_alike(one: Member | None, other: Member | None) -> bool:
    """Return whether two members show the same, in every region and up to the noise of encoding."""
    ours, theirs = _pictures(one), _pictures(other)
    return len(ours) == len(theirs) and all(map(_are_alike, ours, theirs))


def _pictures(member: Member | None) -> list[Image.Image]:
    if member is None:
        return []
    if member.kind != LIST_KIND:
        return [_upright(member.data, member.turn)]
    return [_upright(each.data, image_info.size_and_orientation(each.data)[1]) for each in pictures_in(member.data)]


def _upright(data: bytes, turn: int) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(orientation.upright(images.decode(data), turn)))


def _are_alike(one: Image.Image, other: Image.Image) -> bool:
    count = min(max(min(*one.size, *other.size) // _CELL, 2), _MOST_CELLS)
    is_square = one.width == one.height or other.width == other.height  # --square may have cropped it
    return bool((np.abs(_cells(one, count, is_square) - _cells(other, count, is_square)) <= _NOISE).all())


def _cells(picture: Image.Image, count: int, square: bool) -> NDArray[Any]:
    kept = Image.fromarray(central_square(np.asarray(picture))) if square else picture
    small = kept.resize((count, count), Image.Resampling.BILINEAR)
    return np.asarray(small.convert("YCbCr"), np.int16)
