"""Building a catalog's entries, for sources that find their samples one by one."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_CHUNK = 8192
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


class Rows:
    """Rows go into Arrow a few thousand at a time, where they take a tenth of the memory that Python's objects do."""

    def __init__(self, columns: Mapping[str, pa.DataType]) -> None:
        self._schema = pa.schema(columns)
        self._batches: list[pa.RecordBatch] = []
        self._pending: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return sum(map(len, self._batches)) + len(self._pending)

    def add(self, *values: Any) -> None:
        self._pending.append(values)
        if len(self._pending) == _CHUNK:
            self._flush()

    def table(self) -> pa.Table:
        self._flush()
        return pa.Table.from_batches(self._batches, self._schema)

    def _flush(self) -> None:
        if self._pending:
            self._batches.append(pa.record_batch(list(zip(*self._pending, strict=True)), self._schema))
        self._pending = []


def as_text(name: bytes) -> str:
    """A key or file name, which need not be UTF-8."""
    return name.decode(errors="backslashreplace")


def naturally(name: str) -> tuple[list[Any], str]:
    """A key that sorts `frame2` before `frame10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))], name


def all_match(texts: pa.ChunkedArray, pattern: str) -> bool:
    """True also if all are null."""
    return pc.all(pc.match_substring_regex(texts, pattern)).as_py() is not False


def with_identities(entries: pa.Table, column: str = "_identity", named: bool = False) -> pa.Table:
    """Replace a column of text by `identity`, and `identity_name` if it holds names.

    Whole numbers, written plainly, are the identities themselves. Anything else, `007` too, is a name, and names
    are numbered in sorted order.
    """
    texts, entries = entries[column], entries.drop_columns(column)
    if not named and all_match(texts, _INTEGER):
        return entries.append_column("identity", texts.cast(pa.int64()))
    numbers = pc.index_in(texts, texts.drop_null().unique().sort())
    return entries.append_column("identity", numbers.cast(pa.int64())).append_column("identity_name", texts)


def in_natural_order(entries: pa.Table) -> pa.Table:
    """By `source_key`, with 2 before 10 if all keys are numbers."""
    keys = entries["source_key"]
    if not all_match(keys, r"^\d+$"):
        return entries.sort_by("source_key")
    order = pa.table({"length": pc.binary_length(keys), "key": keys})
    return entries.take(pc.sort_indices(order, [("length", "ascending"), ("key", "ascending")]))
