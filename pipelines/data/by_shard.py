"""A view of a large release, shard by shard: all that a streamed plan knows before it reads any of the index."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfeed.samplers.randomness import Integers
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.mixed import MixedRelease
from shardfeed.shards.release import Release

_ROWS_AT_ONCE = 1 << 20


class ViewByShard:
    """To a sampler, this is its `ByShard`."""

    def __init__(
        self,
        release: Release,
        bounds: Integers,
        stored: Callable[[Integers], Integers],
        fingerprint: Callable[[], str],
    ) -> None:
        self._release, self._stored, self._fingerprint = release, stored, fingerprint
        self.bounds, self.stored_counts = bounds, np.diff(release.shard_bounds)
        self.sizes = np.array([shard.size for shard in release.manifest.shards])
        self.first_shards = release.first_shards if isinstance(release, MixedRelease) else [0]

    def hold(self, shards: Sequence[int]) -> object:
        return self._release.parts(shards)

    def tally(self, name: str, columns: Sequence[str], classify: Callable[..., Integers], classes: int) -> Integers:
        def scan() -> NDArray[Any]:
            counts = np.zeros((len(self.sizes), classes), np.min_scalar_type(self.stored_counts.max()))
            for tables in self._lots(columns):
                table = pa.concat_tables(tables.values())
                found = classify(*(as_numpy(table[column]) for column in columns))
                for shard, own in zip(tables, np.split(found, np.cumsum([*map(len, tables.values())])), strict=False):
                    counts[shard] = np.bincount(own, minlength=classes)
            return counts

        return self._release.scanned(f"tally {name} of {self._fingerprint()}", scan)

    def _lots(self, columns: Sequence[str]) -> Iterator[dict[int, pa.Table]]:
        """Our rows of several shards at a time."""
        shards = np.flatnonzero(np.diff(self.bounds)).tolist()
        lot, rows = dict[int, pa.Table](), 0
        for shard, table in zip(shards, self._release.shard_tables(shards, columns), strict=True):
            ours = np.arange(*self.bounds[shard : shard + 2])
            whole = len(ours) == len(table)
            lot[shard] = table if whole else table.take(self._stored(ours) - self._release.shard_bounds[shard])
            if (rows := rows + len(ours)) >= _ROWS_AT_ONCE or shard == shards[-1]:
                yield lot
                lot, rows = {}, 0
