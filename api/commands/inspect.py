"""The commands that only read."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from shardfeed.shards.errors import ShardfeedError, counted

from .arguments import (
    Executor,
    JsonOption,
    MovedShards,
    RayAddress,
    ReleaseArgument,
    StorageOption,
    Workers,
    keywords,
    named_sources,
    opened,
    show,
    storage_options,
)


def info(release: ReleaseArgument, storage: StorageOption = None, as_json: JsonOption = False) -> None:
    """Show a release's counts, identity sizes and resolutions, and how it was made.

    \b
    Example:
      shardfeed info faces/
    """
    from shardfeed.functions.inspect import info
    from shardfeed.reports.summary import as_lines

    summary = info(release, storage_options=storage_options(storage))
    show(summary if as_json else None, as_lines(summary))


def verify(
    release: ReleaseArgument,
    sizes_only: Annotated[
        bool, typer.Option("--sizes-only", help="Check the id and the files' sizes, but read no shard.")
    ] = False,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Compare with its source. For several, FIELD=SOURCE each."),
    ] = None,
    release_id: Annotated[str | None, typer.Option(metavar="ID", help="The id that it must have.")] = None,
    image_root: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the source's paths start.")] = None,
    shards: MovedShards = None,
    workers: Workers = None,
    executor: Executor = "local",
    ray_address: RayAddress = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every byte of a release, and name each damaged shard and sample.

    \b
    Examples:
      shardfeed verify s3://bucket/faces
      shardfeed verify faces/ --against faces_emore/
    """
    same = keywords(locals(), but="against")
    from shardfeed.converters.verify import verify
    from shardfeed.shards.tools.verify import VerificationError

    source = named_sources(against) if against else None
    try:
        found = verify(**same, against=source, progress=True)
    except VerificationError as error:
        if as_json:
            show({"sound": False, "problems": error.problems, "keys": error.keys}, [])
        raise
    lines = [f"Release {found.release_id}", "All files have their sizes." if sizes_only else "Every byte is right."]
    if against:
        but = f", but for the {counted(found.skipped, 'bad record')} in skipped.jsonl" * bool(found.skipped)
        lines.append(f"Its {found.samples:,} samples are what the source gives with its options{but}.")
    show({"sound": True, **vars(found)} if as_json else None, lines)


def diff(
    first: Annotated[str, typer.Argument(metavar="FIRST", help="A release's folder or URL.")],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="Another.")],
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what two releases differ in. It reads their indexes, and no shard.

    \b
    Example:
      shardfeed diff faces-v1/ faces-v2/
    """
    from shardfeed.functions.inspect import diff
    from shardfeed.reports.summary import diff_lines

    found = diff(first, second, storage_options=storage_options(storage))
    show(found if as_json else None, diff_lines(found))


def preview(
    release: ReleaseArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png or .jpg file.")] = Path("preview.png"),
    recipe: Annotated[str, typer.Option(help="Augment as face, imagenet, patch, multi-view or event.")] = "none",
    rows: Annotated[int, typer.Option(min=1, help="Identities, scenes or lanes.")] = 8,
    columns: Annotated[int, typer.Option(min=1, help="Samples of each.")] = 8,
    size: Annotated[int, typer.Option(min=16, help="The longer side of each picture.")] = 128,
    field: Annotated[str | None, typer.Option(help="The field to show.  [default: the first]")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another batch.")] = 0,
    storage: StorageOption = None,
) -> None:
    """Save a picture of a real batch.

    \b
    Example:
      shardfeed preview faces/ --recipe face --out batch.png
    """
    same = keywords(locals(), but="out")
    from shardfeed.converters.destination.overlap import check_no_release_file
    from shardfeed.functions.inspect import preview

    check_no_release_file(out, opened(release, storage))
    _save(out, preview(**same).save)


def report(
    release: ReleaseArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed shows other samples.")] = 0,
    storage: StorageOption = None,
) -> None:
    """Write one HTML page with charts, samples, exact duplicates and skipped records.

    \b
    Example:
      shardfeed report faces/ --out faces.html
    """
    from shardfeed.converters.destination.overlap import check_no_release_file
    from shardfeed.reports.report import report

    check_no_release_file(out, found := opened(release, storage))
    page = report(found, seed)
    _save(out, lambda path: path.write_text(page, "utf-8", "backslashreplace"))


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
    same = keywords(locals())
    from shardfeed.functions.inspect import bench
    from shardfeed.reports.bench import as_lines

    figures = bench(**same)
    show(figures if as_json else None, as_lines(figures))


def doctor(as_json: JsonOption = False) -> None:
    """Show the versions, whether the C code is active, the usable cores, the GPU and the room in TMPDIR."""
    from shardfeed.reports.doctor import as_lines, doctor

    found = doctor()
    show(found if as_json else None, as_lines(found))


def _save(path: Path, write: Callable[[Path], object]) -> None:
    try:
        if path.is_file() and path.stat().st_nlink > 1:  # writing in place would change it under its other names
            path.resolve().unlink()
        write(path)
    except (OSError, ValueError) as error:
        raise ShardfeedError(f"Cannot write {path} ({error}). Name another file with --out.") from None
    show(None, [f"Wrote {path}."])
