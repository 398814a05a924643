"""Bytes to text, for all files that people write: tables, lists and captions."""

import codecs
import io
from pathlib import Path

from shardfeed.shards.errors import DataError, ShardfeedError

_DETECTED = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def encoding_of(data: bytes, given: str | None) -> str:
    import chardet  # most workers never need it

    found = given or chardet.detect(data, include_encodings=_DETECTED, max_bytes=len(data) + 1)["encoding"]
    if not found:
        raise DataError("it is not text in UTF-8, UTF-16 or Windows-1252; name its encoding with --encoding")
    return codecs.lookup(found).name


def is_a_guess(encoding: str, given: str | None) -> bool:
    """Nearly any bytes are valid Windows-1252."""
    return encoding == "cp1252" and not given


def decoded(data: bytes, encoding: str) -> str:
    """With one kind of line end, and no byte-order mark."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise DataError(f"it is not {encoding} ({error}); name its encoding with --encoding") from None


def read_list(path: Path, encoding: str | None = None) -> list[str]:
    """One entry a line."""
    try:
        data = path.read_bytes()
        text = decoded(data, encoding_of(data, encoding))
    except (OSError, DataError) as error:
        raise ShardfeedError(f"Cannot read the list {path} ({error}). Give UTF-8 text, one entry a line.") from None
    if not (entries := [line.strip() for line in text.split("\n") if line.strip()]):
        raise ShardfeedError(f"The list {path} is empty. Give one entry a line.")
    return entries
