"""The commands that make a release of others, or ready one for the public."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .arguments import (
    JsonOption,
    MovedShards,
    OutArgument,
    Overwrite,
    ReleaseArgument,
    StorageOption,
    Workers,
    opened,
    show,
    show_made,
    storage_options,
)

if TYPE_CHECKING:
    from shardfeed.converters.derived.write import Deriving
    from shardfeed.shards.format.manifest import Manifest

_REMOVED_SHOWN = 20

Identity = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name, or else a number. May be repeated.")]
IdentitiesFrom = Annotated[Path | None, typer.Option(metavar="FILE", help="A list of identities, one a line.")]


def subset(
    release: ReleaseArgument,
    out: OutArgument,
    identity: Identity = None,
    identities_from: IdentitiesFrom = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Such as 'image_width>=256'. May be repeated.")
    ] = None,
    field: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Keep only such fields. May be repeated.")
    ] = None,
    min_samples: Annotated[
        int | None, typer.Option(min=1, help="Keep identities with so many samples or more.")
    ] = None,
    max_samples: Annotated[int | None, typer.Option(min=1, help="Keep identities with so many or fewer.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a release of the samples that meet all conditions. They keep their keys and labels.

    \b
    Example:
      shardfeed subset faces/ large/ --min-samples 20 --where 'image_width>=112'
    """
    from shardfeed.converters.derived.operations import subset

    parent, deriving = opened(release, storage), _deriving(out, storage, overwrite, workers, identities_from)
    chosen = _entries(identity, identities_from)
    _show(subset(parent, deriving, chosen, where or [], field or [], min_samples, max_samples), as_json)


def split(
    release: ReleaseArgument,
    outs: Annotated[list[str], typer.Argument(metavar="OUT...", help="A place for each part.")],
    fractions: Annotated[str, typer.Option(metavar="F,F", help="Each part's share.")] = "0.9,0.1",
    within_identities: Annotated[
        bool, typer.Option("--within-identities", help="Share out each identity's samples, not the identities.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Decides who goes where.")] = 0,
    overwrite: Overwrite = False,
    workers: Workers = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Split a release into parts that share no identity. Samples keep their keys and labels.

    \b
    Example:
      shardfeed split faces/ train/ val/ --fractions 0.9,0.1
    """
    from shardfeed.converters.derived.operations import split
    from shardfeed.converters.results import Converted

    try:
        shares = [float(share) for share in fractions.split(",")]
    except ValueError:
        raise typer.BadParameter("--fractions takes numbers such as 0.8,0.1,0.1") from None
    places = [_deriving(out, storage, overwrite, workers) for out in outs]
    made = split(opened(release, storage), places, shares, within_identities, seed)
    parts = dict(zip(outs, map(Converted.of, made), strict=True))
    lines = [
        f"{out}: {p.samples:,} samples of {p.identities:,} identities, id {p.release_id}" for out, p in parts.items()
    ]
    show({out: vars(part) for out, part in parts.items()} if as_json else None, lines)


def merge(
    releases: Annotated[list[str], typer.Argument(metavar="NAME=RELEASE...", help="Each part, under a short name.")],
    out: OutArgument,
    overwrite: Overwrite = False,
    workers: Workers = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make one release of several, with their keys and identities kept apart.

    \b
    Example:
      shardfeed merge web=faces/ lab=s3://bucket/lab all/
    """
    from shardfeed.converters.derived.operations import merge

    named = {name: place for name, _, place in (text.partition("=") for text in releases) if place}
    if len(named) < len(releases):
        raise typer.BadParameter("each release needs a name of its own, as in web=faces/ lab=lab/")
    parents = {name: opened(place, storage) for name, place in named.items()}
    _show(merge(parents, _deriving(out, storage, overwrite, workers)), as_json)


def remove(
    release: ReleaseArgument,
    out: OutArgument,
    identity: Identity = None,
    identities_from: IdentitiesFrom = None,
    key: Annotated[
        list[str] | None,
        typer.Option(help="A sample's key, or its key in the source, if that is unambiguous. May be repeated."),
    ] = None,
    keys_from: Annotated[Path | None, typer.Option(metavar="FILE", help="A list of such keys, one a line.")] = None,
    source_key: Annotated[list[str] | None, typer.Option(help="A sample's key in the source. May be repeated.")] = None,
    source_keys_from: Annotated[Path | None, typer.Option(metavar="FILE", help="A list of those.")] = None,
    release_key: Annotated[
        list[str] | None, typer.Option(help="A sample's key in the release. May be repeated.")
    ] = None,
    release_keys_from: Annotated[Path | None, typer.Option(metavar="FILE", help="A list of those.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    storage: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a release without some identities or samples. It records only a digest of their list.

    \b
    Example:
      shardfeed remove faces-v1/ faces-v2/ --identities-from requests.txt
    """
    from shardfeed.converters.derived.operations import remove
    from shardfeed.converters.derived.select import Keys
    from shardfeed.converters.results import Converted

    lists = identities_from, keys_from, release_keys_from, source_keys_from
    parent, deriving = opened(release, storage), _deriving(out, storage, overwrite, workers, *lists)
    identities, *keys = map(_entries, (identity, key, release_key, source_key), lists)
    manifest, removed = remove(parent, deriving, identities, Keys(*keys))
    if as_json:
        return show(vars(Converted.of(manifest)) | {"removed": removed}, [])
    lines = [f"Removed {len(removed):,} sample(s):"]
    for sample in removed[:_REMOVED_SHOWN]:
        identity_text = "no identity" if sample["identity"] is None else f"identity {sample['identity']}"
        lines.append(f"  {sample['key']}  source key {sample['source_key']}  {identity_text}")
    if len(removed) > _REMOVED_SHOWN:
        lines.append(f"  and {len(removed) - _REMOVED_SHOWN:,} more, which --json lists")
    show(None, lines)
    return _show(manifest, as_json)


def copy(
    release: ReleaseArgument,
    out: OutArgument,
    overwrite: Overwrite = False,
    workers: Annotated[int, typer.Option(min=1, help="Files at a time.")] = 4,
    storage: StorageOption = None,
    out_storage: Annotated[
        list[str] | None, typer.Option("--out-storage-option", metavar="NAME=VALUE", help="For OUT, if it differs.")
    ] = None,
    shards: MovedShards = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a release, checking every byte. Run again, it goes on, or mends a damaged copy.

    \b
    Example:
      shardfeed copy faces/ s3://bucket/faces
    """
    from shardfeed.converters.derived.copy import Copy

    _show(
        Copy(opened(release, storage, shards), _deriving(out, out_storage or storage, overwrite, workers)).run(),
        as_json,
    )


def publish(
    release: ReleaseArgument,
    name: Annotated[str, typer.Option(help="The data set's name.")],
    version: Annotated[str, typer.Option(help="Such as 1.0.0.")],
    license: Annotated[str, typer.Option("--license", "--licence", help="An SPDX name such as CC-BY-4.0, or a URL.")],
    citation: Annotated[str | None, typer.Option(help="BibTeX, or a sentence.")] = None,
    description: Annotated[str | None, typer.Option(help="A paragraph.")] = None,
    url: Annotated[str | None, typer.Option(help="Its home page.")] = None,
    date: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Of publication.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace other files of those names.")] = False,
    storage: StorageOption = None,
) -> None:
    """Add SHA256SUMS, a wids index, Croissant metadata and a dataset card. The id stays as it is.

    \b
    Example:
      shardfeed publish faces/ --name Faces --version 1.0.0 --license CC-BY-4.0
    """
    facts = {"name": name, "version": version, "license": license, "citation": citation, "description": description}
    facts |= {"url": url, "date": date.date().isoformat() if date else None}
    from shardfeed.converters.derived.publish import publish
    from shardfeed.shards.format.manifest import PUBLISHED

    if not all(text.strip() for text in (name, version, license)):
        raise typer.BadParameter("--name, --version and --license must not be empty")
    found = opened(release, storage)
    publish(found, {key: text for key, text in facts.items() if text}, overwrite)
    show(None, [f"Wrote {', '.join(PUBLISHED)} and SHA256SUMS in {found.store.where()}."])


def _deriving(
    out: str, storage: list[str] | None, overwrite: bool, workers: int | None, *lists: Path | None
) -> "Deriving":
    from shardfeed.converters.derived.write import Deriving
    from shardfeed.converters.source import Input
    from shardfeed.shards.storage.locations import open_store

    inputs = [Input(open_store(path)) for path in lists if path]
    return Deriving(open_store(out, storage_options(storage)), overwrite, workers, progress=True, lists=inputs)


def _entries(given: list[str] | None, file: Path | None) -> list[str]:
    from shardfeed.converters.text import read_list

    return [*(given or []), *(read_list(file) if file else [])]


def _show(manifest: "Manifest", as_json: bool) -> None:
    from shardfeed.converters.results import Converted

    show_made(Converted.of(manifest), as_json)
