"""A list of none or more pictures in one sample. Each is decoded and changed as a field of the kind `image` is."""

from typing import Any

from shardfeed.shards.codecs import image_info, images, orientation
from shardfeed.shards.format.fields import LIST_KIND
from shardfeed.shards.format.picture_lists import pictures_in

from .kind import Array, Kind, Size, Stack


class Images(Kind):
    name = LIST_KIND
    optional = True
    needs_example = False

    def unpacked_size(self, data: bytes) -> int:
        return sum(len(each.data) for each in pictures_in(data))  # their pixels have a limit of their own

    def decode(self, data: bytes, limit: int) -> list[Array]:
        files = [each.data for each in pictures_in(data)]
        return [orientation.upright(images.decode(file), size_and_turn(file)[1]) for file in files]

    def collate(self, name: str, values: Any, stack: Stack) -> dict[str, Any]:
        return {name: list(values)}

    def padding(self, example: Any, size: Size | None) -> list[Array]:
        return []

    def is_gzipped(self, data: bytes) -> bool:
        return False


def size_and_turn(file: bytes) -> tuple[Size, int]:
    """Return a picture's upright size, and the orientation that turns it so. In a list, its own tag decides that."""
    size, turn = image_info.size_and_orientation(file)
    return orientation.turned_size(size, turn), turn
