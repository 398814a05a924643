"""The rows that are cached as one: blocks, pieces of them, or whole shards where a server has no ranges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from shardfeed.shards.cache_files import CachedPlaces
from shardfeed.shards.format.found import Found
from shardfeed.shards.format.index_table import IndexTable
from shardfeed.shards.release import Release

from .unit_list import Array, UnitList

_MOST_ROWS_SENT = 2_000_000  # for more, the fetcher maps the node's copy of the index


@dataclass(frozen=True)
class Units:
    """A unit is known by its first row. `piece` cuts blocks again at each multiple of so many rows."""

    release: Release
    fields: Sequence[str]
    piece: int | None = None

    def of(self, found: Found) -> Array:
        return np.asarray(found.gather(lambda table, rows: table.first + self._bounds(table, rows)[0]))

    def places(self, folder: str, field: str, found: Found) -> CachedPlaces:
        def look_up(table: IndexTable, rows: Array) -> Array:
            (starts, ends), before = self._bounds(table, rows), _bytes_before(table, field)
            return np.stack([self._in_shard(table, starts), ends - starts, before[rows] - before[starts]], axis=1)

        return CachedPlaces(folder, *np.ascontiguousarray(found.gather(look_up).T))

    def listed(self, units: Array) -> UnitList:
        def look_up(table: IndexTable, rows: Array) -> Array:
            ends = self._bounds(table, rows)[1]
            sizes = [_bytes_before(table, field)[ends] - _bytes_before(table, field)[rows] for field in self.fields]
            return np.stack([table.array("shard")[rows], self._in_shard(table, rows), ends - rows, *sizes], axis=1)

        release = self.release
        numbers, firsts, counts, *sizes = release.find(units).gather(look_up).T
        column: Callable[[str], Array]
        if counts.sum() > _MOST_ROWS_SENT and not release.in_parts:
            starts, column = units, partial(_column, release)
        else:
            starts = np.cumsum(counts) - counts
            found = release.find(np.repeat(units - starts, counts) + np.arange(counts.sum()))
            names = [f"{field}_{part}" for field in self.fields for part in ("offset", "size")]
            column = {name: found.array(name) for name in names}.__getitem__
        shards = {number: release.manifest.shards[number] for number in np.unique(numbers).tolist()}
        return UnitList(shards, numbers, firsts, counts, dict(zip(self.fields, sizes, strict=True)), starts, column)

    @property
    def total_size(self) -> int:
        """Of the fields in use. For an index that is read in parts, this and the two below are estimates."""
        return self._sizes[0]

    @property
    def block_size(self) -> int:
        """Of a fairly large one."""
        return self._sizes[1]

    @property
    def count(self) -> int:
        return self._sizes[2] + (self.release.samples // self.piece if self.piece else 0)

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        shards = self.release.manifest.shards
        seen = sorted({0, len(shards) - 1}) if self.release.in_parts else range(len(shards))
        tables = {id(table): table for table in self.release.parts(seen)}.values()
        sizes = np.concatenate(
            [
                np.sum(
                    [np.diff(_bytes_before(table, field)[table.bounds(self._kind)]) for field in self.fields], axis=0
                )
                for table in tables
            ]
        )
        everything, part = sum(shard.size for shard in shards), sum(shards[number].size for number in seen)
        return int(sizes.sum()) * everything // part, int(np.quantile(sizes, 0.9)), len(sizes) * everything // part

    @property
    def _kind(self) -> str:
        return "block" if self.release.store.serves_ranges else "shard"

    def _bounds(self, table: IndexTable, rows: Array) -> tuple[Array, Array]:
        """Of these rows' units."""
        numbers, bounds = table.array(self._kind), table.bounds(self._kind)
        places = numbers[rows] - numbers[0]
        starts, ends = bounds[places], bounds[places + 1]
        if not self.piece or self._kind == "shard":
            return starts, ends
        cuts = rows - (table.first + rows) % self.piece
        return np.maximum(starts, cuts), np.minimum(ends, cuts + self.piece)

    def _in_shard(self, table: IndexTable, rows: Array) -> Array:
        return np.asarray(table.first + rows - self.release.shard_bounds[table.array("shard")[rows]])


def _column(release: Release, name: str) -> Array:
    return release.index.array(name)


def _bytes_before(table: IndexTable, field: str) -> Array:
    def summed() -> Array:
        before = np.zeros(len(table) + 1, np.int64)
        np.maximum(table.array(f"{field}_size"), 0, out=before[1:])
        return np.cumsum(before, out=before)

    return table.derived(f"before {field}", summed)
