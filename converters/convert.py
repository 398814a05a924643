"""From the arguments of `convert` to the source that they name, and the job that converts it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from shardfeed.converters.conversion.job import Conversion
from shardfeed.converters.derived.repack import ReleaseSource, Repacking
from shardfeed.converters.destination.overlap import check_apart
from shardfeed.converters.executors.choice import Workplace
from shardfeed.converters.executors.local import early_executor
from shardfeed.converters.labels.classes import Classes
from shardfeed.converters.labels.pattern import compiled
from shardfeed.converters.sources.aligned import AlignedSource
from shardfeed.converters.sources.detect import check_options_used, open_source
from shardfeed.converters.sources.patterns import OpenStore
from shardfeed.converters.sources.table.parquet import ParquetSource
from shardfeed.converters.sources.tree.source import TreeSource
from shardfeed.shards.errors import ShardfeedError, check_choice
from shardfeed.shards.storage.locations import Location, open_store
from shardfeed.shards.storage.retry import Retry

from .options import Options, Reading, command_line
from .results import Converted
from .source import Input, Source

Sources = Location | Source | Mapping[str, Location | Source]


def converted(arguments: Mapping[str, Any], job: Callable[..., Conversion] | None = None) -> Converted:
    """Convert as `arguments` say, which are all of `sf.convert`'s. `job` replaces `Conversion`, as for `append`."""
    given, out, classes_from = arguments["source"], arguments["out"], arguments["classes_from"]
    check_choice("on_error", arguments["on_error"], ("fail", "skip"))
    workplace, reading, options = Workplace.of(arguments), Reading.of(arguments), Options.of(arguments)
    if not reading.split and not isinstance(given, Mapping):
        reading = replace(reading, enough=options.limit)
    if not job:
        location = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        reading = replace(reading, location=location, command=command_line("convert", given, out))
    store_at = partial(open_store, options=arguments["storage_options"], retry=Retry(arguments["attempts"]))
    store = store_at(out)

    if reading.pattern:
        compiled(reading.pattern)
    classes = Classes.at(classes_from, store_at, reading.encoding) if classes_from else None
    source, inputs = opened_source(given, reading, store_at)
    inputs += [Input(store_at(classes_from))] if classes_from else []
    check_apart(store, inputs)  # before the source is listed, which can take long
    job = job or (Repacking if isinstance(source, ReleaseSource) else Conversion)
    with workplace.ray_or(early_executor(workplace.workers)) as run:
        skip, overwrite = arguments["on_error"] == "skip", arguments["overwrite"]
        conversion = job(source, store, reading, options, run, arguments["progress"], inputs, skip, overwrite, classes)
        if arguments["dry_run"]:
            return conversion.dry_run()
        manifest = conversion.run()
        return replace(Converted.of(manifest), reading=conversion.summary(manifest.kinds))


def opened_source(given: Sources, reading: Reading, store_at: OpenStore) -> tuple[Source, list[Input]]:
    """Return the source, and the files and folders that it is known to read."""
    source: Source
    if isinstance(given, str | os.PathLike) and (release := ReleaseSource.at(os.fspath(given), reading, store_at)):
        source, inputs = release, release.inputs()
    else:
        source, inputs = _opened(given, reading, store_at)
    if reading.match and not isinstance(given, Mapping):
        raise ShardfeedError("--match pairs the files of several sources, as in lr=low/ hr=high/. Leave it out.")
    if not isinstance(given, Source):
        format = getattr(source, "format", "custom")
        check_options_used(list(format.values()) if isinstance(format, dict) else [format], reading)
    return source, inputs


def _opened(given: Sources, reading: Reading, store_at: OpenStore) -> tuple[Source, list[Input]]:
    if isinstance(given, Source):
        return given, []
    if isinstance(given, Mapping):
        parts = {field: _opened(each, reading, store_at) for field, each in given.items()}
        source = AlignedSource({field: part for field, (part, _) in parts.items()}, reading)
        return source, [each for _, inputs in parts.values() for each in inputs]
    found = open_source(given, reading, store_at)
    inputs = [] if os.fspath(given).startswith("pipe:") else [Input(store_at(os.fspath(given)))]
    if isinstance(found, TreeSource | ParquetSource):  # braces can hide a folder's name, and files can be links
        inputs += found.inputs()
    return found, inputs
