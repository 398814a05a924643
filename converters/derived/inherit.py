"""Taking over a parent's shards as they are, for a release that only adds to them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardfeed.converters.destination.claim import Destination
from shardfeed.converters.executors.local import Executor
from shardfeed.converters.progress import run_jobs
from shardfeed.shards.errors import DataError
from shardfeed.shards.format import index
from shardfeed.shards.format.manifest import Shard, shard_path
from shardfeed.shards.format.writer import WrittenShard
from shardfeed.shards.release import Release
from shardfeed.shards.storage.locations import is_url
from shardfeed.shards.storage.store import Store
from shardfeed.shards.tools.verify import fault_of

from .copy import copy_file, with_own_store

LINKS_AT_ONCE = 8


def inherited_shards(parent: Release) -> list[Shard]:
    """Under their names in the new release. Those that were adopted from a URL stay there."""
    shards = enumerate(parent.manifest.shards)
    return [shard if is_url(shard.path) else replace(shard, path=shard_path(number)) for number, shard in shards]


def link_shards(parent: Release, destination: Destination, executor: Executor, progress: bool | None) -> None:
    """Hard links on one disk, copies by the server in one bucket, and else checked copies."""
    olds, news = parent.manifest.shards, inherited_shards(parent)

    def job(number: int) -> Callable[[], None]:
        store, name = parent.store.locate(olds[number].path)
        return partial(_link, copy.copy(store), name, with_own_store(destination), news[number])

    list(run_jobs("Linking", {number: shard.samples for number, shard in enumerate(news)}, job, executor, progress))


def _link(store: Store, name: str, destination: Destination, new: Shard) -> None:
    if fault := fault_of(store, replace(new, path=name), every_byte=False):
        raise DataError(f"{store.where(name)} {fault}. Restore it, and run this again.")
    # Under our claim, a file of this name and size can only be what an earlier run has put there.
    path = destination.prefix + new.path
    if not is_url(new.path) and fault_of(destination.store, replace(new, path=path), every_byte=False):
        destination.check_claim()
        if not destination.store.link(path, store, name):
            copy_file(store, name, destination, new)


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
