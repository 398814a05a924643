"""The opt-in cache of decoded images: one file a field, which a node's ranks, workers and later jobs share.

Each sample has a fixed place in it, for a checksum and then its pixels. There are no locks: writers can only write
the same bytes, and a place that is empty, half-written or damaged fails its checksum and is decoded again.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from shardfeed.kinds.image import decode_part
from shardfeed.pipelines.pixels.moves import Size
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.system.sizes import format_size

if TYPE_CHECKING:
    from shardfeed.pipelines.data.view import View

_CHECKSUM = 8


@dataclass(frozen=True)
class DecodedPlaces:
    """A worker's side: where one field's pixels lie for a step."""

    path: str
    offsets: list[int]
    checksums: list[int]  # of the members; they seed those of the pixels

    def read(self, sizes: list[Size], wanted: NDArray[np.bool_]) -> list[NDArray[Any] | None]:
        found: list[NDArray[Any] | None] = [None] * len(sizes)
        checksum = bytearray(_CHECKSUM)
        with suppress(OSError), self._opened(os.O_RDONLY) as file:
            for sample in np.flatnonzero(wanted).tolist():
                pixels = np.empty((*sizes[sample], 3), np.uint8)
                size = os.preadv(file, [checksum, pixels.data], self.offsets[sample]) - _CHECKSUM
                if size == pixels.size and checksum == xxh3_64_digest(pixels.data, self.checksums[sample]):
                    found[sample] = pixels
        return found

    def fill(self, values: list[Any], sizes: list[Size]) -> None:
        """Decode those of `values` that are bytes, and keep the pixels. If that fails, `Decode` will say why."""
        with suppress(OSError), self._opened(os.O_WRONLY | os.O_CREAT) as file:
            for sample, data in enumerate(values):
                if isinstance(data, bytes):
                    with suppress(DataError):
                        values[sample] = pixels = decode_part(data, sizes[sample], None)
                        if pixels.shape[:2] == sizes[sample]:
                            checksum = xxh3_64_digest(pixels.data, self.checksums[sample])
                            os.pwritev(file, [checksum, pixels.data], self.offsets[sample])

    @contextmanager
    def _opened(self, flags: int) -> Iterator[int]:
        file = os.open(self.path, flags, 0o666)
        try:
            yield file
        finally:
            os.close(file)


@dataclass(frozen=True)
class DecodedCache:
    """The trainer's side."""

    folder: Path

    def check_room(self, view: "View", fields: list[str]) -> None:
        needed = sum(int(_bytes(view[f"{name}_height"], view[f"{name}_width"]).sum()) for name in fields)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = sum(path.stat().st_blocks * 512 for name in fields if (path := self._path(view, name)).exists())
            room = shutil.disk_usage(self.folder).free + held
        except OSError as error:
            raise ShardfeedError(f"decoded_cache cannot be used ({error}). Name a folder on a local disk.") from None
        if needed > room:
            raise ShardfeedError(
                f"The decoded images take {format_size(needed)}, but {self.folder} has room for {format_size(room)}. "
                "Name a larger disk, or leave decoded_cache out."
            )

    def places(self, view: "View", field: str, rows: Integers) -> DecodedPlaces:
        """`rows` are the release's."""
        index = view.release.index
        offsets = index.derived(f"decoded {field}", partial(_offsets, index.array, field))
        checksums = index.array(f"{field}_xxh3")[rows].tolist()
        return DecodedPlaces(str(self._path(view, field)), offsets[rows].tolist(), checksums)

    def _path(self, view: "View", field: str) -> Path:
        return self.folder / f"{view.release.manifest.release_id[:32]}-{field}.pixels"


def _bytes(heights: Integers, widths: Integers) -> Integers:
    return np.asarray(heights.astype(np.int64) * widths * 3 + _CHECKSUM)


def _offsets(column: Any, field: str) -> Integers:
    sizes = _bytes(column(f"{field}_height"), column(f"{field}_width"))
    return np.cumsum(sizes) - sizes
