"""Where a release's images lie in the decoded cache. `workers/decoded_cache.py` reads and fills it."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.pipelines.workers.decoded_cache import CHECKSUM_BYTES, DecodedPlaces
from shardfeed.samplers.counting import starts_of
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.system.sizes import format_size

from .view import View


@dataclass(frozen=True)
class DecodedCache:
    folder: Path

    def check_room(self, view: View, fields: list[str]) -> None:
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

    def places(self, view: View, field: str, rows: Integers) -> DecodedPlaces:
        """`rows` are the release's."""
        index = view.index
        offsets = index.derived(f"decoded {field}", partial(_offsets, index.array, field))
        checksums = index.array(f"{field}_xxh3")[rows].tolist()
        return DecodedPlaces(str(self._path(view, field)), offsets[rows].tolist(), checksums)

    def _path(self, view: View, field: str) -> Path:
        return self.folder / f"{view.release.manifest.release_id[:32]}-{field}.pixels"


def _bytes(heights: Integers, widths: Integers) -> Integers:
    return np.asarray(heights.astype(np.int64) * widths * 3 + CHECKSUM_BYTES)


def _offsets(column: Any, field: str) -> Integers:
    sizes = _bytes(column(f"{field}_height"), column(f"{field}_width"))
    return starts_of(sizes)
