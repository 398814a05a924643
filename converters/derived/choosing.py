"""From what the user names to the rows of a release."""

import operator
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...shards.errors import ShardfeedError, listed
from ...shards.index import as_numpy
from ...shards.release import Release

Mask = NDArray[np.bool_]

_COMPARISONS = {"!=": "not_equal", "<=": "less_equal", ">=": "greater_equal", "==": "equal"}
_COMPARISONS |= {"=": "equal", "<": "less", ">": "greater"}


def read_list(path: Path) -> list[str]:
    """One entry a line."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ShardfeedError(f"Cannot read the list {path} ({error}). Give UTF-8 text, one entry a line.") from None
    if not (entries := [line.strip() for line in text.splitlines() if line.strip()]):
        raise ShardfeedError(f"The list {path} is empty. Give one entry a line.")
    return entries


def of_identities(release: Release, entries: Sequence[str]) -> Mask:
    """By name where identities have names, and else by number."""
    table = release.identities
    known = pc.coalesce(table["name"], table["identity"].cast(pa.string()))
    wanted = pa.array([unicodedata.normalize("NFC", entry) for entry in entries], pa.string())
    _check_known(wanted, as_numpy(pc.is_in(wanted, pc.utf8_normalize(known, "NFC"))), "identities", known)
    labels = as_numpy(table["label"].filter(pc.is_in(pc.utf8_normalize(known, "NFC"), wanted)))
    return np.isin(release.index.array("label"), labels)


def of_keys(release: Release, entries: Sequence[str]) -> Mask:
    """An entry that is no sample's key may be its key in the source."""
    table, wanted = release.index.table, pa.array(entries, pa.large_string())
    others = wanted.filter(pc.invert(pc.is_in(wanted, table["key"])))
    _check_known(others, as_numpy(pc.is_in(others, table["source_key"])), "keys", table["key"])
    return as_numpy(pc.or_(pc.is_in(table["key"], wanted), pc.is_in(table["source_key"], others)))


def where(release: Release, condition: str) -> Mask:
    """Such as `image_width>=256` or `split=train`."""
    table = release.index.table
    match = re.fullmatch(rf"\s*(.+?)\s*({'|'.join(_COMPARISONS)})\s*(.*?)\s*", condition, re.DOTALL)
    if not match or match[1] not in table.column_names:
        raise ShardfeedError(
            f"--where takes a column, one of = != < <= > >=, and a value, not {condition!r}. "
            f"The index has {listed(table.column_names, 30)}."
        )
    column = table[match[1]]
    try:
        value = pa.scalar(match[3]).cast(column.type)
    except pa.ArrowException:
        raise ShardfeedError(f"The column {match[1]!r} holds {column.type}, which {match[3]!r} is not.") from None
    return as_numpy(operator.attrgetter(_COMPARISONS[match[2]])(pc)(column, value), False)


def _check_known(entries: pa.Array, found: Mask, what: str, known: pa.ChunkedArray) -> None:
    if unknown := entries.filter(~found).to_pylist():
        raise ShardfeedError(
            f"The release lacks {len(unknown):,} of the {what}: {listed(unknown, 5)}. "
            f"Its own look like {listed(known[:2].to_pylist())}. Correct the list."
        )
