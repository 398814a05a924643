"""The pairs that `duplicates` lists: exact copies from the index, and near ones from the hashes of the others."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfeed.converters.derived.copies import picture_fields
from shardfeed.converters.destination.overlap import check_no_release_file
from shardfeed.kinds.image import Image
from shardfeed.pipelines.data.view import View
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import ShardfeedError, counted, listed
from shardfeed.shards.format.index import key_order
from shardfeed.shards.release import Release
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.locations import Location, is_url

from .duplicates import contents_of, first_copies, have_pictures
from .hash_search import distances, nearest_in, originals_among
from .picture_hash import Hashes


@dataclass(frozen=True)
class Pictures:
    """The samples of one release that are compared, with the largest first, and equal ones in their keys' order."""

    release: Release
    fields: Sequence[str]
    rows: Integers

    @classmethod
    def of(cls, view: View, fields: Sequence[str]) -> "Pictures":
        index = view.index
        rows = np.arange(len(view)) if view.rows is None else np.unique(view.rows)
        rows = rows[np.any([have_pictures(view.release, field, rows) for field in fields], axis=0)]
        rows = rows[key_order(index.table["key"].take(rows))]
        widths, heights = ([index.array(f"{field}_{side}")[rows] for field in fields] for side in ("width", "height"))
        pixels = np.multiply(widths, heights, dtype=np.int64).max(axis=0)
        return cls(view.release, fields, rows[np.argsort(-pixels, kind="stable")])

    def contents(self) -> NDArray[np.int64]:
        return contents_of(self.release, self.fields, self.rows)

    def keys(self, places: Integers) -> pa.ChunkedArray:
        return self.release.index.table["key"].take(self.rows[places]).cast(pa.string())


@dataclass(frozen=True)
class Nearness:
    """How near copies are found."""

    hashes_of: Callable[[Release, Sequence[str], Integers], Hashes]
    limit: int

    def hashes(self, pictures: Pictures, firsts: Integers) -> Hashes:
        """Return each sample's hash. `firsts` has the first exact copy of each, and only that one is read."""
        distinct, places = np.unique(firsts, return_inverse=True)
        return self.hashes_of(pictures.release, pictures.fields, pictures.rows[distinct])[places]


def pairs_in(views: Sequence[View], field: str | None, near: Nearness | None) -> pa.Table:
    """Return the pairs within one view, or between two."""
    fields = _compared_fields(views, field, near is not None)
    sides = [Pictures.of(view, own) for view, own in zip(views, fields, strict=True)]
    a, b, apart = _within(sides[0], near) if len(sides) == 1 else _between(sides[0], sides[1], near)
    pairs = pa.table({"key_a": sides[0].keys(a), "key_b": sides[-1].keys(b), "distance": apart})
    return pairs.sort_by([(name, "ascending") for name in ("distance", "key_a", "key_b")])


def _within(pictures: Pictures, near: Nearness | None) -> tuple[Integers, Integers, Integers]:
    """Pair each copy with the sample to keep."""
    originals = first_copies(pictures.contents())
    places = np.arange(len(originals))
    apart: Integers = np.zeros(len(originals), np.int64)
    if near:
        hashes = near.hashes(pictures, originals)
        distinct, own = np.unique(originals, return_inverse=True)
        originals = distinct[originals_among(hashes[distinct], near.limit)][own]
        apart = distances(hashes, hashes[originals])
    is_copy = originals != places
    return originals[is_copy], places[is_copy], apart[is_copy]


def _between(one: Pictures, other: Pictures, near: Nearness | None) -> tuple[Integers, Integers, Integers]:
    """Pair each sample of either side with its nearest copy on the other."""
    contents = one.contents(), other.contents()
    in_other, in_one = _equal_in(contents[1], contents[0]), _equal_in(contents[0], contents[1])
    if near:
        ours, theirs = near.hashes(one, first_copies(contents[0])), near.hashes(other, first_copies(contents[1]))
        for found, hashes, others in ((in_other, ours, theirs), (in_one, theirs, ours)):
            found[found < 0] = nearest_in(others, hashes[found < 0], near.limit)
    a = np.concatenate([np.flatnonzero(in_other >= 0), in_one[in_one >= 0]])
    b = np.concatenate([in_other[in_other >= 0], np.flatnonzero(in_one >= 0)])
    a, b = np.unique([a, b], axis=1)
    return a, b, distances(ours[a], theirs[b]) if near else np.zeros(len(a), np.int64)


def _equal_in(others: NDArray[np.int64], contents: NDArray[np.int64]) -> Integers:
    """Return, for each of `contents`, the place of the first of `others` that is equal to it, or else -1."""
    count = others.shape[1]
    firsts = first_copies(np.concatenate([others, contents], axis=1))[count:]
    return np.where(firsts < count, firsts, -1)


def _compared_fields(views: Sequence[View], field: str | None, near: bool) -> list[list[str]]:
    """Return each view's fields. Of samples with several pictures, two views compare the shared ones, or the first."""
    usual = [picture_fields(view.release) if field is None else [field] for view in views]
    shared = [name for name in usual[0] if name in usual[-1]]
    fields = [(shared or own[:1]) if _has_several(view, own) else own for view, own in zip(views, usual, strict=True)]
    for view, own in zip(views, fields, strict=True):
        if not own or own[0] not in view.kinds:
            lacking = f"field {field!r}" if own else "pictures"
            raise ShardfeedError(f"{view.name} has no {lacking}. Name one of {listed(view.kinds)} with --field.")
        if near and (kind := view.kinds[own[0]]) != Image.name:
            raise ShardfeedError(
                f"--near compares images, and the field {own[0]!r} of {view.name} is of the kind {kind}. "
                "Leave --near out to find its exact copies."
            )
    return fields


def _has_several(view: View, fields: Sequence[str]) -> bool:
    """Return whether a sample has more than one of the fields. After a merge, each may have another."""
    return len(fields) > 1 and int(np.sum([view[f"{field}_size"] >= 0 for field in fields], axis=0).max()) > 1


def checked_path(out: Location, views: Sequence[View]) -> Path:
    """Return the file to save the pairs in. It is checked before the pictures are read, which may take hours."""
    path = Path(out).expanduser().resolve()
    is_no_file = is_url(str(out)) or (path.exists() and not path.is_file())
    if is_no_file or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ShardfeedError(f"Cannot write {out}. With --out, name a file in a local folder that you may write to.")
    for view in views:
        check_no_release_file(path, view.release)
    return path


def save(pairs: pa.Table, path: Path) -> None:
    folder = FolderStore(path.parent)
    folder.write(path.name, _as_csv(pairs).encode())
    folder.tidy()


def csv_lines(pairs: pa.Table) -> list[str]:
    return _as_csv(pairs).splitlines()


def count_lines(pairs: pa.Table) -> Iterator[str]:
    yield f"Found {counted(len(pairs), 'pair')}."


def _as_csv(pairs: pa.Table) -> str:
    """Arrow's writer would quote the keys, which `cut` then leaves in."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(pairs.column_names)
    writer.writerows(zip(*pairs.to_pydict().values(), strict=True))
    return text.getvalue()
