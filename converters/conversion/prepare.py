"""From a source's sample to the members that are stored: validated, and resized or re-encoded where asked."""

import re
from collections.abc import Iterable

import numpy as np

from shardfeed.converters.options import Limits, Options
from shardfeed.converters.source import Sample
from shardfeed.kinds.image import image_member
from shardfeed.kinds.kind import Spatial
from shardfeed.kinds.table import KINDS, kind_called
from shardfeed.shards.codecs import images
from shardfeed.shards.codecs.resampling import resize, size_with_short_side
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.format.fields import Member
from shardfeed.shards.system.sizes import check_unpacked

_RESOLUTION = re.compile(r"r\d+")


def prepare(sample: Sample, options: Options, limits: Limits) -> dict[str, Member]:
    """Raises `DataError` if the sample is unsound."""
    check_size(sample.fields.values(), limits)
    members = {}
    for field, content in sample.fields.items():
        try:
            if isinstance(content, Member):
                members[field], kind = validated(content, limits), KINDS[content.kind]
                if options.resize and isinstance(kind, Spatial) and not kind.fits_any_size:
                    raise ShardfeedError(f"--resize would part the images from their {content.kind}. Leave it out.")
            elif not options.reencodes:
                members[field] = validated(content, limits)
            elif not options.resize or _is_largest(field, sample):
                members |= _reencoded(field, validated(content, limits), options, limits)
        except DataError as error:
            raise DataError(f"{field}: {error}" if len(sample.fields) > 1 else str(error)) from None
    return members


def check_size(contents: Iterable[bytes | Member], limits: Limits) -> None:
    """Raises `DataError` if one sample's members unpack to more than the limit."""
    sizes = (
        len(each) if isinstance(each, bytes) else kind_called(each.kind).unpacked_size(each.data) for each in contents
    )
    check_unpacked(sum(sizes), limits.max_record_size)


def validated(content: bytes | Member, limits: Limits) -> Member:
    if isinstance(content, bytes):
        return image_member(content, limits.max_pixels)
    return KINDS[content.kind].validate(content, limits.max_record_size)


def _is_largest(field: str, sample: Sample) -> bool:
    """Of a source's own resolutions, only the largest is resized."""
    own = [int(name[1:]) for name in sample.fields if _RESOLUTION.fullmatch(name)]
    return not _RESOLUTION.fullmatch(field) or int(field[1:]) == max(own)


def _reencoded(field: str, member: Member, options: Options, limits: Limits) -> dict[str, Member]:
    pixels = images.decode(member.data)
    if options.swap_rb:
        pixels = np.ascontiguousarray(pixels[..., ::-1])
    height, width = pixels.shape[:2]
    if options.square:
        side = min(height, width)
        pixels = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        height = width = side

    versions = {} if options.resize else {field: pixels}
    for side in options.resize:
        name = f"r{side}" if field == "image" or _RESOLUTION.fullmatch(field) else f"{field}_r{side}"
        size = size_with_short_side(height, width, side)
        images.check_pixels(size[1], size[0], limits.max_pixels)
        versions[name] = resize(pixels, *size, "lanczos")

    extension = options.encode or (member.extension if member.extension in ("jpg", "webp") else "png")
    return {
        name: Member(images.encode(each, extension, options.quality), "image", extension, "uint8", *each.shape[1::-1])
        for name, each in versions.items()
    }
