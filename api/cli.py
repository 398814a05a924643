"""The `shardfeed` command. Each subcommand imports what it needs itself, so that --help answers at once."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .shards.errors import ShardfeedError
from .shards.sizes import format_size

if TYPE_CHECKING:
    from .converters.conversion import Converted

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ReleaseArgument = Annotated[str, typer.Argument(metavar="RELEASE", help="A release's folder or URL.")]
StorageOption = Annotated[
    list[str] | None,
    typer.Option("--storage-option", metavar="NAME=VALUE", help="Such as endpoint=URL or anon=true. May be repeated."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
OnError = Annotated[Literal["fail", "skip"], typer.Option(help="What bad records lead to.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a release that is at OUT.")]
IdentityFrom = Annotated[
    str | None, typer.Option(metavar="NAME", help="A table's column, a shard's member or JSON field, or none.")
]
BlockSize = Annotated[str, typer.Option(metavar="SIZE", help="The unit that is fetched from a bucket.")]
RunLength = Annotated[int, typer.Option(min=1, help="Most samples of one identity that are stored as one run.")]
MaxPixels = Annotated[int, typer.Option(min=1, help="A larger image is a bad record.")]
MaxRecordSize = Annotated[str, typer.Option(metavar="SIZE", help="A larger sample is a bad record.")]
MaxNesting = Annotated[int, typer.Option(min=1, help="A deeper pickle or JSON value is a bad record.")]
Workers = Annotated[int | None, typer.Option(min=0, help="Processes.  [default: one a core]")]
Attempts = Annotated[int, typer.Option(min=1, help="For each read and write that meets a fault.")]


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
    on_error: OnError = "fail",
    overwrite: Overwrite = False,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="The source's format, if detection fails.")] = None,
    resolutions: Annotated[
        str | None, typer.Option(metavar="N,N", help="Of a multi-resolution LMDB, only these.")
    ] = None,
    identity_from: IdentityFrom = None,
    path_column: Annotated[str | None, typer.Option(metavar="NAME", help="A table's column of image paths.")] = None,
    image_root: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where listed paths start.")] = None,
    representation: Annotated[str | None, typer.Option(metavar="NAME", help="Of events, if there are several.")] = None,
    half_resolution: Annotated[bool, typer.Option("--half-resolution", help="Of events, the halved frames.")] = False,
    min_samples: Annotated[int, typer.Option(min=1, help="Leave out identities with fewer samples.")] = 1,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first samples, for a trial.")] = None,
    resize: Annotated[str | None, typer.Option(metavar="N,N", help="Store these short sides, as fields rN.")] = None,
    square: Annotated[bool, typer.Option("--square", help="With --resize, crop the centre square first.")] = False,
    swap_rb: Annotated[bool, typer.Option("--swap-rb", help="Exchange red and blue, which re-encodes.")] = False,
    encode: Annotated[Literal["jpg", "png", "webp"] | None, typer.Option(help="Re-encode every image.")] = None,
    quality: Annotated[int, typer.Option(min=1, max=100, help="Of re-encoded JPEG and WebP.")] = 95,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="About how large a shard may be.")] = "100MB",
    block_size: BlockSize = "2MB",
    run_length: RunLength = 32,
    seed: Annotated[int, typer.Option(min=0, help="Decides the stored order.")] = 0,
    max_pixels: MaxPixels = 250_000_000,
    max_record_size: MaxRecordSize = "256MB",
    max_nesting: MaxNesting = 64,
    workers: Workers = None,
    executor: Annotated[Literal["local", "ray"], typer.Option(help="Where the shards are written.")] = "local",
    ray_address: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Such as auto or HOST:6379.")] = None,
    attempts: Attempts = 8,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert a data set into a release, or finish a conversion that was begun.

    A source is RecordIO, LMDB, a folder of images, a table of paths, a verification .bin, WebDataset shards,
    CO3D scenes, batched .pth files, event recordings, or with --format frames, folders of video frames.

    \b
    Examples:
      shardfeed convert faces_emore/ s3://bucket/faces
      shardfeed convert lr=low/train.rec hr=high/train.rec pairs/
      shardfeed convert ffhq.lmdb ffhq/ --resolutions 256,1024
      shardfeed convert photos/ out/ --resize 64,128,256 --square --on-error skip
      shardfeed convert 'old/train-{0000..0127}.tar.gz' out/ --identity-from person
    """
    same = {name: value for name, value in locals().items() if name not in ("sources", "storage", "as_json")}
    from .converters.convert import convert

    same |= {"resolutions": _numbers("--resolutions", resolutions), "resize": _numbers("--resize", resize)}
    _show_made(
        convert(_named_sources(sources), **same, storage_options=_storage_options(storage), progress=True), as_json
    )


@app.command()
def index(
    shards: Annotated[str, typer.Argument(metavar="SHARDS", help="A brace pattern, in quotes, or a folder of tars.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="Where the index goes, on the same disk or bucket.")],
    identity_from: IdentityFrom = None,
    on_error: OnError = "fail",
    overwrite: Overwrite = False,
    block_size: BlockSize = "2MB",
    run_length: RunLength = 32,
    max_pixels: MaxPixels = 250_000_000,
    max_record_size: MaxRecordSize = "256MB",
    max_nesting: MaxNesting = 64,
    workers: Workers = None,
    attempts: Attempts = 8,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a release of plain WebDataset tars where they are, without rewriting them.

    \b
    Example:
      shardfeed index 'old/train-{0000..0127}.tar' old/
    """
    same = {name: value for name, value in locals().items() if name not in ("storage", "as_json")}
    from .converters.adopting import index

    _show_made(index(**same, storage_options=_storage_options(storage), progress=True), as_json)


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
    workers: Workers = None,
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


def _numbers(flag: str, text: str | None) -> list[int] | None:
    if text is not None and not re.fullmatch(r" *\d+( *, *\d+)* *", text):
        raise typer.BadParameter(f"{flag} takes numbers such as 64,128")
    return [int(number) for number in text.split(",")] if text else None


def _show_made(made: "Converted", as_json: bool) -> None:
    lines = [
        f"The release has {made.samples:,} samples of {made.identities:,} identities "
        f"in {made.shards:,} shard(s), {format_size(made.size)}.",
        *([f"{made.skipped:,} bad record(s) were left out; skipped.jsonl lists them."] if made.skipped else []),
        f"Its id is {made.release_id}.",
    ]
    _show(vars(made) if as_json else None, lines)


def _show(figures: object | None, lines: Iterable[str]) -> None:
    print("\n".join(map(_printable, lines)) if figures is None else json.dumps(figures, indent=2))


def _printable(line: str) -> str:
    """Names come from the data, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
