"""The index as memory-mapped files in the node's temporary folder, so that all its ranks share one copy."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.system.file_systems import lock
from shardfeed.shards.system.temporary import temporary_folder

from .index import as_numpy

_LAYOUT = 1  # of the copies; part of their name, so that versions of shardfeed can share a node
_REMEDY = "Set TMPDIR to a folder on a local disk"
_KEEP_SECONDS = 7 * 24 * 3600


class MappedIndex:
    """`fetch` writes index.parquet to the file it is given. It is called only if the node has no copy yet."""

    def __init__(self, sha256: str, fetch: Callable[[IO[bytes]], None]) -> None:
        try:
            folder = temporary_folder() / f"index{_LAYOUT}-{hashlib.sha256(sha256.encode()).hexdigest()[:32]}"
            folder.mkdir(exist_ok=True)
            with open(folder / "lock", "w") as held:
                lock(held, _REMEDY)
                os.utime(folder)
                try:
                    self.table = _map(folder)
                except (OSError, ValueError):  # new, half-written, or thinned out by a cleaner
                    _remove_unused(folder.parent)
                    _build(folder, fetch)
                    self.table = _map(folder)
        except OSError as error:
            raise ShardfeedError(
                f"Cannot keep a copy of the index in {tempfile.gettempdir()}: {error.strerror or error}. "
                "Set TMPDIR to a folder with room."
            ) from None
        self._folder = folder
        self._arrays: dict[str, NDArray[Any]] = {}
        _, bounds, text = self.table["key"].chunk(0).buffers()
        self._key_bounds, self._key_text = np.frombuffer(bounds, np.int64), np.frombuffer(text, np.uint8)

    def __len__(self) -> int:
        return len(self.table)

    def array(self, name: str) -> NDArray[Any]:
        """A column of integers, read-only and not copied. Nulls read as -1, or as 0 in a checksum."""
        if name not in self._arrays:
            column = self.table[name].chunk(0)
            self._arrays[name] = np.frombuffer(column.buffers()[1], str(column.type), len(column))
        return self._arrays[name]

    def values(self, name: str, rows: NDArray[Any]) -> NDArray[Any] | list[str | None]:
        """Any column's values for some rows, in the types of a batch. Nulls are -1, NaN, False or None."""
        column = self.table[name].chunk(0)
        if pa.types.is_integer(column.type):
            return np.asarray(self.array(name)[rows], np.int64)
        if pa.types.is_large_string(column.type):
            return list(column.take(rows).to_pylist())
        return np.array(as_numpy(column.take(rows), np.nan if pa.types.is_floating(column.type) else False))

    def bounds(self, column: str) -> NDArray[Any]:
        """For `shard`, `block` or `run`: the first row of each, and then the number of rows."""
        numbers = self.array(column)
        return self.derived(
            f"bounds {column}", lambda: np.searchsorted(numbers, np.arange(numbers[-1] + 2, dtype=numbers.dtype))
        )

    def derived(self, name: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """An array that follows from the index, made once for the node and mapped as the columns are."""
        if name not in self._arrays:
            path = self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.npy"
            try:
                with open(self._folder / "lock", "w") as held:
                    lock(held, _REMEDY)
                    if not path.exists():
                        with _replacing(path) as file:
                            np.save(file, make())
                    self._arrays[name] = np.asarray(np.load(path, mmap_mode="r"))
            except (OSError, ValueError):  # then this process keeps its own
                self._arrays[name] = make()
        return self._arrays[name]

    def packed_keys(self, rows: NDArray[Any]) -> Any:
        """As one array of bytes if all are equally long, as a conversion's are. That is ten times as cheap."""
        width = int(
            self.derived("shortest key", lambda: np.diff(self._key_bounds[: len(self) + 1]).min(keepdims=True))[0]
        )
        if width * len(self) != self._key_bounds[len(self)] or self._key_bounds[0] or not width:
            return self.keys(rows)
        return self._key_text[: width * len(self)].view(f"S{width}")[rows]

    def keys(self, rows: NDArray[Any]) -> list[str]:
        """Straight from the buffers: Arrow's `take` costs several times as much for a step's few rows."""
        starts = self._key_bounds[rows]
        lengths = self._key_bounds[rows + 1] - starts + 1  # with room for a zero after each
        ends = np.cumsum(lengths)
        text = self._key_text.take(np.arange(lengths.sum()) + np.repeat(starts - ends + lengths, lengths), mode="clip")
        text[ends - 1] = 0
        return str(text.data, "utf-8").split("\0")[:-1]


def _map(folder: Path) -> pa.Table:
    count = int((folder / "columns").read_text())
    tables = [pa.ipc.open_file(pa.memory_map(str(folder / f"{n}.arrow"))).read_all() for n in range(count)]
    return pa.table({table.column_names[0]: table.column(0) for table in tables})


def _build(folder: Path, fetch: Callable[[IO[bytes]], None]) -> None:
    (folder / "columns").unlink(missing_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        fetch(file)
        try:
            parquet = pq.ParquetFile(file)
            for number, name in enumerate(parquet.schema_arrow.names):
                table = pa.table({name: _contiguous(parquet.read([name], use_threads=False)[name])})
                with _replacing(folder / f"{number}.arrow") as out, pa.ipc.new_file(out, table.schema) as writer:
                    writer.write_table(table)
                del table
                pa.default_memory_pool().release_unused()
        except pa.ArrowInvalid as error:
            raise DataError(f"The index is not readable Parquet ({error}). Convert the source again.") from None
    (folder / "columns").write_text(str(len(parquet.schema_arrow)))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Whole or not at all, and under a new inode: another process may have the old file mapped."""
    with open(path.with_suffix(".tmp"), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def _contiguous(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_string(column.type):
        column = column.cast(pa.large_string())
    if not pa.types.is_integer(column.type) or not column.null_count:
        return column.combine_chunks()
    # Arrow leaves the values under nulls undefined; `array` promises -1 there.
    values = as_numpy(column, -1 if pa.types.is_signed_integer(column.type) else 0)
    valid = np.packbits(as_numpy(column.is_valid()), bitorder="little")
    return pa.Array.from_buffers(column.type, len(column), [pa.py_buffer(valid), pa.py_buffer(values)])


def _remove_unused(parent: Path) -> None:
    for folder in parent.glob("index*-*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(folder)
