"""Taking over a parent's shards as they are, for a release that only adds to them."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa

from shardfeed.converters.destination.claim import Destination
from shardfeed.converters.progress import phase
from shardfeed.shards.errors import DataError
from shardfeed.shards.format import index
from shardfeed.shards.format.manifest import Shard, shard_path
from shardfeed.shards.format.writer import WrittenShard
from shardfeed.shards.release import Release
from shardfeed.shards.storage.locations import is_url
from shardfeed.shards.tools.verify import fault_of

from .copy import copy_file

_AT_ONCE = 8


def inherited_shards(parent: Release) -> list[Shard]:
    """Under their names in the new release. Those that were adopted from a URL stay there."""
    shards = enumerate(parent.manifest.shards)
    return [shard if is_url(shard.path) else replace(shard, path=shard_path(number)) for number, shard in shards]


def link_shards(parent: Release, destination: Destination, progress: bool | None) -> None:
    """Hard links on one disk, copies by the server in one bucket, and else checked copies."""

    def link(old: Shard, new: Shard) -> int:
        own = replace(destination, store=copy.copy(destination.store))  # stores are not shared between threads
        store, name = copy.copy(parent.store).locate(old.path)
        if fault := fault_of(store, replace(old, path=name), every_byte=False):
            raise DataError(f"{store.where(name)} {fault}. Restore it, and run this again.")
        # Under our claim, a file of this name and size can only be what an earlier run has put there.
        if not is_url(new.path) and fault_of(own.store, replace(new, path=own.prefix + new.path), every_byte=False):
            own.check_claim()
            if not own.store.link(own.prefix + new.path, store, name):
                copy_file(store, name, own, new)
        return new.samples

    threads = ThreadPoolExecutor(_AT_ONCE)
    try:
        with phase("Linking", parent.manifest.counts["samples"], progress) as advance:
            for samples in threads.map(link, parent.manifest.shards, inherited_shards(parent)):
                advance(samples)
    finally:
        threads.shutdown(cancel_futures=True)


def inherited_parts(parent: Release, changes: dict[str, pa.Array] | None = None) -> Iterator[WrittenShard]:
    """As if the shards had just been written. `changes` are columns of the whole index, new or in place of others."""
    manifest, table, start = parent.manifest, parent.index.table, 0
    numbered = ("label", "shard", "block", "run")  # sealing makes these anew
    members = index.member_columns(manifest.fields)
    columns = {name: table[name] for name in table.column_names if name not in (*numbered, *members)} | (changes or {})
    whole = pa.table(columns | {name: table[name] for name in members})
    schema = pa.schema((c.name, pa.string() if pa.types.is_large_string(c.type) else c.type) for c in whole.schema)
    for shard in inherited_shards(parent):
        rows = whole[start : (start := start + shard.samples)]
        yield WrittenShard(
            shard,
            manifest.fields,
            pa.table([pa.concat_arrays(c.chunks) for c in rows.columns], whole.schema).cast(schema),
        )
