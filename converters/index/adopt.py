"""`index`: making a release of plain tar shards where they are, without rewriting them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa

from shardfeed.converters.catalog import checked_catalog, each_entry, identity_names, index_rows, key_of
from shardfeed.converters.conversion.prepare import check_size, validated
from shardfeed.converters.conversion.shard_task import too_large
from shardfeed.converters.destination.contents import tables_of
from shardfeed.converters.destination.overlap import check_harmless
from shardfeed.converters.destination.swap import STAGED, swap
from shardfeed.converters.executors.local import local_executor
from shardfeed.converters.options import Limits, Reading
from shardfeed.converters.progress import phase, run_jobs
from shardfeed.converters.results import AllDamagedError, Converted, DamagedSourceError
from shardfeed.converters.source import Damage
from shardfeed.converters.sources.webdataset import tars
from shardfeed.converters.sources.webdataset.source import WebDatasetSource
from shardfeed.converters.watch import watching
from shardfeed.shards.errors import DataError, ShardfeedError, check_choice, check_integer, listed
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.format.manifest import MANIFEST, SKIPPED, Shard
from shardfeed.shards.format.seal import seal
from shardfeed.shards.format.writer import MemberTable, WrittenShard
from shardfeed.shards.release import manifest_if_any, read_manifest
from shardfeed.shards.storage.locations import Location, StorageOptions, open_store
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.storage.store import CLAIM, UNFINISHED, Store
from shardfeed.shards.system.sizes import parse_size

_log = logging.getLogger("shardfeed")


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
    reading = Reading(identity_from=identity_from, limits=limits)
    store = open_store(out, storage_options, Retry(attempts))
    source = WebDatasetSource.at(shards, reading, partial(open_store, options=storage_options, retry=Retry(attempts)))
    paths = source.paths_from(store)
    _check_destination(store, source, overwrite)
    _warn_if_owned(source, store)

    with phase("Listing the shards", None, progress):
        catalog = checked_catalog(source.catalog())
    bounds = np.searchsorted(as_numpy(catalog.entries["_shard"]), np.arange(len(paths) + 1)).tolist()
    samples = {number: end - start for number, (start, end) in enumerate(pairwise(bounds)) if end > start}

    def job(number: int) -> Callable[[], tuple[WrittenShard, list[Damage]]]:
        entries = catalog.entries.take(np.arange(bounds[number], bounds[number + 1]))
        return partial(_adopt, source.for_entries(entries), number, paths[number], entries, bounds[number])

    results = dict(watching(run_jobs("Checking", samples, job, local_executor(workers), progress), catalog))
    parts = [results[number][0] for number in sorted(results) if results[number][0].shard.samples]
    damage = sorted([*catalog.damage, *(item for _, bad in results.values() for item in bad)], key=Damage.order)
    if not parts:
        raise AllDamagedError(damage)
    if damage and on_error == "fail":
        raise DamagedSourceError(damage, "Nothing was written. Add --on-error skip to index the rest.")

    made = {"shardfeed": version("shardfeed"), "source": {"format": source.format}, "adopted": reading.to_json()}
    with store.writing():
        _check_destination(store, source, overwrite)  # again, since reading the shards may have taken hours
        prefix = STAGED if store.stat(MANIFEST) else ""
        if overwrite:
            store.delete(name for name, _ in store.list(UNFINISHED))
        manifest = seal(
            lambda name: store.creating(prefix + name),
            lambda: parts,
            names=identity_names(catalog.entries),
            made=made | {"limits": asdict(limits)},
            skipped=[{"key": item.key, "reason": item.reason} for item in damage],
            **layout,
        )
        if prefix:
            swap(store)
        elif not damage:
            store.delete([SKIPPED])
        store.tidy()
    return Converted.of(manifest)


def _check_destination(store: Store, source: WebDatasetSource, overwrite: bool) -> None:
    """The index may lie beside the shards, so only the files that it replaces must be apart from them."""
    taken = [name for name in tables_of(manifest_if_any(store)) if store.stat(name)]
    check_harmless(store, taken, source.inputs())
    if store.stat(CLAIM) and not store.stat(MANIFEST):
        raise ShardfeedError(f"{store.where()} holds an unfinished conversion. Finish it, or choose another place.")
    if taken and not overwrite:
        remedy = "pass --overwrite" if manifest_if_any(store) else "move that away"
        raise ShardfeedError(f"{store.where()} holds {listed(taken)}. Choose another place, or {remedy}.")


def _warn_if_owned(source: WebDatasetSource, out: Store) -> None:
    for store in {store for store, _ in source.inputs() if store.address().path.name == "shards"}:
        with suppress(ShardfeedError):
            if store.address("..") != out.address() and not read_manifest(store, f"../{MANIFEST}").adopted:
                _log.warning(
                    f"The shards in {store.where()} belong to the release above, and go when that is overwritten. "
                    "`shardfeed convert` makes a release that stands alone."
                )


def _adopt(
    source: WebDatasetSource, number: int, path: str, entries: pa.Table, first: int
) -> tuple[WrittenShard, list[Damage]]:
    table, kept, damage, limits = MemberTable(), np.zeros(len(entries), bool), [], source.reading.limits
    for row, entry in enumerate(each_entry(entries)):
        try:
            if reason := too_large(entry, limits):
                raise DataError(reason)
            stored = list(source.members(entry))
            check_size((content for _, content, _ in stored), limits)
            members = [(field, validated(content, limits), offset) for field, content, offset in stored]
        except DataError as error:
            damage.append(Damage(entry["source_key"], str(error)))
            continue
        for field, member, offset in members:
            table.add(row, field, member, offset)
        kept[row] = True

    store, name = source.shards[number]
    size = tars.StoredFile(store, name).stat.size
    rows = table.beside(index_rows(entries, [key_of(first + row) for row in range(len(entries))])).filter(kept)
    return WrittenShard(Shard(path, size, store.sha256(name), len(rows)), table.fields, rows), damage
