"""The `shardfeed` command. Each subcommand imports what it needs itself, so that --help answers at once."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import Annotated, Literal

import typer

from .shards.errors import ShardfeedError
from .shards.sizes import format_size

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ReleaseArgument = Annotated[str, typer.Argument(metavar="RELEASE", help="A release's folder or URL.")]
StorageOption = Annotated[
    list[str] | None,
    typer.Option("--storage-option", metavar="NAME=VALUE", help="Such as endpoint=URL or anon=true. May be repeated."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shardfeed {version('shardfeed')}")
        raise typer.Exit


@app.callback()
def shardfeed(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert image data sets to plain WebDataset shards with an index, and look at the result."""


@app.command()
def convert(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="One source, or several as FIELD=SOURCE.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new or empty folder, or a URL in a bucket.")],
    on_error: Annotated[Literal["fail", "skip"], typer.Option(help="What bad records lead to.")] = "fail",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a release that is at OUT.")] = False,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes.  [default: one a core]")] = None,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="About how large a shard may be.")] = "100MB",
    block_size: Annotated[str, typer.Option(metavar="SIZE", help="The unit that is fetched from a bucket.")] = "2MB",
    run_length: Annotated[int, typer.Option(min=1, help="Most samples of one identity to store in a row.")] = 32,
    seed: Annotated[int, typer.Option(min=0, help="Decides the stored order.")] = 0,
    swap_rb: Annotated[bool, typer.Option("--swap-rb", help="Exchange red and blue, which re-encodes.")] = False,
    encode: Annotated[Literal["jpg", "png", "webp"] | None, typer.Option(help="Re-encode every image.")] = None,
    quality: Annotated[int, typer.Option(min=1, max=100, help="Of re-encoded JPEG and WebP.")] = 95,
    max_pixels: Annotated[int, typer.Option(min=1, help="A larger image is a bad record.")] = 250_000_000,
    attempts: Annotated[int, typer.Option(min=1, help="For each read and write that meets a fault.")] = 8,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert a data set into a release, or finish a conversion that was begun.

    \b
    Examples:
      shardfeed convert faces_emore/ s3://bucket/faces
      shardfeed convert lr=low/train.rec hr=high/train.rec pairs/
      shardfeed convert damaged/train.rec faces/ --on-error skip
    """
    from .converters.convert import convert

    made = convert(
        _named_sources(sources),
        out,
        on_error=on_error,
        overwrite=overwrite,
        workers=workers,
        shard_size=shard_size,
        block_size=block_size,
        run_length=run_length,
        seed=seed,
        swap_rb=swap_rb,
        encode=encode,
        quality=quality,
        max_pixels=max_pixels,
        storage_options=_storage_options(storage),
        attempts=attempts,
        progress=True,
    )
    lines = [
        f"The release has {made.samples:,} samples of {made.identities:,} identities "
        f"in {made.shards:,} shard(s), {format_size(made.size)}.",
        *([f"{made.skipped:,} bad record(s) were left out; skipped.jsonl lists them."] if made.skipped else []),
        f"Its id is {made.release_id}.",
    ]
    _show(vars(made) if as_json else None, lines)


@app.command()
def info(release: ReleaseArgument, storage: StorageOption = None, as_json: JsonOption = False) -> None:
    """Show a release's counts, identity sizes and resolutions.

    \b
    Example:
      shardfeed info faces/
    """
    from .shards.release import Release
    from .shards.storage.locations import open_store
    from .summary import as_lines, summarise

    summary = summarise(Release(open_store(release, _storage_options(storage))))
    _show(summary if as_json else None, as_lines(summary))


@app.command()
def bench(
    release: ReleaseArgument,
    seconds: Annotated[float, typer.Option(min=0.1, help="How long to measure.")] = 10,
    batch_size: Annotated[int, typer.Option(min=1, help="Samples a step.")] = 128,
    k: Annotated[
        int | None, typer.Option("--k", min=1, help="Make PK batches, with so many samples an identity.")
    ] = None,
    field: Annotated[list[str] | None, typer.Option(help="Read only this field. May be repeated.")] = None,
    size: Annotated[int | None, typer.Option(min=1, help="Resize to a square.  [default: 224 if sizes differ]")] = None,
    augment: Annotated[bool, typer.Option("--augment", help="Add the face recipe's augmentation.")] = False,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes.  [default: one a core]")] = None,
    device: Annotated[str, typer.Option(help="Where the batches go.")] = "cpu",
    cache: Annotated[str | None, typer.Option(metavar="FOLDER", help="Keep blocks here.")] = None,
    cache_size: Annotated[str | None, typer.Option(metavar="SIZE", help="The cache's bound.")] = None,
    window: Annotated[str | None, typer.Option(metavar="SIZE", help="Draw from a sliding set of blocks.")] = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stream batches as fast as they come, and say where the bottleneck is.

    \b
    Examples:
      shardfeed bench faces/ --k 4 --augment
      shardfeed bench s3://bucket/faces --k 4 --window 2GB
    """
    from . import Dataset, Loader, PKSampler, ShuffleSampler
    from .bench import as_lines, measure, usual_stages

    data = Dataset(release, cache=cache, cache_size=cache_size, storage_options=_storage_options(storage))
    batch_size = min(batch_size, len(data))
    sampler = (
        PKSampler(max(batch_size // k, 1), k, "samples", window=window)
        if k
        else ShuffleSampler(batch_size, window=window)
    )
    loader = Loader(data, sampler, usual_stages(data, field or None, size, augment), workers=workers, device=device)
    figures = measure(loader, seconds)
    _show(figures if as_json else None, as_lines(figures))


def main() -> None:
    logging.basicConfig(format="warning: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="shardfeed")
    except ShardfeedError as error:
        print("error:", "\n".join(map(_printable, str(error).splitlines())), file=sys.stderr)
        sys.exit(1)


def _named_sources(arguments: list[str]) -> str | dict[str, str]:
    # A path may hold "=" too, as in data/split=train.
    matches = [None if os.path.exists(text) else re.fullmatch(r"(\w+)=(.+)", text, re.DOTALL) for text in arguments]
    if matches == [None]:
        return arguments[0]
    named = {match[1]: match[2] for match in matches if match}
    if len(named) < len(arguments):
        raise typer.BadParameter("several sources need a different field name each, as in lr=low.rec hr=high.rec")
    return named


def _storage_options(given: list[str] | None) -> dict[str, str | bool]:
    pairs = [text.partition("=") for text in given or []]
    if not all(name and equals for name, equals, _ in pairs):
        raise typer.BadParameter("--storage-option takes NAME=VALUE")
    return {name: {"true": True, "false": False}.get(value.lower(), value) for name, _, value in pairs}


def _show(figures: object | None, lines: Iterable[str]) -> None:
    print("\n".join(map(_printable, lines)) if figures is None else json.dumps(figures, indent=2))


def _printable(line: str) -> str:
    """Names come from the data, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
