"""The functions that make a release of others. Each resumes if it is called again, and returns what it has made."""

import datetime
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shardfeed.converters.convert import convert
from shardfeed.converters.derived import operations
from shardfeed.converters.derived.annotate import Annotation
from shardfeed.converters.derived.append import Appending
from shardfeed.converters.derived.copy import Copy
from shardfeed.converters.derived.publish import publish as add_published_files
from shardfeed.converters.derived.select import Keys
from shardfeed.converters.derived.write import Deriving
from shardfeed.converters.executors.choice import ExecutorName, Workplace
from shardfeed.converters.options import Reading
from shardfeed.converters.results import Converted, Removed
from shardfeed.converters.source import Input, Source
from shardfeed.converters.text import read_list
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions, open_store

from . import DECIDED_BY_RELEASE

Several = str | int | Iterable[str | int] | None  # one entry, or a list of them

_INHERITED = ("resize", "square", "encode", "quality", "shard_size")


def subset(
    release: Location,
    out: Location,
    *,
    identity: Several = None,
    identities_from: Location | None = None,
    where: str | Iterable[str] | None = None,
    field: str | Iterable[str] | None = None,
    min_samples: int | None = None,
    max_samples: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Make a release of the samples that meet all conditions, such as `where="image_width>=112"`."""
    parent = open_release(release, storage_options)
    deriving = _deriving(
        out, storage_options, overwrite, Workplace(executor, ray_address, workers), progress, identities_from
    )
    identities = _entries(identity, identities_from)
    if identity is not None and not identities:
        raise ShardfeedError("identity names nobody, so no sample would be left. Name some, or leave it out.")
    conditions, fields = _entries(where), _entries(field)
    return Converted.of(operations.subset(parent, deriving, identities, conditions, fields, min_samples, max_samples))


def split(
    release: Location,
    outs: Sequence[Location],
    *,
    fractions: Sequence[float] = (0.9, 0.1),
    within_identities: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> list[Converted]:
    """Split a release into parts that share no identity, or with `within_identities`, share out each one's samples."""
    if isinstance(outs, str | os.PathLike):
        raise ShardfeedError('split takes a place for each part, as in sf.split("faces", ["train", "val"]).')
    places = [
        _deriving(out, storage_options, overwrite, Workplace(executor, ray_address, workers), progress) for out in outs
    ]
    made = operations.split(open_release(release, storage_options), places, list(fractions), within_identities, seed)
    return list(map(Converted.of, made))


def merge(
    releases: Mapping[str, Location],
    out: Location,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Make one release of several, each under a short name, with their keys and identities kept apart."""
    if not isinstance(releases, Mapping):
        raise ShardfeedError('merge takes releases under names, as in sf.merge({"web": "faces", "lab": "lab"}, "all").')
    parents = {name: open_release(place, storage_options) for name, place in releases.items()}
    return Converted.of(
        operations.merge(
            parents, _deriving(out, storage_options, overwrite, Workplace(executor, ray_address, workers), progress)
        )
    )


def remove(
    release: Location,
    out: Location,
    *,
    identity: Several = None,
    identities_from: Location | None = None,
    key: Several = None,
    keys_from: Location | None = None,
    source_key: Several = None,
    source_keys_from: Location | None = None,
    release_key: Several = None,
    release_keys_from: Location | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Removed:
    """Make a release without some identities or samples. The result's `removed` lists those samples."""
    lists = identities_from, keys_from, release_keys_from, source_keys_from
    parent = open_release(release, storage_options)
    deriving = _deriving(out, storage_options, overwrite, Workplace(executor, ray_address, workers), progress, *lists)
    identities, *keys = map(_entries, (identity, key, release_key, source_key), lists)
    manifest, removed = operations.remove(parent, deriving, identities, Keys(*keys))
    return Removed(**vars(Converted.of(manifest)), removed=removed)


def annotate(
    release: Location,
    out: Location,
    *,
    table: Location,
    on: str = "source_key",
    identity_from: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    overwrite: bool = False,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Make a release with the columns of a table's file, and with `identity_from`, its labels. No shard is rewritten.

    The table's column `on` is matched with the index's column of that name.
    """
    parent = open_release(release, storage_options)
    reading = Reading(identity_from=identity_from, encoding=encoding, delimiter=delimiter)
    deriving = _deriving(out, storage_options, overwrite, Workplace(executor, ray_address), progress, table)
    return Converted.of(Annotation(parent, deriving, Path(table).expanduser(), on, reading).run())


def append(
    release: Location, source: Location | Source | Mapping[str, Location | Source], out: Location, **options: Any
) -> Converted:
    """Make a release with the samples of `source` after its own. The same name is the same identity.

    No shard is rewritten, and old keys and labels stay. The options are those of `convert`. Images are resized and
    encoded as the release's were, if it was converted or appended to.
    """
    if given := [name for name in DECIDED_BY_RELEASE if name in options]:
        raise ShardfeedError(f"The release decides {given[0]}. Leave it out.")
    parent = open_release(release, options.get("storage_options"))
    recipe = parent.manifest.made.get("recipe", {})
    inherited: dict[str, Any] = {name: recipe[name] for name in _INHERITED if name in recipe} | parent.manifest.layout
    return convert(source, out, **inherited | options, _job=partial(Appending, parent))


def copy(
    release: Location,
    out: Location,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    shards: Location | None = None,
    storage_options: StorageOptions = None,
    out_storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Copy a release, checking every byte. Called again, it goes on, or mends a damaged copy."""
    deriving = _deriving(
        out, out_storage_options or storage_options, overwrite, Workplace(executor, ray_address, workers), progress
    )
    return Converted.of(Copy(open_release(release, storage_options, shards=shards), deriving).run())


def publish(
    release: Location,
    *,
    name: str,
    version: str,
    license: str,
    citation: str | None = None,
    description: str | None = None,
    url: str | None = None,
    date: object = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> Converted:
    """Add SHA256SUMS, a wids index, Croissant metadata and a dataset card. `date` is a date, or one as 2026-01-31."""
    if not all(isinstance(text, str) and text.strip() for text in (name, version, license)):
        raise ShardfeedError("The name, the version and the license must be text, and not empty.")
    try:
        day = date and datetime.date.fromisoformat(str(date)[:10]).isoformat()
    except ValueError:
        raise ShardfeedError(f"date must be one such as 2026-01-31, not {date!r}.") from None
    facts = {"name": name, "version": version, "license": license, "citation": citation, "description": description}
    given = {key: str(text) for key, text in (facts | {"url": url, "date": day}).items() if text}
    return Converted.of(add_published_files(open_release(release, storage_options), given, overwrite))


def _deriving(
    out: Location,
    options: StorageOptions,
    overwrite: bool,
    workplace: Workplace,
    progress: bool | None,
    *lists: Location | None,
) -> Deriving:
    inputs = [Input(open_store(path)) for path in lists if path]
    return Deriving(open_store(out, options), overwrite, workplace, progress, inputs)


def _entries(given: Several, file: Location | None = None) -> list[str]:
    several = [] if given is None else [given] if isinstance(given, str | numbers.Integral | int) else given
    return [*map(str, several), *(read_list(Path(file).expanduser()) if file else [])]
