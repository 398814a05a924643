"""Several releases opened as one, where they are."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardfeed.shards.format import index
from shardfeed.shards.format.fields import METADATA, Field
from shardfeed.shards.format.manifest import IDENTITIES, INDEX, MANIFEST, Manifest, StoredFile
from shardfeed.shards.format.writer import merge_field
from shardfeed.shards.storage.joined import JoinedStore

from .errors import ShardfeedError, listed
from .release import Release

ORIGIN = "mixed_from"


class MixedRelease(Release):
    """It has the fields and columns that all parts have. Keys start with a part's name; an identity is its label."""

    def __init__(self, parts: Mapping[str, Release]) -> None:
        self.parts = dict(parts)
        super().__init__(JoinedStore([part.store for part in parts.values()]), _manifest(parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return MixedRelease, (self.parts,)

    @cached_property
    def firsts(self) -> NDArray[np.int64]:
        """Each part's first row."""
        return np.cumsum([0, *(part.manifest.counts["samples"] for part in self.parts.values())])[:-1]

    @cached_property
    def identities(self) -> pa.Table:
        return joined_identities(self.parts)

    def _ids(self) -> dict[str, str]:
        return {f"{number}/{MANIFEST}": part.manifest.release_id for number, part in enumerate(self.parts.values())}

    def _fetch(self, path: str, file: IO[bytes]) -> None:
        """The index, which is the only file that is asked for."""
        tables = [part.index.table for part in self.parts.values()]
        others = index.member_columns({name for part in self.parts.values() for name in part.manifest.fields})
        unwanted = {*others, ORIGIN} - set(index.member_columns(self.manifest.fields))
        shared = [c for c in tables[0].schema if c.name not in unwanted and all(c in [*t.schema] for t in tables)]
        schema = pa.schema([*shared, (ORIGIN, pa.string())])
        used = dict.fromkeys(["label", "group", "shard", "block", "run"], 0)  # by the parts before
        with pq.ParquetWriter(file, schema, compression="none", use_dictionary=[ORIGIN]) as parquet:
            for (name, part), table in zip(self.parts.items(), tables, strict=True):
                columns = {column: pc.add(table[column], before) for column, before in used.items()}
                columns |= {"key": _prefixed(name, table["key"]), "identity": columns["label"]}
                columns[ORIGIN] = pa.repeat(name, len(table))
                values = [(columns[c.name] if c.name in columns else table[c.name]).cast(c.type) for c in schema]
                parquet.write_table(pa.table(values, schema))
                counts = {"label": part.manifest.counts["classes"], "shard": len(part.manifest.shards)}
                for column in used:
                    used[column] += counts.get(column, int(part.index.array(column).max()) + 1)


def joined_identities(parts: Mapping[str, Release]) -> pa.Table:
    """Labels go on from part to part, and are the identities too. Names begin with their part's."""
    tables, classes = [], 0
    for name, part in parts.items():
        own = part.identities
        labels = pc.add(own["label"], pa.scalar(classes, pa.int32()))
        names = _prefixed(name, index.identity_texts(own))
        tables.append(pa.table([labels.cast(pa.int64()), labels, names, own["count"]], index.IDENTITY_SCHEMA))
        classes += part.manifest.counts["classes"]
    return pa.concat_tables(tables)


def _manifest(parts: Mapping[str, Release]) -> Manifest:
    manifests = [part.manifest for part in parts.values()]
    fields: dict[str, Field] = {}
    for name in manifests[0].fields:
        for manifest in manifests if all(name in each.fields for each in manifests) else ():
            merge_field(fields, name, manifest.fields[name])
    if not fields.keys() - {METADATA}:
        have = "; ".join(f"{name} has {listed(part.manifest.fields)}" for name, part in parts.items())
        raise ShardfeedError(f"These releases have no field in common: {have}. Convert them with the same names.")
    digest = hashlib.sha256(ascii([*zip(parts, (m.release_id for m in manifests), strict=True)]).encode()).hexdigest()
    # This names the node's copy of the joined index, so it must follow from the parts' files, not their stated ids.
    tables = hashlib.sha256(b"".join([digest.encode(), *(each.to_bytes() for each in manifests)])).hexdigest()
    return Manifest(
        release_id=digest,
        counts={name: sum(each.counts[name] for each in manifests) for name in manifests[0].counts},
        fields=fields,
        columns={
            n: kind for n, kind in manifests[0].columns.items() if all(m.columns.get(n) == kind for m in manifests)
        },
        layout={name: min(each.layout[name] for each in manifests) for name in manifests[0].layout},
        made={},
        skipped=[],
        files=[StoredFile(path, 0, tables) for path in (INDEX, IDENTITIES)],
        shards=[replace(shard, path=f"{n}/{shard.path}") for n, each in enumerate(manifests) for shard in each.shards],
    )


def _prefixed(name: str, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_replace_slice(texts, 0, 0, f"{name}/")
