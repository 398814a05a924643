"""Checking each picture of a list, as a single image is checked."""

from shardfeed.converters.executors.guard import decoded_by
from shardfeed.converters.notes import doubt, settle
from shardfeed.converters.options import Reading
from shardfeed.kinds.images import size_and_turn
from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.errors import DataError, quoted
from shardfeed.shards.format.fields import Member
from shardfeed.shards.format.picture_lists import PictureFile, list_member, pictures_in

from .doubts import NARROW


def checked_list(key: str, field: str, data: bytes, reading: Reading) -> Member:
    """Return the member to store, or raise `DataError`. The limit on pixels holds for all pictures together."""
    pictures, sizes, pixels = [], [], 0
    for place, (file, _) in enumerate(pictures_in(data)):
        try:
            info = _validated(key, field, file, reading)
        except DataError as error:
            raise DataError(f"picture {place}: {error}") from None
        if (pixels := pixels + info.width * info.height) > reading.limits.max_pixels:
            raise DataError(f"its first {place + 1} pictures have {pixels:,} pixels; raise --max-pixels to keep it")
        pictures.append(PictureFile(file, info.extension))
        sizes.append(size_and_turn(file)[0])
    return list_member(pictures, sizes)


def _validated(key: str, field: str, file: bytes, reading: Reading) -> image_info.ImageInfo:
    """A single image that 8-bit RGB cannot hold becomes a raster. In a list it cannot, so the user must accept that."""
    info = decoded_by(image_info.validate, file, reading.limits.max_pixels)
    is_declared = field in reading.kind
    if info.excess and not info.by_pillow:
        raise DataError(f"it has {info.excess}, which a list of pictures cannot hold")
    if info.excess and not is_declared:
        raise DataError(f"it has {info.excess}; --kind {field}=images takes what 8-bit RGB holds of it")
    if info.excess:
        decoded_by(_decode, file)
    elif info.sixteen_bits and info.span >= NARROW:
        settle(f"narrow {field}")
    elif info.sixteen_bits and info.span and not is_declared:
        doubt(
            f"narrow {field}",
            f"A picture among the {field!r} of {quoted(key)} has 16 bits, but uses {info.span:.1%} of their range. A "
            f"list keeps the top 8 bits, and it would be nearly black or flat. Pass --kind {field}=images to accept "
            "that, or save the pictures with 8 bits.",
        )
    return info


def _decode(file: bytes) -> None:
    images.decode(file)
