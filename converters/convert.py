"""`convert`: the command as a function."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..shards.cores import usable_cores
from ..shards.errors import ShardfeedError, check_choice, check_integer
from ..shards.sizes import parse_size
from ..shards.storage.locations import Location, StorageOptions, open_store
from ..shards.storage.retry import Retry
from ..shards.storage.store import Store
from .conversion import Conversion
from .executors import run_locally
from .options import Options
from .source import Source
from .sources.aligned import AlignedSource
from .sources.detect import open_source


@dataclass(frozen=True)
class Converted:
    """What `convert` made."""

    release_id: str
    samples: int
    identities: int
    shards: int
    size: int
    skipped: int


def convert(
    source: Location | Source | Mapping[str, Location | Source],
    out: Location,
    *,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: int | None = None,
    shard_size: int | str = "100MB",
    block_size: int | str = "2MB",
    run_length: int = 32,
    seed: int = 0,
    swap_rb: bool = False,
    encode: Literal["jpg", "png", "webp"] | None = None,
    quality: int = 95,
    max_pixels: int = 250_000_000,
    storage_options: StorageOptions = None,
    attempts: int = 8,
    progress: bool | None = None,
) -> Converted:
    """Convert `source` into a release at `out`, or finish a conversion that was begun there.

    `source` is a path, or a mapping from field names to the paths of aligned sources. The options are those of
    `shardfeed convert`, described in docs/converting.md. Progress is shown on a terminal, or as `progress` says.
    """
    check_choice("on_error", on_error, ("fail", "skip"))
    processes = usable_cores() if workers is None else check_integer("workers", workers, minimum=0)
    options = Options(
        shard_size=parse_size("shard_size", shard_size),
        block_size=parse_size("block_size", block_size),
        run_length=run_length,
        seed=seed,
        swap_rb=swap_rb,
        encode=encode,
        quality=quality,
        max_pixels=max_pixels,
    )
    store = open_store(out, storage_options, Retry(attempts))

    def opened(given: Location | Source) -> Source:
        if isinstance(given, Source):
            return given
        _check_apart(given, store)
        return open_source(given)

    if isinstance(source, Mapping):
        source = AlignedSource({field: opened(given) for field, given in source.items()})
    conversion = Conversion(
        opened(source),
        store,
        options,
        lambda jobs, count: run_locally(jobs, min(processes, count)),
        sys.stderr.isatty() if progress is None else progress,
    )
    manifest = conversion.run(skip_damage=on_error == "skip", overwrite=overwrite)
    return Converted(
        release_id=manifest.release_id,
        samples=manifest.counts["samples"],
        identities=manifest.counts["identities"],
        shards=len(manifest.shards),
        size=sum(file.size for file in (*manifest.shards, *manifest.files)),
        skipped=manifest.counts["skipped"],
    )


def _check_apart(source: Location, store: Store) -> None:
    if store.remote or not isinstance(source, str | os.PathLike):
        return
    origin, out = Path(source).expanduser().resolve(), Path(store.where()).resolve()
    if out.is_relative_to(origin) or origin.is_relative_to(out):
        raise ShardfeedError(
            f"The release {out} and the source {origin} overlap, and a source is never written to. "
            "Put the release in a folder of its own, outside the source."
        )
