"""The stretches of a release that are cached as one: its blocks, or whole shards where a server has no ranges."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfeed.shards.cache_files import CachedPlaces, entry_name
from shardfeed.shards.release import Release
from shardfeed.shards.storage.store import Span

Array = NDArray[Any]


class Entry(NamedTuple):
    name: str
    size: int
    field: str


class Units:
    def __init__(self, release: Release, fields: Sequence[str]) -> None:
        index, self._shards = release.index, release.manifest.shards
        self._column = index.array
        self._shard_bounds = index.bounds("shard")
        kind = "block" if release.store.serves_ranges else "shard"
        self.of_row, self._bounds = index.array(kind), index.bounds(kind)
        self._bytes_before = {f: index.derived(f"before {f}", partial(self._sum_sizes, f)) for f in fields}
        # Of the fields in use.
        self.sizes: Array = np.sum([np.diff(before[self._bounds]) for before in self._bytes_before.values()], axis=0)

    def places(self, folder: str, field: str, rows: Array) -> CachedPlaces:
        units, before = self.of_row[rows], self._bytes_before[field]
        starts = self._bounds[units]
        firsts = starts - self._shard_bounds[self._column("shard")[rows]]
        return CachedPlaces(folder, firsts, self._bounds[units + 1] - starts, before[rows] - before[starts])

    def entries(self, unit: int) -> list[Entry]:
        start, end = self._bounds[unit : unit + 2].tolist()
        shard = self._column("shard")[start]
        first = start - int(self._shard_bounds[shard])
        return [
            Entry(entry_name(self._shards[shard].sha256, field, first, end - start), size, field)
            for field, before in self._bytes_before.items()
            if (size := int(before[end] - before[start]))
        ]

    def spans(self, unit: int, field: str) -> list[Span]:
        rows = slice(*self._bounds[unit : unit + 2])
        path = self._shards[self._column("shard")[rows.start]].path
        offsets, sizes = (self._column(f"{field}_{part}")[rows].tolist() for part in ("offset", "size"))
        return [(path, offset, size) for offset, size in zip(offsets, sizes, strict=True) if size > 0]

    def _sum_sizes(self, field: str) -> Array:
        sizes = self._column(f"{field}_size")
        before = np.zeros(len(sizes) + 1, np.int64)
        np.maximum(sizes, 0, out=before[1:])
        return np.cumsum(before, out=before)
