"""A view of a large release, shard by shard: all that a streamed plan knows before it reads any of the index."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardfeed.samplers.randomness import Integers
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.format.manifest import Manifest
from shardfeed.shards.mixed import MixedRelease
from shardfeed.shards.release import Release
from shardfeed.shards.system.lots import in_lots

from .added import has_nulls

_ROWS_AT_ONCE = 1 << 20


class ViewByShard:
    """To a sampler, this is its `ByShard`."""

    def __init__(
        self,
        release: Release,
        bounds: Integers,
        added: Mapping[str, pa.Array],
        stored: Callable[[Integers], Integers],
        fingerprint: Callable[[], str],
    ) -> None:
        self._release, self._added, self._stored, self._fingerprint = release, added, stored, fingerprint
        self.bounds = bounds
        self.stored_counts: Integers = np.diff(release.shard_bounds)
        self.sizes: Integers = np.array([shard.total_size for shard in release.manifest.shards])
        self.first_shards = release.first_shards if isinstance(release, MixedRelease) else [0]
        parts = release.releases.values() if isinstance(release, MixedRelease) else [release]
        unchanged = bool(bounds[-1] == release.shard_bounds[-1]) and "label" not in added
        self.as_converted = unchanged and all(_has_its_first_runs(part.manifest) for part in parts)

    def hold(self, shards: Sequence[int]) -> object:
        return self._release.tables(shards)

    def scan(
        self, name: str, columns: Sequence[str], summarise: Callable[[Iterable[tuple[int, list[Any]]]], Integers]
    ) -> Integers:
        def scanned() -> Integers:
            return summarise((shard, list(map(as_numpy, table.columns))) for shard, table in self._tables(columns))

        return self._release.scanned(f"{name} of {self._fingerprint()}", scanned)

    def tally(self, name: str, columns: Sequence[str], classify: Callable[..., Integers], classes: int) -> Integers:
        def count(shards: Iterable[tuple[int, list[Any]]]) -> Integers:
            counts = np.zeros((len(self.sizes), classes), np.min_scalar_type(self.stored_counts.max()))
            for lot in map(dict, in_lots(shards, lambda shard: len(shard[1][0]), _ROWS_AT_ONCE)):
                found = classify(*map(np.concatenate, zip(*lot.values(), strict=True)))
                ends = np.cumsum([len(values[0]) for values in lot.values()])
                for shard, own in zip(lot, np.split(found, ends[:-1]), strict=True):
                    counts[shard] = np.bincount(own, minlength=classes)
            return counts

        return self.scan(f"tally {name}", columns, count)

    def has_nulls(self, column: str) -> bool:
        def scanned() -> Integers:
            return np.array([any(has_nulls(table[column]) for _, table in self._tables([column]))], np.int8)

        return bool(self._release.scanned(f"nulls in {column} of {self._fingerprint()}", scanned)[0])

    def _tables(self, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """Yield our rows of each shard."""
        shards = np.flatnonzero(np.diff(self.bounds)).tolist()
        for shard, table in zip(shards, self._release.shard_tables(shards, columns), strict=True):
            start, stop = self.bounds[shard : shard + 2].tolist()
            if stop - start < len(table):
                table = table.take(self._stored(np.arange(start, stop)) - self._release.shard_bounds[shard])
            yield shard, pa.table({n: self._added[n][start:stop] if n in self._added else table[n] for n in columns})


def _has_its_first_runs(manifest: Manifest) -> bool:
    """Groups are stored whole and not in runs, and a skipped record leaves its run short."""
    converted = not manifest.adopted and "parents" not in manifest.made
    return converted and not manifest.counts["skipped"] and not manifest.counts["groups"]
