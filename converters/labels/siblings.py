"""A split that is converted by itself must not get other labels than the splits beside it on the disk."""

import glob
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from shardfeed.converters.catalog import known_classes, standardised
from shardfeed.converters.options import Reading
from shardfeed.converters.source import FOLDER, Catalog
from shardfeed.converters.sources.detect import format_of, open_source
from shardfeed.converters.sources.folders import portable
from shardfeed.converters.sources.listing import is_hidden
from shardfeed.converters.sources.places import class_folders
from shardfeed.converters.sources.split_names import is_plain_split, split_in
from shardfeed.converters.sources.table.files import TABLE_SUFFIXES
from shardfeed.shards.errors import ShardfeedError, counted, listed, log, quoted
from shardfeed.shards.format.index import identity_texts
from shardfeed.shards.storage.locations import is_url, open_store

from .classes import are_dense
from .lookalikes import as_it_looks
from .pattern import apply_pattern
from .sibling_paths import siblings_of

_MOST_SAMPLES = 10_000_000  # of a sibling that is many files, whose whole listing is held in memory
_SLOW_TO_LIST = 4 << 30  # bytes
_REMEDY = (
    "Pass --classes-from with the training set's release, or with a file that has all classes. If they need not agree, "
    "pass --labels rank."
)


def check_siblings(catalog: Catalog, reading: Reading) -> None:
    """Raise if a class that only a sibling has would move the labels, or if that cannot be told."""
    account = catalog.account
    are_declared = bool(catalog.classes) and not account.numbered_by_name
    if reading.location is None or are_declared:
        return
    siblings = list(siblings_of(reading.location))
    needed = set() if account.numbers_are_labels else _training_sets(catalog, reading.location, reading, siblings)
    own = _texts(known_classes(catalog))
    path = Path(reading.location).expanduser()
    if account.classes_from in (FOLDER, "--pattern") and path.name.lower().endswith(TABLE_SUFFIXES):
        _check_numbers_of_siblings(path, [sibling for _, _, sibling in siblings], reading, _default_labels(own))
    if account.numbers_are_labels and own == set(map(str, range(len(own)))):  # then they are the ranks too
        return
    for parent, split, sibling in siblings:
        theirs = _classes_at(sibling, catalog, reading)
        if not theirs and sibling in needed:
            raise _unreadable(sibling)
        if own & theirs and not _default_labels(own).items() <= _default_labels(own | theirs).items():
            lacking = sorted(theirs - own)
            whole = f"name {shlex.quote(str(parent))} as the source, with --split {shlex.quote(split)}"
            raise ShardfeedError(
                f"The source lacks {counted(len(lacking), 'class', 'classes')} that {sibling} has: "
                f"{listed(lacking, 5)}. So their labels would differ. To share the labels, "
                f"{whole + ', or ' if account.classes_from == FOLDER and sibling.is_dir() else ''}"
                "pass --classes-from with that split's release, or with a file that has all classes. If they need not "
                "agree, pass --labels rank."
            )


def _check_numbers_of_siblings(path: Path, siblings: list[Path], reading: Reading, labels: dict[str, int]) -> None:
    """Raise if a list takes its classes from its paths, and a sibling has a column that numbers those otherwise."""
    for sibling in siblings:
        theirs = _stated_labels(sibling, reading)
        moved = sorted(name for name, label in theirs.items() if labels.get(name, label) != label)
        if moved and not _stated_labels(path, reading):  # else the user has put the numbers aside
            raise ShardfeedError(
                f"{quoted(moved[0])} would get the label {labels[moved[0]]}, but {sibling} gives it "
                f"{theirs[moved[0]]}. Pass --classes-from with a file that has a number and a name on each line, as "
                "classInd.txt does. Or convert both lists with the options that you gave, and with --labels rank."
            )


def _stated_labels(path: Path, reading: Reading) -> dict[str, int]:
    """Return the label that a list's own numbers give to each class that its paths name."""
    catalog = _catalog_at(path, replace(reading, identity_from=None, pattern=None))
    if catalog is None:
        return {}
    with suppress(ShardfeedError):
        catalog.entries = standardised(catalog.entries)
        if "identity_name" in catalog.entries.column_names:
            return {}
        labels = _default_labels(_texts(known_classes(catalog)))
        catalog.entries = catalog.entries.append_column("_stated", catalog.entries["identity"].cast(pa.string()))
        if reading.pattern:
            apply_pattern(catalog, reading.pattern)
        entries = catalog.entries
        if catalog.account.classes_from != "--pattern":
            names = class_folders(entries["source_key"])
        else:
            names = entries["identity_name" if "identity_name" in entries.column_names else "identity"]
        pairs = zip(names.cast(pa.string()).to_pylist(), entries["_stated"].to_pylist(), strict=True)
        return {as_it_looks(name): labels[number] for name, number in set(pairs) if name and number in labels}
    return {}


def _training_sets(
    catalog: Catalog, location: str, reading: Reading, siblings: list[tuple[Path, str, Path]]
) -> set[Path]:
    """Return the siblings that a source with ranks as labels must be compared with. Raises if one is lacking."""
    found = [(split, each) for parent, split, each in siblings if "train" in os.path.relpath(each, parent).lower()]
    if not found:
        _check_without_training_set(catalog, location, reading.format)
    return {each for split, each in found if "train" not in split.lower()}


def _unreadable(sibling: Path) -> ShardfeedError:
    return ShardfeedError(
        f"With these options, no class can be read from {sibling} to compare the source's with. If the source lacks "
        f"one, their labels would differ. {_REMEDY}"
    )


def _check_without_training_set(catalog: Catalog, location: str, format: str | None) -> None:
    """Raise if a split that is not for training gets ranks as labels, and its training set could be anywhere.

    That is so at a URL, where nothing is compared, and for shards. Folders get ranks as `ImageFolder` gives them.
    """
    path = PurePath(urlsplit(location).path if is_url(location) else os.path.abspath(location))
    split = split_in(path.name) or (split_in(path.parent.name) if is_plain_split(path.parent.name) else None)
    if not split or split.startswith("train"):
        return
    if not is_url(location):
        is_shards = (format or format_of(location, open_store)) == "webdataset"
        if not is_shards or catalog.account.classes_from == FOLDER:
            return
    raise ShardfeedError(
        f"The labels would be the ranks of the {split} split's own classes, and no training set is beside it on a disk "
        f"to compare them with. If it lacks a class, their labels would differ. {_REMEDY}"
    )


def _default_labels(classes: set[str]) -> dict[str, int]:
    numeric = bool(classes) and all(name.isascii() and name.isdigit() for name in classes)
    if numeric and are_dense(np.array(list(map(int, classes)))):
        return {name: int(name) for name in classes}
    return {name: rank for rank, name in enumerate(sorted(classes, key=int if numeric else str.encode))}


def check_objects_of_siblings(catalog: Catalog, reading: Reading) -> None:
    """Raise if objects have only names, and a sibling's other names would give those other numbers."""
    if reading.location is None or not catalog.account.objects_numbered_by_name:
        return
    siblings = list(siblings_of(reading.location))
    needed = _training_sets(catalog, reading.location, reading, siblings)
    own = {name: number for number, name in catalog.account.object_classes.items()}
    for parent, split, sibling in siblings:
        listing = _catalog_at(sibling, reading)
        theirs = listing.account.object_classes if listing else {}
        if not theirs and sibling in needed:
            raise _unreadable(sibling)
        if moved := [name for number, name in theirs.items() if own.get(name, number) != number]:
            raise ShardfeedError(
                f"The source and {sibling} have different classes, so {listed(moved, 3)} would get other numbers "
                f"there. To share them, name {shlex.quote(str(parent))} as the source, with --split "
                f"{shlex.quote(split_in(split) or split)}, or pass --classes-from with a release or a file that has "
                "all classes. If they need not agree, pass --labels rank."
            )


def _classes_at(sibling: Path, catalog: Catalog, reading: Reading) -> set[str]:
    """Return none for what cannot be read as the source was."""
    if catalog.account.classes_from == FOLDER and sibling.is_dir():
        with suppress(OSError):
            folders = (each for each in (sibling / catalog.account.wrapper).iterdir() if each.is_dir())
            return {as_it_looks(portable(each.name)) for each in folders if not is_hidden(each.name)} - {"-1"}
    elif theirs := _catalog_at(sibling, reading):
        if theirs.damage and reading.image_root:  # its images may have another root, and those found be others
            return set()
        with suppress(ShardfeedError):
            theirs.entries = standardised(theirs.entries)
            if reading.pattern:
                apply_pattern(theirs, reading.pattern)
            return _texts(known_classes(theirs))
    return set()


def _catalog_at(sibling: Path, reading: Reading) -> Catalog | None:
    """Return all of a sibling's samples, or None if it cannot be read as the source was."""
    enough = None if sibling.is_file() else _MOST_SAMPLES
    try:
        if sum(map(os.path.getsize, [sibling] if sibling.exists() else glob.glob(str(sibling)))) > _SLOW_TO_LIST:
            log.warning(f"Listing {sibling}, to compare its classes. That takes a while; --classes-from spares it.")
        theirs = open_source(sibling, replace(reading, enough=enough), open_store).catalog()
    except (ShardfeedError, OSError):
        return None
    if enough and len(theirs.entries) >= enough:
        raise ShardfeedError(
            f"{sibling} has {enough:,} samples or more, too many to compare its classes with the source's. "
            f"If the source lacks one, their labels would differ. {_REMEDY}"
        )
    return theirs


def _texts(classes: pa.Table) -> set[str]:
    return set(map(as_it_looks, identity_texts(classes).to_pylist())) - {"-1"}
