"""Turning the scans of adopted shards into their rows of the index, several shards (a lot) at a time."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardfeed.converters.catalog import index_rows, keys_of
from shardfeed.converters.executors.local import Executor
from shardfeed.converters.labels.assign import labelled
from shardfeed.converters.labels.classes import Classes
from shardfeed.converters.labels.pattern import compiled
from shardfeed.converters.notes import Notes
from shardfeed.converters.progress import run_jobs
from shardfeed.converters.source import Catalog, Damage
from shardfeed.converters.sources.tree.samples import Listing
from shardfeed.converters.sources.tree.source import TreeSource
from shardfeed.converters.watch import Watch, watching
from shardfeed.shards.errors import ShardfeedError, log
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.format.manifest import Shard
from shardfeed.shards.format.writer import WrittenShard
from shardfeed.shards.system.lots import in_lots

from .examples import examples_of, joined_examples
from .scan import Scan, scan_shard
from .spool import Spool

LOT = 1 << 17  # a lot is as many shards as hold this many samples


def scan_all(source: TreeSource, scans: Spool[Scan], executor: Executor, progress: bool | None) -> int:
    """Scan every shard into `scans`, and return the number of samples."""
    watch, samples = Watch(), 0
    for each in source.containers.values():
        watch.stat(each.store, each.name)

    def job(number: int) -> Callable[[], Scan]:
        return partial(scan_shard, source.containers[number], number, source.reading)

    jobs = run_jobs("Checking", dict.fromkeys(source.containers, 1), job, executor, progress, "shards")
    for number, scan in watching(jobs, watch.vouch(Catalog(pa.table({})))):
        scans.add(number, scan)
        samples += len(scan.members)
    return samples


@dataclass
class Assembly:
    """The giving of keys and labels to the samples of adopted shards.

    `catalog` has every identity, but of a large source only examples of the samples.
    """

    source: TreeSource
    given: Classes | None
    paths: list[str]
    samples: int
    catalog: Catalog = field(init=False)
    classes: Classes | None = field(init=False)
    damage: list[Damage] = field(default_factory=list)
    notes: list[Notes] = field(default_factory=list)
    _next_key: int = field(default=0, init=False)

    def shards(self, scans: Spool[Scan]) -> Iterator[WrittenShard]:
        if self.samples <= LOT:
            lot = list(scans)
            self.catalog, self.classes = self._labelled([scan.listing for scan in lot])
            self.damage += self.catalog.damage
            yield from self._shards_of(lot, self.catalog.entries, 0)
            return
        pattern = self.source.reading.pattern
        assert self.source.combining, "the source is whole"
        splits = self.source.combining.splits
        listings = examples_of((scan.listing for scan in scans), splits, compiled(pattern) if pattern else None)
        self.catalog, self.classes = self._labelled(listings)
        known = self.source.combined(listings).damage
        self.damage += known
        unmatched, examples = len(self.catalog.damage) - len(known), joined_examples(listings)
        for lot in in_lots(scans, lambda scan: len(scan.members), max(LOT, len(examples.entries))):
            with _without_warnings():
                catalog, _ = self._labelled([examples, *(_bare(scan.listing) for scan in lot)], is_first=False)
            self.damage += catalog.damage[unmatched:]
            yield from self._shards_of(lot, catalog.entries[len(self.catalog.entries) :], len(examples.entries))

    def _labelled(self, listings: list[Listing], is_first: bool = True) -> tuple[Catalog, Classes | None]:
        """Return the catalog and the classes of these listings.

        Only the first call compares the classes with those of the splits beside the source.
        """
        catalog = self.source.combined(listings)
        catalog.entries = catalog.entries.append_column("_row", pa.array(np.arange(len(catalog.entries))))
        return labelled(
            catalog, self.source.reading if is_first else replace(self.source.reading, location=None), self.given
        )

    def _shards_of(self, lot: list[Scan], entries: pa.Table, first_row: int) -> Iterator[WrittenShard]:
        """Yield each shard of a lot with its rows of the index.

        `entries` are those of the lot that --pattern has left. Their `_row` counts from `first_row`.
        """
        firsts = first_row + np.cumsum([0, *(len(scan.members) for scan in lot)])
        bounds = np.searchsorted(as_numpy(entries["_row"]), firsts).tolist()
        for scan, first, (start, end) in zip(lot, firsts, pairwise(bounds), strict=False):
            rows, path = as_numpy(entries["_row"][start:end]) - first, self.paths[len(self.notes)]
            self.notes.append(scan.warnings)
            self.damage += [scan.damage[row] for row in np.intersect1d(rows, list(scan.damage)).tolist()]
            keys = keys_of(range(self._next_key, self._next_key + len(rows)), self.samples)
            table = index_rows(entries[start:end], keys)
            self._next_key += len(rows)
            for name in scan.members.column_names[1:]:
                if name in table.column_names:
                    raise ShardfeedError(f"The column {name!r} clashes with a column of the index. Rename it.")
                table = table.append_column(name, scan.members[name].take(rows))
            if len(table := table.take(np.flatnonzero(~np.isin(rows, list(scan.damage))))):
                fields = scan.fields_with(self.source.kinds)
                yield WrittenShard(Shard(path, scan.size, scan.sha256, len(table)), fields, table)


def _bare(listing: Listing) -> Listing:
    """Return the listing without the damage and the files that have been reported already."""
    return replace(listing, damage=[], left_out={}, unknown=[], without_pictures=[], alone={})


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence this thread's warnings, which were all given for the examples already."""
    thread = threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(from_elsewhere)
    try:
        yield
    finally:
        log.removeFilter(from_elsewhere)
