"""Reading CSV, TSV, JSON Lines and Parquet as people save them, into columns with tidy names."""

import codecs
import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardfeed.converters.source import Damage
from shardfeed.converters.sources.json_values import parse_json
from shardfeed.converters.sources.listing import Rows
from shardfeed.shards.errors import DataError, ShardfeedError, listed

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")

_LINES_TO_HEADER = 50


@dataclass
class TableFile:
    """Text files give columns of text, which `typed` is then False for. Empty cells are null."""

    columns: pa.Table
    typed: bool = False
    semicolons: bool = False
    damage: list[Damage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@lru_cache(1024)  # JSON Lines repeat the names in every row
def tidy_name(name: str) -> str:
    """`Image Path`, `imagePath` and ` image-path` are all `image_path`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    return "_".join(re.findall(r"[^\W_]+", words))


def read_table(path: Path, path_columns: Collection[str], max_nesting: int) -> TableFile:
    """The header is the first row that has one of `path_columns`."""
    with open(path, "rb") as file:
        start = file.read(4096)
    if start.startswith(b"PAR1"):
        try:
            table = pq.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise ShardfeedError(f"{path} is not readable Parquet ({error}). Copy it again.") from None
        return TableFile(table.rename_columns(_tidy_header(table.column_names, path)), typed=True)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ShardfeedError(f"{path} is a workbook or an archive, not text. Unpack it, or save it as CSV.")

    encoding = _encoding(path, start)
    first = start.decode(encoding, "ignore").lstrip()
    if first.startswith("[") and first[1:].lstrip().startswith("{"):
        raise ShardfeedError(f"{path} is one JSON array. Save it as JSON Lines, with one object a line.")
    try:
        if first.startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson"):
            result = _read_json_lines(path, encoding, max_nesting)
        else:
            result = _read_delimited(path, encoding, path_columns)
    except UnicodeError:
        raise ShardfeedError(f"{path} is in an unknown encoding. Save it as UTF-8.") from None
    if encoding == "cp1252":
        result.warnings.append(f"{path.name} is not UTF-8, and was read as Windows-1252. Check its accented letters.")
    return result


def _encoding(path: Path, start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    try:
        with open(path, encoding="utf-8") as file:
            while file.read(1 << 20):
                pass
    except UnicodeError:
        return "cp1252"
    return "utf-8-sig"


def _read_delimited(path: Path, encoding: str, path_columns: Collection[str]) -> TableFile:
    def rows(delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        with open(path, encoding=encoding, newline="") as file:
            lines = (line.replace("\x1a", "") for line in file)  # DOS ends a file with this
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
            try:
                yield from ((reader.line_num, [_tidy_cell(cell) for cell in row]) for row in reader)
            except csv.Error as error:
                if strict:
                    raise ShardfeedError(
                        f"{path} line {reader.line_num} is not valid CSV ({error}). Check its quotation marks."
                    ) from None

    # A title can be a path column's name too, so the widest candidate wins, and the first among equals.
    candidates = [
        (-sum(map(bool, cells)), line, delimiter, cells)
        for delimiter in ",;\t|"
        for line, cells in islice(rows(delimiter, strict=False), _LINES_TO_HEADER)
        if any(tidy_name(cell) in path_columns for cell in cells)
    ]
    if not candidates:
        found = next((cells for _, cells in rows(",", strict=False) if any(cells)), [])
        if not found:
            raise ShardfeedError(f"{path} is empty. Check the path.")
        raise ShardfeedError(
            f"{path} has no header with a column of paths ({listed(path_columns, 4)}); its first row is "
            f"{listed((cell[:40] for cell in found), 6)}. Add a header, or name the column with --path-column."
        )
    _, header_line, delimiter, header = min(candidates)
    names = _tidy_header(header, path)
    table, damage = Rows(dict.fromkeys(names, pa.string())), []
    for line, cells in rows(delimiter, strict=True):
        if line < header_line and sum(map(bool, cells)) >= max(sum(map(bool, header)), 2):
            raise ShardfeedError(
                f"{path} line {line} looks like data, but the header is line {header_line}. Remove one."
            )
        if line <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(names) :]):
            damage.append(Damage(f"line {line}", f"it has {len(cells)} cells, but the header has {len(names)}"))
        else:
            table.add(*(cell or None for cell in [*cells, *[""] * len(names)][: len(names)]))
    columns = table.table()
    unused = [
        name for name, cell in zip(names, header, strict=True) if not cell and columns[name].null_count == len(columns)
    ]
    return TableFile(columns.drop_columns(unused), semicolons=delimiter == ";", damage=damage)


def _read_json_lines(path: Path, encoding: str, max_nesting: int) -> TableFile:
    tables, pending, damage = [], list[dict[str, str | None]](), []

    def flush() -> None:
        names = dict.fromkeys(name for row in pending for name in row)
        tables.append(pa.Table.from_pylist(pending, pa.schema(dict.fromkeys(names, pa.string()))))
        pending.clear()

    with open(path, encoding=encoding) as file:
        for line, text in enumerate(file, start=1):
            if not (text := text.strip().strip("\x1a\ufeff")):
                continue
            try:
                if not isinstance(row := parse_json(text.encode(), max_nesting), dict):
                    raise DataError("the line is not a JSON object")
            except DataError as error:
                damage.append(Damage(f"line {line}", str(error)))
                continue
            pending.append(dict(zip(_tidy_header(list(row), path), map(as_cell, row.values()), strict=True)))
            if len(pending) == 8192:
                flush()
    flush()
    return TableFile(pa.concat_tables(tables, promote_options="default"), damage=damage)


def as_cell(value: Any) -> str | None:
    """A value as the text that a CSV would have for it."""
    if value is None:
        return None
    text = _tidy_cell(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode() or None


def _tidy_cell(cell: str) -> str:
    return cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")


def _tidy_header(cells: list[str], path: Path) -> list[str]:
    names = [tidy_name(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ShardfeedError(f"{path} has two columns that are both called {twice!r}. Rename one.")
    return names
