"""From a source's sample to the members that are stored: validated, and re-encoded where asked."""

import numpy as np

from ..shards import images
from ..shards.errors import DataError
from ..shards.fields import Member
from .options import Options
from .source import Sample


def prepare(sample: Sample, options: Options) -> dict[str, Member]:
    """Raises `DataError` if the sample is unsound."""
    members = {}
    for field, content in sample.fields.items():
        try:
            members[field] = content if isinstance(content, Member) else _image(content, options)
        except DataError as error:
            raise DataError(f"{field}: {error}" if len(sample.fields) > 1 else str(error)) from None
    return members


def _image(data: bytes, options: Options) -> Member:
    extension, width, height = images.validate(data, options.max_pixels)
    if options.reencodes:
        pixels = images.decode(data)
        if options.swap_rb:
            pixels = np.ascontiguousarray(pixels[..., ::-1])
        extension = options.encode or (extension if extension in ("jpg", "webp") else "png")
        data = images.encode(pixels, extension, options.quality)
    return Member(data, "image", extension, "uint8", width, height)
