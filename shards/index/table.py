"""Looking rows up in the index, or in one shard's rows of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfeed.shards.format.column_types import with_large_offsets
from shardfeed.shards.format.index import as_numpy


class IndexTable:
    """The rows of whole shards, from the release's row `first` on. Its methods count rows from there.

    The table's columns must be `contiguous`.
    """

    def __init__(self, table: pa.Table, first: int = 0) -> None:
        self.table, self.first = table, first
        self._arrays: dict[str, NDArray[Any]] = {}
        _, bounds, text = self.table["key"].chunk(0).buffers()
        self._key_bounds, self._key_text = np.frombuffer(bounds, np.int64), np.frombuffer(text, np.uint8)

    def __len__(self) -> int:
        return len(self.table)

    def array(self, name: str) -> NDArray[Any]:
        """Return a column of integers, read-only and not copied. Nulls read as -1, or as 0 in a checksum."""
        if name not in self._arrays:
            column = self.table[name].chunk(0)
            self._arrays[name] = np.frombuffer(column.buffers()[1], str(column.type), len(column))
        return self._arrays[name]

    def values(self, name: str, rows: NDArray[Any]) -> NDArray[Any] | list[str | None]:
        """Return any column's values for some rows, in the types of a batch. Nulls are -1, NaN, False or None."""
        column = self.table[name].chunk(0)
        if pa.types.is_integer(column.type):
            return np.asarray(self.array(name)[rows], np.int64)
        if pa.types.is_large_string(column.type):
            return list(column.take(rows).to_pylist())
        return np.array(as_numpy(column.take(rows), np.nan if pa.types.is_floating(column.type) else False))

    def bounds(self, column: str) -> NDArray[Any]:
        """Return the first row of each `shard`, `block` or `run`, and then the number of rows."""
        numbers = self.array(column)
        return self.derived(
            f"bounds {column}",
            lambda: np.searchsorted(numbers, np.arange(numbers[0], numbers[-1] + 2, dtype=numbers.dtype)),
        )

    def derived(self, name: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return an array that follows from these rows, made once."""
        if name not in self._arrays:
            self._arrays[name] = make()
        return self._arrays[name]

    @cached_property
    def key_width(self) -> int:
        """The length of all keys if they are equally long, as a conversion's are, and else 0."""
        shortest = self.derived("shortest key", lambda: np.diff(self._key_bounds[: len(self) + 1]).min(keepdims=True))
        width = int(shortest[0])
        return 0 if width * len(self) != self._key_bounds[len(self)] or self._key_bounds[0] else width

    def packed_keys(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the keys as one array of bytes, which is ten times as cheap as `keys`. They need a `key_width`."""
        return np.asarray(self._key_text[: self.key_width * len(self)].view(f"S{self.key_width}")[rows])

    def keys(self, rows: NDArray[Any]) -> list[str]:
        """Return the keys, straight from the buffers. Arrow's `take` costs several times as much for a few rows."""
        starts = self._key_bounds[rows]
        lengths = self._key_bounds[rows + 1] - starts + 1  # with room for a zero after each
        ends = np.cumsum(lengths)
        text = self._key_text.take(np.arange(lengths.sum()) + np.repeat(starts - ends + lengths, lengths), mode="clip")
        text[ends - 1] = 0
        return str(text.data, "utf-8").split("\0")[:-1]


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    if (large := with_large_offsets(column.type)) != column.type:
        column = column.cast(large)
    if not pa.types.is_integer(column.type) or not column.null_count:
        return column.combine_chunks()
    # Arrow leaves the values under nulls undefined; `array` promises -1 there. All is done with buffers, since a
    # Python or NumPy value would make pyarrow import pandas, which delays the first batch by 0.3 s.
    byte = b"\xff" if pa.types.is_signed_integer(column.type) else b"\0"
    filling = pa.py_buffer(byte * (len(column) * column.type.byte_width))
    whole = column.combine_chunks()
    values = pc.coalesce(whole, pa.Array.from_buffers(column.type, len(column), [None, filling]))
    valid = pc.invert(whole.is_null())  # which has no offset, as `is_valid` may
    return pa.Array.from_buffers(column.type, len(column), [valid.buffers()[1], values.buffers()[1]])
