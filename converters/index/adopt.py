"""`index`: making a release of plain tar shards where they are, without rewriting them."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from typing import Any

from shardfeed.converters.conversion.finish import FieldCounts, labels_for_seal
from shardfeed.converters.destination.claim import OccupiedError
from shardfeed.converters.destination.contents import tables_of
from shardfeed.converters.destination.overlap import check_harmless
from shardfeed.converters.destination.swap import STAGED, swap
from shardfeed.converters.executors.choice import Workplace
from shardfeed.converters.index.assemble import Assembly, scan_all
from shardfeed.converters.index.scan import Scan
from shardfeed.converters.index.spool import Spool
from shardfeed.converters.labels.classes import Classes
from shardfeed.converters.labels.pattern import compiled
from shardfeed.converters.notes import warn_of
from shardfeed.converters.options import Reading, command_line
from shardfeed.converters.results import AllDamagedError, Converted, DamagedSourceError
from shardfeed.converters.source import Damage
from shardfeed.converters.sources.tree.source import TreeSource
from shardfeed.converters.summary import summary
from shardfeed.shards.errors import ShardfeedError, check_choice, check_integer, listed, log
from shardfeed.shards.format.manifest import INDEX_PATH, MANIFEST, SKIPPED
from shardfeed.shards.format.seal import seal
from shardfeed.shards.format.writer import WrittenShard
from shardfeed.shards.release import manifest_if_any, read_manifest
from shardfeed.shards.storage.locations import is_url, open_store
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.storage.store import CLAIM, UNFINISHED, Store
from shardfeed.shards.system.sizes import parse_size


def adopted(arguments: Mapping[str, Any]) -> Converted:
    """Index tars where they are, as `arguments` say, which are all of `sf.index`'s."""
    shards, out, classes_from = arguments["shards"], arguments["out"], arguments["classes_from"]
    on_error, overwrite, progress = arguments["on_error"], arguments["overwrite"], arguments["progress"]
    check_choice("on_error", on_error, ("fail", "skip"))
    workplace = Workplace.of(arguments)
    layout = {
        "run_length": check_integer("run_length", arguments["run_length"]),
        "block_size": parse_size("block_size", arguments["block_size"]),
    }
    reading = replace(Reading.of(arguments), location=os.fspath(shards), command=command_line("index", shards, out))
    if reading.pattern:
        compiled(reading.pattern)
    store_at = partial(open_store, options=arguments["storage_options"], retry=Retry(arguments["attempts"]))
    store, source = store_at(out), TreeSource.of_archives(shards, reading, store_at)
    if store.web:
        raise ShardfeedError(f"{store.where()} can only be read from. Put the index in a folder or a bucket.")
    paths = source.paths_from(store)
    _check_destination(store, source, overwrite)
    _warn_if_owned(source, store)
    if any(map(is_url, paths)) and re.match(r"(?i)https?://([^/]*@|.*\?)", os.fspath(shards)):
        log.warning(
            "The index stores no password or query of a URL. Give them again with sf.Dataset(index, shards=URL)."
        )
    given = Classes.at(classes_from, store_at, None) if classes_from else None

    made: dict[str, Any] = {
        "shardfeed": version("shardfeed"),
        "source": {"format": source.format},
        "adopted": reading.to_json() | ({"classes_from": given.digest()} if given else {}),
        "limits": asdict(reading.limits),
    }
    with Spool[WrittenShard]() as written:
        with Spool[Scan]() as scans:
            with workplace.processes() as run:
                assembly = Assembly(source, given, paths, scan_all(source, scans, run, progress))
            damage = _assemble(assembly, scans, written)
        if damage and on_error == "fail":
            raise DamagedSourceError(damage, "Nothing was written. Add --on-error skip to index the rest.")
        with store.writing():
            _check_destination(store, source, overwrite)  # again, since reading the shards may have taken hours
            prefix = STAGED if store.stat(MANIFEST) else ""
            if overwrite:
                store.delete(name for name, _ in store.list(UNFINISHED))
            manifest = seal(
                lambda name: store.creating(prefix + name),
                lambda: written,
                **labels_for_seal(assembly.catalog, None, assembly.classes),
                made=made,
                skipped=[{"key": item.key, "reason": item.reason} for item in damage],
                **layout,
            )
            if prefix:
                swap(store)
            elif not damage:
                store.delete([SKIPPED])
            store.tidy()
    reading_found = summary(assembly.catalog, None, assembly.classes, manifest.kinds)
    return replace(Converted.of(manifest), reading=reading_found | {"samples": manifest.counts["samples"]})


def _assemble(assembly: Assembly, scans: Spool[Scan], written: Spool[WrittenShard]) -> list[Damage]:
    """Fill `written` with each shard's rows of the index, and return the bad records."""
    fields = FieldCounts()
    for number, shard in enumerate(assembly.shards(scans)):
        written.add(number, shard)
        fields.add(shard)
    damage = sorted(assembly.damage, key=Damage.order)
    if not len(written):
        raise AllDamagedError(damage)
    fields.check(assembly.source.reading)
    warn_of(assembly.notes)
    return damage


def _check_destination(store: Store, source: TreeSource, overwrite: bool) -> None:
    """Raise unless the index may be written to this store.

    The index may lie beside the shards, so only the files that it replaces must be apart from them.
    """
    manifest = manifest_if_any(store)
    taken = [name for name in tables_of(manifest) if store.stat(name)]
    strangers = sorted({name for name, _ in store.list("index") if INDEX_PATH.fullmatch(name)} - {*taken})
    if strangers and (manifest or not overwrite):  # else an interrupted run has left them
        raise ShardfeedError(f"{store.where()} holds {listed(strangers, 3)}. Choose another place, or move that away.")
    check_harmless(store, taken, source.inputs())
    if store.stat(CLAIM) and not store.stat(MANIFEST):
        raise ShardfeedError(f"{store.where()} holds an unfinished conversion. Finish it, or choose another place.")
    if taken and not overwrite:
        remedy = "pass --overwrite" if manifest else "move that away"
        raise OccupiedError(f"{store.where()} holds {listed(taken)}. Choose another place, or {remedy}.")


def _warn_if_owned(source: TreeSource, out: Store) -> None:
    for store in {store for store, _ in source.inputs() if store.address().path.name == "shards"}:
        with suppress(ShardfeedError):
            if store.address("..") != out.address() and not read_manifest(store, f"../{MANIFEST}").adopted:
                log.warning(
                    f"The shards in {store.where()} belong to the release above, and go when that is overwritten. "
                    "`shardfeed convert` makes a release that stands alone."
                )
