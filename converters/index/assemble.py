"""From the scans of adopted shards to one catalog, and to their rows of the index."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from shardfeed.converters.catalog import index_rows, key_of
from shardfeed.converters.executors.local import local_executor
from shardfeed.converters.index.scan import Scan, scan_shard
from shardfeed.converters.progress import run_jobs
from shardfeed.converters.source import Catalog, Damage
from shardfeed.converters.sources.webdataset.source import WebDatasetSource
from shardfeed.converters.watch import Watch, watching
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.format.manifest import Shard
from shardfeed.shards.format.writer import WrittenShard


def scan_all(source: WebDatasetSource, workers: int | None, progress: bool | None) -> tuple[Catalog, list[Scan]]:
    watch = Watch()
    for store, name in source.shards.values():
        watch.stat(store, name)

    def job(number: int) -> Callable[[], Scan]:
        return partial(scan_shard, *source.shards[number], number, source.reading)

    jobs = run_jobs("Checking", dict.fromkeys(source.shards, 1), job, local_executor(workers), progress, "shards")
    scans = [scan for _, scan in sorted(watching(jobs, watch.vouch(Catalog(pa.table({})))), key=itemgetter(0))]
    catalog = source.combined([scan.listing for scan in scans])
    catalog.entries = catalog.entries.append_column("_row", pa.array(np.arange(len(catalog.entries))))
    return catalog, scans


def _rows_of(catalog: Catalog, scans: list[Scan]) -> Iterator[tuple[Scan, pa.Table, int, Integers]]:
    """For each shard: its entries, the number of the first, and their rows in its scan. --pattern may drop some."""
    listed_before, bounds = 0, np.searchsorted(as_numpy(catalog.entries["_shard"]), np.arange(len(scans) + 1)).tolist()
    for scan, (start, end) in zip(scans, pairwise(bounds), strict=True):
        entries = catalog.entries[start:end]
        yield scan, entries, start, as_numpy(entries["_row"]) - listed_before
        listed_before += len(scan.members)


def damage_of(catalog: Catalog, scans: list[Scan]) -> Iterator[Damage]:
    for scan, _, _, rows in _rows_of(catalog, scans):
        yield from (scan.damage[row] for row in np.intersect1d(rows, list(scan.damage)).tolist())


def written_shards(
    catalog: Catalog, scans: list[Scan], paths: list[str], text_suffixes: set[str]
) -> Iterator[WrittenShard]:
    for path, (scan, entries, first, rows) in zip(paths, _rows_of(catalog, scans), strict=True):
        table = index_rows(entries, [key_of(first + row) for row in range(len(entries))])
        for name in scan.members.column_names[1:]:
            if name in table.column_names:
                raise ShardfeedError(f"The column {name!r} clashes with a column of the index. Rename it.")
            table = table.append_column(name, scan.members[name].take(rows))
        if len(table := table.filter(~np.isin(rows, list(scan.damage)))):
            yield WrittenShard(Shard(path, scan.size, scan.sha256, len(table)), scan.fields_with(text_suffixes), table)
