"""Resizing, turning and re-encoding a sample's pictures, where the options ask for it."""

import re

import numpy as np

from shardfeed.converters.executors.guard import decoded_by
from shardfeed.converters.options import Options, Reading
from shardfeed.converters.source import Sample
from shardfeed.kinds.image import Image
from shardfeed.kinds.images import Images, size_and_turn
from shardfeed.kinds.kind import Array, Spatial
from shardfeed.kinds.raster import Raster
from shardfeed.kinds.table import KINDS
from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.codecs.orientation import upright
from shardfeed.shards.codecs.resampling import nearest, size_with_short_side
from shardfeed.shards.errors import DataError
from shardfeed.shards.format.fields import Member
from shardfeed.shards.format.picture_lists import PictureFile, list_member, pictures_in

from .lanczos import resize
from .reframing import central_square
from .resized_fields import resized_field

_RESOLUTION = re.compile(r"r\d+")


def reencoded(sample: Sample, members: dict[str, Member], options: Options, reading: Reading) -> dict[str, Member]:
    """Return a sample's checked `members`, with its pictures resized, turned or encoded as the options ask."""
    result: dict[str, Member] = {}
    for field, member in members.items():
        kind = KINDS[member.kind]
        if isinstance(kind, Images):
            result |= _reencoded_list(field, member, options, reading)
        elif not isinstance(sample.fields[field], bytes) or not kind.from_images or isinstance(kind, Raster):
            if options.resize and isinstance(kind, Spatial) and not kind.fits_any_size:
                result |= resized_field(field, members, options, reading.limits.max_record_size)
            else:
                result[field] = member
        elif not _is_changed(member, options):
            result[field] = _with_same_pixels(member, options)
        elif not options.resize or _is_largest(field, sample):
            try:
                result |= decoded_by(_versions, member.data, field, member._replace(data=b""), options, reading)
            except DataError as error:
                raise DataError(f"{field}: {error}" if len(members) > 1 else str(error)) from None
    return result


def _reencoded_list(field: str, member: Member, options: Options, reading: Reading) -> dict[str, Member]:
    lists = {name: list[Member]() for name in [_resized_name(field, side) for side in options.resize] or [field]}
    for (data, extension), (height, width) in zip(pictures_in(member.data), member.sizes, strict=True):
        picture = Member(data, Image.name, extension, member.dtype, width, height, size_and_turn(data)[1])
        if _is_changed(picture, options):
            versions = decoded_by(_versions, data, field, picture._replace(data=b""), options, reading)
        else:
            versions = {field: _with_same_pixels(picture, options)}
        for name, version in versions.items():
            lists[name].append(version)
    return {name: _as_list(pictures) for name, pictures in lists.items()}


def _as_list(pictures: list[Member]) -> Member:
    sizes = [(each.height or 0, each.width or 0) for each in pictures]
    return list_member([PictureFile(each.data, each.extension) for each in pictures], sizes)


def _resized_name(field: str, side: int) -> str:
    return f"r{side}" if field == "image" or _RESOLUTION.fullmatch(field) else f"{field}_r{side}"


def _with_same_pixels(member: Member, options: Options) -> Member:
    if not options.optimize_jpeg or member.kind != Image.name:
        return member
    return member._replace(data=decoded_by(images.as_baseline, member.data))


def _is_changed(member: Member, options: Options) -> bool:
    turning = options.exif_transpose and member.turn > 1
    return bool(turning or options.resize or (member.kind == Image.name and options.reencodes))


def _is_largest(field: str, sample: Sample) -> bool:
    """Return False for a source's own resolution that is not its largest, since only the largest is resized."""
    own = [int(name[1:]) for name in sample.fields if _RESOLUTION.fullmatch(name)]
    return not _RESOLUTION.fullmatch(field) or int(field[1:]) == max(own)


def _versions(data: bytes, field: str, member: Member, options: Options, reading: Reading) -> dict[str, Member]:
    """Return a picture, upright and encoded anew, in each size that is asked for, by field.

    A mask or depth keeps its values: it is resized to the nearest, and stored without loss.
    """
    photograph = member.kind == Image.name
    pixels = upright(images.decode(data) if photograph else images.decode_plane(data), member.turn)
    if options.swap_rb and photograph:
        pixels = np.ascontiguousarray(pixels[..., ::-1])
    if options.square:
        pixels = central_square(pixels)

    versions = {} if options.resize else {field: pixels}
    for side in options.resize:
        name = _resized_name(field, side)
        size = size_with_short_side(pixels.shape[0], pixels.shape[1], side)
        image_info.check_pixels(size[1], size[0], reading.limits.max_pixels)
        versions[name] = resize(pixels, *size) if photograph else nearest(pixels, *size)

    usual = options.encode or (member.extension if member.extension in ("jpg", "webp") else "png")
    extension = usual if photograph else "png" if pixels.itemsize <= 2 else "tiff"

    def stored(version: Array) -> Member:
        encoded = images.encode(version, extension, options.quality)
        return Member(encoded, member.kind, extension, member.dtype, version.shape[1], version.shape[0])

    return {name: stored(version) for name, version in versions.items()}
