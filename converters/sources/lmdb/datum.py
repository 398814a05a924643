"""Caffe's `Datum`, a protobuf message of seven fields. It is read by hand, which needs no compiled schema."""

from dataclasses import dataclass

import numpy as np

from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.errors import DataError

_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOATS, _ENCODED = range(1, 8)


@dataclass(frozen=True)
class Datum:
    shape: tuple[int, int, int]  # channels, height, width
    data: bytes | memoryview
    label: int | None
    encoded: bool

    @classmethod
    def parse(cls, message: bytes | memoryview) -> "Datum":
        numbers: dict[int, int] = {}
        data, at = None, 0
        while at < len(message):
            tag, at = _varint(message, at)
            field, form = divmod(tag, 8)
            if field == _FLOATS:
                raise DataError("the Datum holds floats, not an image")
            if form != (2 if field == _DATA else 0) or not _CHANNELS <= field <= _ENCODED:
                raise DataError("the value is not a Caffe Datum")
            numbers[field], at = _varint(message, at)
            if field == _DATA:
                data, at = message[at : at + numbers[field]], at + numbers[field]
        if data is None or at > len(message):
            raise DataError("the Datum has no data, or is cut")
        label = numbers.get(_LABEL)
        if label is not None:
            label = (label + 2**63) % 2**64 - 2**63  # negative numbers are written in two's complement
        shape = numbers.get(_CHANNELS, 0), numbers.get(_HEIGHT, 0), numbers.get(_WIDTH, 0)
        return cls(shape, data, label, bool(numbers.get(_ENCODED)))

    def image(self, max_pixels: int) -> bytes:
        """The encoded image. Raw planes, which Caffe writes as BGR, become a PNG."""
        if self.encoded:
            return bytes(self.data)
        channels, height, width = self.shape
        if channels not in (1, 3, 4) or not self.data or channels * height * width != len(self.data):
            raise DataError(f"the Datum says {channels}×{height}×{width}, but has {len(self.data):,} bytes")
        image_info.check_pixels(width, height, max_pixels)
        rgb_order = [2, 1, 0, 3][:channels] if channels > 1 else [0]
        planes = np.frombuffer(self.data, np.uint8).reshape(self.shape)[rgb_order]
        return images.encode(np.ascontiguousarray(planes.transpose(1, 2, 0)), "png", 100)


def _varint(message: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DataError("the Datum is cut or corrupt")
