"""Telling a source's format from what is at its path."""

import os
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Source
from shardfeed.converters.sources.lmdb import database
from shardfeed.converters.sources.lmdb.database import LmdbSource
from shardfeed.converters.sources.lmdb.multi_key import MultiResolutionSource, OcrSource, Sr3Source
from shardfeed.converters.sources.lmdb.single_key import CaffeSource, Folder2LmdbSource, ImagesSource
from shardfeed.converters.sources.objects.coco import looks_like_coco
from shardfeed.converters.sources.recordio import framing
from shardfeed.converters.sources.recordio.source import RecordIOSource
from shardfeed.converters.sources.table import parquet
from shardfeed.converters.sources.table.coco import CocoSource
from shardfeed.converters.sources.table.files import TABLE_SUFFIXES, is_json_array
from shardfeed.converters.sources.table.source import TableSource
from shardfeed.converters.sources.tree import zips
from shardfeed.converters.sources.tree.files import TAR_SUFFIXES, ZIP_SUFFIXES
from shardfeed.converters.sources.tree.source import TreeSource
from shardfeed.converters.watch import readable
from shardfeed.shards.errors import ShardfeedError, check_choice, listed
from shardfeed.shards.format.manifest import IDENTITIES, MANIFEST
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.locations import Location, is_url, split_location
from shardfeed.shards.storage.store import Store

from . import events, tensors
from .co3d import Co3dSource
from .folders import is_image_name, walk
from .frames import FramesSource
from .listing import as_text, naturally
from .patterns import Finder, OpenStore
from .verification import VerificationSource

# Those that go by keys come first: their values are bare images too.
_LAYOUTS: list[type[LmdbSource]] = [
    MultiResolutionSource,
    Sr3Source,
    OcrSource,
    ImagesSource,
    CaffeSource,
    Folder2LmdbSource,
]
FORMATS = ["recordio", "lmdb", *(layout.format for layout in _LAYOUTS), "folder", "table", "verification", "webdataset"]
FORMATS += ["co3d", "tensors", "events", "frames", "parquet", "zip", "coco"]
_TREES = ("folder", "webdataset", "zip")
_OTHER_ARCHIVES = (".7z", ".rar", ".zst", ".lz4", ".gz", ".bz2", ".xz")

# The options that only some formats use, with those formats.
_USED_BY = {
    "resolutions": ("lmdb-multires",),
    "identity_from": ("table", "parquet", *_TREES, "frames"),
    "columns": _TREES,
    "dotted_names": (*_TREES, "frames"),
    "ignore": (*_TREES, "frames", "parquet", "co3d", "tensors"),
    "delimiter": ("table", *_TREES),
    "path_column": ("table",),
    "image_root": ("table", "co3d", "coco"),
    "representation": ("events",),
    "half_resolution": ("events",),
}


def open_source(location: Location, reading: Reading, open_store: OpenStore) -> Source:
    if not isinstance(location, str | os.PathLike):
        raise ShardfeedError(f"A source is a path, a mapping of paths or a Source, not {location!r}.")
    if reading.format is not None:
        check_choice("format", reading.format, FORMATS)
    text = os.fspath(location)
    if (format := reading.format or format_of(text, open_store)) == "release":
        raise ShardfeedError(f"{text} is a release. To take it as one of several sources, name its shards/ folder.")
    with readable(text):
        return _open(text, format, reading, open_store)


def format_of(location: str, open_store: OpenStore) -> str:
    """Return one of the `FORMATS`, or "release"."""
    with readable(location):
        return _format_of(location, open_store)


def check_options_used(formats: Collection[str], reading: Reading) -> None:
    """Raise if an option means nothing to any of these formats, which are a source's or those of its parts."""
    if reading.pattern and all(format in ("recordio", "verification") for format in formats):
        raise ShardfeedError(
            f"--pattern reads file names, but the samples of {listed(formats)} have only numbers. Leave it out."
        )
    for option, users in _USED_BY.items():
        if getattr(reading, option) and not any(format in users for format in formats):
            flag = "--" + option.replace("_", "-")
            raise ShardfeedError(
                f"{flag} is for the format {listed(users)}, but this source is {listed(formats)}. Leave it out."
            )


def _open(location: str, format: str, reading: Reading, open_store: OpenStore) -> Source:
    if format in ("webdataset", "zip"):
        return TreeSource.of_archives(location, reading, open_store, format)
    if format == "parquet":
        finder = Finder(parquet.SUFFIXES, open_store, reading.ignore)
        return parquet.ParquetSource(finder.files_at(location), reading, finder.account.left_out)
    folder, name = split_location(location)
    if format == "verification":
        return VerificationSource(open_store(folder), name, reading)
    if format == "recordio":
        whole = not name.lower().endswith(".rec") if is_url(location) else os.path.isdir(os.path.expanduser(location))
        store = open_store(location if whole else folder)
        return RecordIOSource(store, _the_rec(store) if whole else name)
    if is_url(location):
        raise ShardfeedError(f"A source in the format {format!r} must be on a disk. Copy it to one.")
    path, retry = Path(location).expanduser().absolute(), open_store(folder).retry
    if format == "folder":
        return TreeSource.of_folder(FolderStore(path, retry), location, reading)
    if format == "frames":
        return FramesSource.of_folder(FolderStore(path, retry), location, reading, format)
    if format == "events":
        return events.EventsSource.at(path, reading)
    if format == "co3d":
        return Co3dSource(_files(path, Finder((".jgz",), open_store, reading.ignore)), reading, retry)
    if format == "tensors":
        files = _files(path, Finder(tensors.SUFFIXES, open_store, reading.ignore))
        return tensors.TensorsSource(dict(enumerate(files)), reading)
    if format == "coco":
        return CocoSource(path, reading, retry)
    if format == "table":
        return TableSource(path, reading, retry)
    return _open_lmdb(path / "data.mdb" if path.is_dir() else path, format, reading)


def _format_of(location: str, open_store: OpenStore) -> str:
    name = split_location(location)[1].lower()
    path = Path(os.path.expanduser(location))
    if location.startswith("pipe:") or (name.endswith(TAR_SUFFIXES) and not os.path.isdir(path)):
        return "webdataset"
    if name.endswith(ZIP_SUFFIXES) and not os.path.isdir(path):
        return "zip"
    if name.endswith(parquet.SUFFIXES) and (is_url(location) or not os.path.exists(path)):
        return "parquet"
    if is_url(location):
        return _format_at_url(location, name, open_store)
    if name.endswith((".jgz", *tensors.SUFFIXES)) and not os.path.isdir(path):
        return "co3d" if name.endswith(".jgz") else "tensors"
    if not os.path.exists(path):
        if "{" in location or "*" in location:
            return "webdataset"
        raise ShardfeedError(f"The source {path} does not exist. Check the path.")
    if path.is_dir():
        return _format_of_folder(path)
    if not path.is_file():
        raise ShardfeedError(f"The source {path} is neither a file nor a folder. Save its content to a file first.")
    with open(path, "rb") as file:
        start = file.read(512)
    if start.startswith(framing.MAGIC) or name.endswith(".rec"):
        return "recordio"
    if start.startswith(database.MAGIC, database.MAGIC_AT) or name.endswith((".mdb", ".lmdb")):
        return "lmdb"
    if start.startswith(b"ustar", 257):
        return "webdataset"
    if start.startswith(zips.MAGIC) and not name.endswith((*TABLE_SUFFIXES, ".xlsx", ".ods", ".npz")):
        return "zip"
    if start.startswith(b"PAR1") and parquet.embeds_images(path):
        return "parquet"
    if name.endswith((*TABLE_SUFFIXES, ".xlsx", ".xls", ".ods")) or start.startswith(b"PAR1"):
        return "table"
    if name.endswith(".bin") or start.startswith(b"\x80"):
        return "verification"
    if name.endswith(".json") and not is_json_array(start) and looks_like_coco(path.read_bytes()):
        return "coco"
    if name.endswith(".json") and is_json_array(start):
        return "table"
    if name.endswith((".yaml", ".yml")):
        raise ShardfeedError(f"{path} only describes a data set. Name the folder that holds it and the images.")
    if name.endswith(_OTHER_ARCHIVES):
        raise ShardfeedError(f"{path} is packed in a way that shardfeed does not read. Unpack it, and convert that.")
    if is_image_name(name):
        raise ShardfeedError(f"{path} is one image. Name the folder that holds the images.")
    raise ShardfeedError(
        f"The format of {path} is unknown. If it is a table or a list of paths, pass --format table. "
        "docs/converting.md has the other formats, and says how to write a source of your own."
    )


def _format_at_url(url: str, name: str, open_store: OpenStore) -> str:
    if name.endswith((".bin", ".rec")) or "{" in name or "*" in name:
        return "verification" if name.endswith(".bin") else "recordio" if name.endswith(".rec") else "webdataset"
    if name.endswith(TABLE_SUFFIXES):
        return "table"
    store = open_store(url)
    names = ([MANIFEST] if store.stat(MANIFEST) else []) if store.web else [name for name, _ in store.list()]
    if MANIFEST in names and (store.web or IDENTITIES in names):
        return "release"
    if any(map(is_image_name, names)) and not any(each.lower().endswith(".rec") for each in names):
        return "folder"
    return _format_of_files(names) or "recordio"


def _format_of_files(names: list[str]) -> str | None:
    """Of a folder whose files, at any depth, are these."""
    names = [name.lower() for name in names]
    if any(name.endswith(".rec") or is_image_name(name) for name in names):
        return None
    if any(name.endswith(TAR_SUFFIXES) for name in names):
        return "webdataset"
    if any(name.endswith(parquet.SUFFIXES) for name in names):
        return "parquet"
    return "zip" if any(name.endswith(ZIP_SUFFIXES) for name in names) else None


def _format_of_folder(path: Path) -> str:
    names = [name.lower() for name in os.listdir(path) if not name.startswith(".")]
    if "data.mdb" in names:
        return "lmdb"
    if any(name.endswith(".rec") for name in names):
        return "recordio"
    if any(name.endswith(TAR_SUFFIXES) for name in names):
        # Often an archive is left beside what was unpacked from it.
        if image := next(filter(is_image_name, islice(walk(path), 1000)), None):
            raise ShardfeedError(
                f"{path} holds both tar files and images, such as {image!r}. "
                "Say which to convert, with --format webdataset or --format folder."
            )
        return "webdataset"
    if any(name.endswith(".jgz") for name in names):
        return "co3d"
    if any(name.endswith(tensors.SUFFIXES) for name in names) and not any(map(is_image_name, islice(walk(path), 1000))):
        return "tensors"
    if "manifest.json" in names and {"index.parquet", "identities.parquet"} & {*names}:
        return "release"
    if inner := sorted(child for child in path.iterdir() if child.suffix == ".lmdb" or (child / "data.mdb").exists()):
        raise ShardfeedError(
            f"{path} holds the databases {listed(each.name for each in inner)}. Name the one to convert."
        )
    return "events" if events.is_layout(path) else _format_of_files(list(islice(walk(path), 1000))) or "folder"


def _files(pattern: Path, finder: Finder) -> list[Path]:
    if not (found := finder.expand(str(pattern))):
        raise ShardfeedError(f"No {finder.suffixes[0]} file matches {pattern}. Check the path.")
    return sorted(map(Path, found), key=lambda path: naturally(path.name))


def _the_rec(store: Store) -> str:
    if store.web:
        return "train.rec"
    names = (name for name, _ in store.list()) if store.remote else os.listdir(store.where())
    found = sorted(name for name in names if name.lower().endswith(".rec") and "/" not in name and name[0] != ".")
    if len(found) != 1:
        what = f"{listed(found)}. Name the one to convert" if found else "no .rec file. Check the path"
        raise ShardfeedError(f"{store.where()} holds {what}.")
    return found[0]


def _open_lmdb(path: Path, format: str, reading: Reading) -> LmdbSource:
    sources = [layout(path, reading) for layout in _LAYOUTS if format in ("lmdb", layout.format)]
    if format != "lmdb":
        return sources[0]
    with database.opened(path) as opened:
        items = opened.ends(32)
        if not items:
            raise ShardfeedError(f"{path} holds no keys. Check the path.")
        for source in sources:
            if source.recognises(opened, items):
                return source
        shown = "; ".join(f"{as_text(key[:60])!r} holds {bytes(value[:12])!r}..." for key, value in items[:4])
        retired = " Values from the retired pyarrow.serialize cannot be read." if b"__len__" in dict(items) else ""
    raise ShardfeedError(
        f"The layout of {path} is unknown: {shown}.{retired} If it is one of "
        f"{listed(layout.format for layout in _LAYOUTS)}, say so with --format; "
        "else see docs/converting.md for how to add one."
    )
