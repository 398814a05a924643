"""Tables with a column of image paths, an optional identity, and further columns."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.sources.image_files import read_files
from shardfeed.converters.sources.listing import Rows, with_identities
from shardfeed.converters.watch import Watch, unreadable
from shardfeed.shards.errors import DataError, ShardfeedError, listed
from shardfeed.shards.format.fields import RESERVED
from shardfeed.shards.format.index import MEMBER_COLUMNS, USER_TYPES
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.retry import Retry

from .column_types import typed
from .files import TableFile, as_cell, read_table, tidy_name

_PATHS = ("path", "file", "image", "filename", "file_name", "filepath", "file_path", "image_path", "img", "img_path")
_IDENTITIES = ("identity", "label", "class", "person", "subject", "identity_id", "class_id", "person_id", "subject_id")
_TAKEN = RESERVED | {"size", "images"} | {f"{field}_{part}" for field in ("image", "json") for part in MEMBER_COLUMNS}


@dataclass(frozen=True)
class TableSource:
    """Relative paths count from the table's folder, or from `image_root`."""

    path: Path
    reading: Reading
    retry: Retry
    format = "table"

    @property
    def root(self) -> Path:
        return Path(self.reading.image_root or self.path.parent).expanduser().absolute()

    def catalog(self) -> Catalog:
        given_path, given_identity = self.reading.path_column, self.reading.identity_from
        watch = Watch()
        watch.stat(FolderStore(self.path.parent, self.retry), self.path.name)
        try:
            file = read_table(
                self.path, [tidy_name(given_path)] if given_path else _PATHS, self.reading.limits.max_nesting
            )
        except OSError as error:
            raise unreadable(self.path, error) from None
        if len(file.columns) == 0:
            return Catalog(pa.table({}), file.damage)
        names = file.columns.column_names
        paths = self._column(names, given_path, _PATHS, "--path-column")
        if paths is None:
            raise ShardfeedError(
                f"{self.path} has no column of paths among {listed(names)}. Name it with --path-column."
            )
        identity = (
            None if given_identity == "none" else self._column(names, given_identity, _IDENTITIES, "--identity-from")
        )

        entries, kept = self._files(_as_text(file.columns[paths]), watch, file)
        columns = {name: self._typed(name, file.columns[name].filter(kept), file) for name in names if name != paths}
        if identity:
            numbers = columns.pop(identity)
            texts = (
                numbers.cast(pa.string())
                if pa.types.is_integer(numbers.type)
                else _as_text(file.columns[identity].filter(kept))
            )
            entries = with_identities(entries.append_column("_identity", texts))
            self._note_lookalikes(texts, file)
        for name, column in columns.items():
            if name in _TAKEN and not (name in ("group", "position") and pa.types.is_integer(column.type)):
                file.warnings.append(
                    f"The column {name!r} is stored as 'table_{name}', because shardfeed uses its name."
                )
                name = f"table_{name}"
            entries = entries.append_column(name, column)
        return watch.vouch(Catalog(entries, file.damage, file.warnings))

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample]:
        return read_files(self.root, entries, self.retry)

    def _column(self, names: list[str], given: str | None, usual: Sequence[str], flag: str) -> str | None:
        if given and tidy_name(given) not in names:
            raise ShardfeedError(f"{flag} names the column {given!r}, but {self.path} has {listed(names)}.")
        found = [tidy_name(given)] if given else [name for name in usual if name in names]
        if len(found) > 1 and found[0] != usual[0]:
            raise ShardfeedError(f"{self.path} has the columns {listed(found)}. Say which is meant with {flag}.")
        return found[0] if found else None

    def _files(self, paths: pa.ChunkedArray, watch: Watch, file: TableFile) -> tuple[pa.Table, pa.Array]:
        rows = Rows({"source_key": pa.string(), "size": pa.int64(), "_path": pa.binary()})
        kept, root = np.zeros(len(paths), bool), self.root
        for row, cell in enumerate(paths):
            path = posixpath.normpath(written.replace("\\", "/")) if (written := cell.as_py()) else ""
            # A release names no place on this machine.
            name = _from(root, path) if path.startswith("/") or re.match(r"\w:/", path) else path
            try:
                if not path:
                    raise DataError("it has no path")
                path = _on_disk(root, path)
                rows.add(name, watch.size_of(os.path.join(root, path)), os.fsencode(path))
                kept[row] = True
            except DataError as error:
                file.damage.append(Damage(name or f"row {row + 1}", str(error)))
        if not kept.any():
            raise ShardfeedError(
                f"None of the files that {self.path} lists is in {root}, such as {paths[0].as_py()!r}. "
                "Say where relative paths start with --image-root."
            )
        return rows.table(), pa.array(kept)

    @staticmethod
    def _typed(name: str, column: pa.ChunkedArray, file: TableFile) -> pa.ChunkedArray:
        if not file.typed:
            return typed(name, column, file.semicolons, file.warnings)
        if pa.types.is_floating(column.type):  # pandas keeps integers with gaps as floats
            column = pc.if_else(pc.is_nan(column), None, column).cast(pa.float64())
            whole = pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py()
            return column.cast(pa.int64()) if whole else column
        return column if column.type in USER_TYPES or pa.types.is_integer(column.type) else _as_text(column)

    @staticmethod
    def _note_lookalikes(identities: pa.ChunkedArray, file: TableFile) -> None:
        seen: dict[str, str] = {}
        for name in identities.drop_null().unique().to_pylist():
            if (other := seen.setdefault(name.casefold().lstrip("0"), name)) != name:
                file.warnings.append(
                    f"The identities {other!r} and {name!r} are kept apart. If they are one, spell them alike."
                )
                return


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.string():
        return column
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string())
    return pa.chunked_array(
        [pa.array(map(as_cell, chunk.to_pylist()), pa.string()) for chunk in column.chunks], pa.string()
    )


def _on_disk(root: Path, path: str) -> str:
    """Names are UTF-8 under any locale, and some file systems keep accents apart from their letters."""
    if path.isascii():
        return path
    forms = [os.fsdecode(unicodedata.normalize(form, path).encode()) for form in ("NFC", "NFD")]
    return forms[0] if os.path.exists(root / forms[0]) else forms[1]


def _from(root: Path, path: str) -> str:
    inside = Path(path).is_relative_to(root)
    return Path(path).relative_to(root).as_posix() if inside else "/".join(path.split("/")[-2:]).lstrip("/")
