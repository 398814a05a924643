"""`index`: making a release of plain tar shards where they are, without rewriting them."""

import hashlib
import sys
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa

from ..shards.errors import DataError, ShardfeedError, check_choice, check_integer, listed
from ..shards.fields import Member
from ..shards.index import as_numpy
from ..shards.manifest import IDENTITIES, INDEX, MANIFEST, SKIPPED, Shard
from ..shards.sealing import seal
from ..shards.sizes import parse_size
from ..shards.storage.locations import Location, StorageOptions, open_store
from ..shards.storage.retry import Retry
from ..shards.writer import MemberTable, WrittenShard
from .conversion import Converted, DamagedSourceError, checked_catalog
from .entries import each, identity_names, index_rows, key_of
from .executors import local_executor
from .options import Limits, Reading
from .packing import too_large
from .preparing import validated
from .progress import phase
from .source import Damage
from .sources.webdataset import WebDatasetSource


def index(
    shards: Location,
    out: Location,
    *,
    identity_from: str | None = None,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: int | None = None,
    block_size: int | str = "2MB",
    run_length: int = 32,
    max_pixels: int = 250_000_000,
    max_record_size: int | str = "256MB",
    max_nesting: int = 64,
    storage_options: StorageOptions = None,
    attempts: int = 8,
    progress: bool | None = None,
) -> Converted:
    """Write an index and a manifest at `out` for the WebDataset tars that the brace pattern `shards` names.

    The manifest refers to them by relative paths, so `out` must be on the same disk or in the same bucket.
    """
    check_choice("on_error", on_error, ("fail", "skip"))
    layout = {"run_length": check_integer("run_length", run_length), "block_size": parse_size("block_size", block_size)}
    limits = Limits(max_pixels, parse_size("max_record_size", max_record_size), max_nesting)
    reading, shown = (
        Reading(identity_from=identity_from, limits=limits),
        sys.stderr.isatty() if progress is None else progress,
    )
    store = open_store(out, storage_options, Retry(attempts))
    source = WebDatasetSource.at(shards, reading, partial(open_store, options=storage_options, retry=Retry(attempts)))
    paths = source.paths_from(store)
    if not overwrite and (taken := [name for name in (MANIFEST, INDEX, IDENTITIES, SKIPPED) if store.stat(name)]):
        raise ShardfeedError(f"{store.where()} holds {listed(taken)}. Choose another place, or pass --overwrite.")

    with phase("Listing the shards", None, shown):
        catalog = checked_catalog(source.catalog())
    bounds = np.searchsorted(as_numpy(catalog.entries["_shard"]), np.arange(len(paths) + 1)).tolist()
    jobs = (
        (n, partial(_adopt, source, n, paths[n], catalog.entries.take(np.arange(start, end)), start))
        for n, (start, end) in enumerate(pairwise(bounds))
        if end > start
    )
    parts: dict[int, WrittenShard] = {}
    damage = list(catalog.damage)
    with phase("Checking", len(catalog.entries), shown) as advance:
        for number, (parts[number], bad) in local_executor(workers)(jobs, len(set(bounds)) - 1):
            damage += bad
            advance(bounds[number + 1] - bounds[number])
    damage.sort(key=Damage.order)
    if damage and on_error == "fail":
        raise DamagedSourceError(damage, "Nothing was written. Add --on-error skip to index the rest.")

    with store.writing():
        store.delete([MANIFEST, SKIPPED])
        made = {"shardfeed": version("shardfeed"), "source": {"format": source.format}, "adopted": reading.to_json()}
        manifest = seal(
            store.creating,
            lambda: (parts[number] for number in sorted(parts) if parts[number].shard.samples),
            names=identity_names(catalog.entries),
            made=made,
            skipped=[{"key": item.key, "reason": item.reason} for item in damage],
            **layout,
        )
        store.tidy()
    return Converted.of(manifest)


def _adopt(
    source: WebDatasetSource, number: int, path: str, entries: pa.Table, first: int
) -> tuple[WrittenShard, list[Damage]]:
    table, kept, damage, limits = MemberTable(), np.zeros(len(entries), bool), [], source.reading.limits
    for row, entry in enumerate(each(entries)):
        try:
            if reason := too_large(entry, limits):
                raise DataError(reason)
            members = [
                (field, content if isinstance(content, Member) else validated(content, limits), offset)
                for field, content, offset in source.members(entry)
            ]
        except DataError as error:
            damage.append(Damage(entry["source_key"], str(error)))
            continue
        for field, member, offset in members:
            table.add(row, field, member, offset)
        kept[row] = True

    store, name = source.shards[number]
    digest, size = hashlib.sha256(), 0
    for piece in store.stream(name):
        digest.update(piece)
        size += len(piece)
    rows = table.beside(index_rows(entries, [key_of(first + row) for row in range(len(entries))])).filter(kept)
    return WrittenShard(Shard(path, size, digest.hexdigest(), len(rows)), table.fields, rows), damage
