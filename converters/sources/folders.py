"""Folders of images: flat, or with a folder for each class."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.watch import Watch, unreadable
from shardfeed.shards.codecs.images import EXTENSIONS
from shardfeed.shards.errors import DataError, listed
from shardfeed.shards.storage.retry import Retry

from .image_files import read_files
from .listing import Rows, as_text, with_identities

_SYSTEM = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class FolderSource:
    """An image's identity is the folder directly under the root that holds it, at any depth."""

    root: Path
    retry: Retry
    format = "folder"

    def catalog(self) -> Catalog:
        catalog = self.list_images()
        entries, warnings = catalog.entries, catalog.warnings
        classes, loose = entries["_identity"].drop_null().unique().to_pylist(), entries["_identity"].null_count
        if classes and loose:
            warnings.append(f"{loose:,} images lie beside the class folders, and get no identity.")
        if classes and {name.lower() for name in classes} <= _SPLITS:
            warnings.append(
                f"The folders {listed(classes)} become identities. If they are splits, convert each by itself."
            )
        catalog.entries = with_identities(entries, named=bool(classes))
        return catalog

    def list_images(self) -> Catalog:
        rows = Rows({"source_key": pa.string(), "size": pa.int64(), "_path": pa.binary(), "_identity": pa.string()})
        watch, damage, others, other_count = Watch(), [], list[str](), 0
        names_digest = 0
        for path in walk(self.root):
            name = portable(path)
            if not is_image_name(name):
                others, other_count = [*others, name][:3], other_count + 1
                continue
            names_digest += _digest(path)
            try:
                size = watch.size_of(os.path.join(self.root, path))
                rows.add(name, size, os.fsencode(path), name.partition("/")[0] if "/" in name else None)
            except DataError as error:
                damage.append(Damage(name, str(error)))

        watch.expect(f"The list of images in {self.root}", self._names_digest, names_digest)
        warning = f"{other_count:,} files have no image's extension and are left out, such as {listed(others)}."
        return watch.vouch(Catalog(rows.table(), damage, [warning] if other_count else []))

    def _names_digest(self) -> int:
        return sum(_digest(path) for path in walk(self.root) if is_image_name(portable(path)))

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample]:
        return read_files(self.root, entries, self.retry)


def walk(root: Path, inside: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """The paths from `root` of all but hidden and system files, sorted. Links are followed, but not in circles."""
    folder = os.path.join(root, inside)
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        with os.scandir(folder) as found:
            names = sorted(
                (portable(each.name), each.name, os.path.isdir(each) if each.is_symlink() else each.is_dir())
                for each in found
            )
    except OSError as error:
        raise unreadable(folder, error) from None
    for _, name, is_folder in names:
        if not name.startswith(".") and name.lower() not in _SYSTEM:
            yield from walk(root, f"{inside}{name}/", (*above, real)) if is_folder else [inside + name]


def is_image_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in EXTENSIONS


def portable(name: str) -> str:
    """The same text under any locale, and whether or not the file system decomposes accents."""
    return name if name.isascii() else unicodedata.normalize("NFC", as_text(os.fsencode(name)))


def _digest(path: str) -> int:
    return xxh3_64_intdigest(os.fsencode(path))
