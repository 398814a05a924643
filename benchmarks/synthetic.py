"""A release of any size, with a real index. Its shards are sparse files of zeros, which take no room."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from shardfeed.shards.format import index
from shardfeed.shards.format.fields import Field
from shardfeed.shards.format.manifest import IDENTITIES, INDEX, MANIFEST, Manifest, Shard, StoredFile, shard_path

from . import corpus

MEMBER, _STRIDE, _IN_A_SHARD, _BLOCK_SIZE = 6200, 8192, 12_000, 2_000_000  # as in `faces`


def release(samples: int, identities: int) -> Path:
    """It is written on first use."""
    folder = corpus.DATA / f"synthetic-{samples}"
    if (folder / MANIFEST).exists():
        return folder
    (folder / "shards").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    shares = np.cumsum(rng.lognormal(0, 1, identities))
    sizes = 1 + np.diff(np.rint(shares / shares[-1] * (samples - identities)).astype(np.int64), prepend=0)
    labels = np.repeat(np.arange(identities, dtype=np.int32), sizes)
    firsts = np.flatnonzero(index.run_starts(np.diff(labels, prepend=-1) != 0, 32))
    order = rng.permutation(len(firsts))
    lengths = np.diff(firsts, append=samples)[order]
    labels, runs = np.repeat(labels[firsts[order]], lengths), np.repeat(np.arange(len(order)), lengths)
    run_starts = np.cumsum(lengths) - lengths
    bounds = np.append(
        np.unique(run_starts[np.searchsorted(run_starts, np.arange(0, run_starts[-1], _IN_A_SHARD))]), samples
    )

    shards, blocks = [], 0
    schema = pa.schema(index.SAMPLE_COLUMNS | index.member_columns(["image", "json"]))
    with pq.ParquetWriter(folder / INDEX, schema, compression="zstd", use_dictionary=False) as parquet:
        for number, (start, end) in enumerate(zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True)):
            rows = _rows(schema, number, start, labels[start:end], runs[start:end], blocks)
            parquet.write_table(rows)
            blocks = rows["block"][-1].as_py() + 1
            shards.append(Shard(shard_path(number), len(rows) * _STRIDE, f"{number:064x}", len(rows)))
            (folder / shards[-1].path).touch()
            os.truncate(folder / shards[-1].path, shards[-1].size)
    numbers = np.arange(identities)
    pq.write_table(
        pa.table([numbers, numbers, pa.nulls(identities), sizes], index.IDENTITY_SCHEMA), folder / IDENTITIES
    )

    files = [StoredFile.of(name, (folder / name).read_bytes()) for name in (INDEX, IDENTITIES)]
    counts = {"samples": samples, "identities": identities, "classes": identities, "groups": 0, "skipped": 0}
    fields = {name: Field("bytes", None, ("bin",)) for name in ("image", "json")}
    layout, name = {"run_length": 32, "block_size": _BLOCK_SIZE}, hashlib.sha256(files[0].sha256.encode()).hexdigest()
    (folder / MANIFEST).write_bytes(Manifest(name, counts, fields, {}, layout, {}, [], files, shards).to_bytes())
    return folder


def _rows(schema: pa.Schema, shard: int, first: int, labels: Any, runs: Any, blocks: int) -> pa.Table:
    places = np.arange(len(labels))
    keys, offsets = pc.utf8_lpad(pa.array(first + places).cast(pa.string()), 9, "0"), places * _STRIDE + 512
    columns = {
        "key": keys,
        "source_key": keys,
        "identity": labels,
        "label": labels,
        "shard": np.full(len(places), shard),
    }
    columns |= {
        "run": runs,
        "block": blocks - 1 + np.cumsum(index.block_starts(np.diff(runs, prepend=-1) != 0, offsets, _BLOCK_SIZE)),
    }
    for field, offset, size in (("image", 0, MEMBER), ("json", 7168, 80)):
        checksums = np.full(len(places), xxh3_64_intdigest(bytes(size)), np.uint64)
        columns |= {
            f"{field}_offset": offsets + offset,
            f"{field}_size": np.full(len(places), size),
            f"{field}_xxh3": checksums,
        }
    return pa.table([pa.array(columns.get(c.name, pa.nulls(len(places)))).cast(c.type) for c in schema], schema)
