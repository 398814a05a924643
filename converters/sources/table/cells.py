"""A table as it was read, and the tidying of names and cells that all its formats share."""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import pyarrow as pa

from shardfeed.converters.source import Damage
from shardfeed.converters.sources.listing import valid_text
from shardfeed.shards.errors import ShardfeedError, quoted


@dataclass
class TableFile:
    """The columns hold `text` with nulls for empty cells, `json` values with their tags, or Parquet's own `types`."""

    columns: pa.Table
    holds: Literal["text", "json", "types"] = "text"
    semicolons: bool = False
    damage: list[Damage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@lru_cache(1024)  # JSON Lines repeat the names in every row
def tidy_name(name: str) -> str:
    """`Image Path`, `imagePath` and ` image-path` are all `image_path`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    return "_".join(re.findall(r"[^\W_]+", words))


def tidy_header(cells: list[str], where: object) -> list[str]:
    names = [tidy_name(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ShardfeedError(f"{where} has two columns that are both called {quoted(twice)}. Rename one.")
    return names


def tidy_cell(cell: str) -> str:
    return cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")


def as_cell(value: Any) -> str | None:
    """A value as the text that a CSV would have for it."""
    if value is None:
        return None
    text = tidy_cell(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return valid_text(text) or None


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.string():
        return column
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string())
    return as_cells(column)


def as_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = [pa.array(map(as_cell, chunk.to_pylist()), pa.string()) for chunk in column.chunks]
    return pa.chunked_array(chunks, pa.string())
