"""`convert`: the command as a function."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from shardfeed.converters.conversion.job import Conversion
from shardfeed.converters.destination.claim import Destination
from shardfeed.converters.destination.overlap import check_apart
from shardfeed.converters.executors.choice import ExecutorName, Workplace
from shardfeed.converters.executors.local import early_executor
from shardfeed.converters.labels.classes import Classes
from shardfeed.converters.labels.pattern import compiled
from shardfeed.converters.options import RULES
from shardfeed.converters.sources.aligned import AlignedSource
from shardfeed.converters.sources.detect import open_source
from shardfeed.converters.sources.patterns import OpenStore
from shardfeed.converters.sources.table.parquet import ParquetSource
from shardfeed.converters.sources.webdataset.source import WebDatasetSource
from shardfeed.shards.errors import check_choice, check_integer
from shardfeed.shards.storage.locations import Location, StorageOptions, open_store
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.storage.store import Store
from shardfeed.shards.system.sizes import parse_size

from .options import Limits, Options, Reading, sides
from .results import Converted
from .source import Input, Source


def convert(
    source: Location | Source | Mapping[str, Location | Source],
    out: Location,
    *,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    format: str | None = None,
    resolutions: int | Iterable[int] | None = None,
    identity_from: str | None = None,
    columns: str | Collection[str] | None = None,
    pattern: str | None = None,
    labels: Literal["rank", "identity"] | None = None,
    classes_from: Location | None = None,
    kind: Mapping[str, str] | None = None,
    dotted_names: Literal["keys", "fields"] | None = None,
    path_column: str | None = None,
    image_root: Location | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    representation: str | None = None,
    half_resolution: bool = False,
    min_samples: int = 1,
    limit: int | None = None,
    resize: int | Iterable[int] | None = None,
    square: bool = False,
    swap_rb: bool = False,
    exif_transpose: bool = False,
    encode: Literal["jpg", "png", "webp"] | None = None,
    quality: int = 95,
    shard_size: int | str = "100MB",
    block_size: int | str = "2MB",
    run_length: int = 32,
    seed: int = 0,
    max_pixels: int = 250_000_000,
    max_record_size: int | str = "256MB",
    max_nesting: int = 64,
    rules: int | None = None,
    workers: int | None = None,
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    attempts: int | None = None,
    progress: bool | None = None,
    _job: Callable[..., Conversion] = Conversion,
) -> Converted:
    """Convert `source` into a release at `out`, or finish a conversion that was begun there.

    `source` is a path, URL or brace pattern, a `Source` of your own, or a mapping from field names to aligned sources.
    The options are those of `shardfeed convert`, described in docs/converting.md. Progress is shown on a terminal,
    or as `progress` says.
    """
    check_choice("on_error", on_error, ("fail", "skip"))
    workplace = Workplace(executor, ray_address, workers)
    reading = Reading(
        format=format,
        resolutions=sides("resolutions", resolutions),
        identity_from=identity_from,
        path_column=path_column,
        image_root=os.path.abspath(os.path.expanduser(image_root)) if image_root else None,
        representation=representation,
        half_resolution=half_resolution,
        columns=columns or (),
        pattern=pattern,
        labels=labels,
        kind=kind or {},
        dotted_names=dotted_names,
        encoding=encoding,
        delimiter=delimiter,
        rules=rules or RULES,
        limits=Limits(max_pixels, parse_size("max_record_size", max_record_size), max_nesting),
        enough=None if limit is None or isinstance(source, Mapping) else check_integer("limit", limit),
    )
    options = Options(
        shard_size=parse_size("shard_size", shard_size),
        block_size=parse_size("block_size", block_size),
        run_length=run_length,
        seed=seed,
        swap_rb=swap_rb,
        encode=encode,
        quality=quality,
        resize=sides("resize", resize),
        square=square,
        min_samples=min_samples,
        limit=limit,
        exif_transpose=exif_transpose,
    )
    store_at = partial(open_store, options=storage_options, retry=Retry(attempts))
    store = store_at(out)

    if pattern:
        compiled(pattern)
    if rules is None and not overwrite:
        reading = _under_earlier_rules(reading, store)
    classes = Classes.at(classes_from, store_at, encoding) if classes_from else None
    source, inputs = opened_source(source, reading, store_at)
    inputs += [Input(store_at(classes_from))] if classes_from else []
    check_apart(store, inputs)  # before the source is listed, which can take long
    with workplace.ray_or(early_executor(workers)) as run:
        skip = on_error == "skip"
        conversion = _job(source, store, reading, options, run, progress, inputs, skip, overwrite, classes)
        return Converted.of(conversion.run())


def _under_earlier_rules(reading: Reading, out: Store) -> Reading:
    """The command that began a release under the first rules still finishes it, or finds it finished."""
    recipe = None if out.web else Destination(out, {}).earlier_recipe()
    if recipe is None or "rules" in recipe:
        return reading
    logging.getLogger("shardfeed").warning(
        f"{out.where()} was begun under the first conversion rules, so this run keeps them. "
        "--overwrite converts the source under the present ones."
    )
    return replace(reading, rules=1)


def opened_source(
    given: Location | Source | Mapping[str, Location | Source], reading: Reading, store_at: OpenStore
) -> tuple[Source, list[Input]]:
    """The source, and the files and folders that it is known to read."""
    if isinstance(given, Source):
        return given, []
    if isinstance(given, Mapping):
        parts = {field: opened_source(each, reading, store_at) for field, each in given.items()}
        source = AlignedSource({field: part for field, (part, _) in parts.items()}, reading.first_rules)
        return source, [each for _, inputs in parts.values() for each in inputs]
    found = open_source(given, reading, store_at)
    inputs = [] if os.fspath(given).startswith("pipe:") else [Input(store_at(os.fspath(given)))]
    if isinstance(found, WebDatasetSource | ParquetSource):  # braces can hide a folder's name, and files can be links
        inputs += found.inputs()
    return found, inputs
