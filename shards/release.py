"""An opened release: its store, its manifest and its tables."""

import io
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardfeed.shards.format.index import digest as table_digest
from shardfeed.shards.format.manifest import IDENTITIES, INDEX, MANIFEST, Manifest
from shardfeed.shards.format.mapped import MappedIndex
from shardfeed.shards.format.release_id import compute_id
from shardfeed.shards.storage.retry import MissingError, StorageError
from shardfeed.shards.storage.store import CLAIM, Store

from .errors import DataError, ShardfeedError
from .reader import MemberReader, Members


class WrongIdError(DataError):
    """A release's content does not hash to the id in its manifest."""


class Release:
    def __init__(self, store: Store, manifest: Manifest | None = None) -> None:
        self.store = store
        self.manifest = manifest or _opened_manifest(store)
        if manifest is None and store.web:
            store.read_spans([(MANIFEST, 1, 1)])  # shows whether the server has ranges

    def __reduce__(self) -> tuple[Any, ...]:
        return Release, (self.store, self.manifest)

    @cached_property
    def index(self) -> MappedIndex:
        return MappedIndex(self.manifest.file(INDEX).sha256, partial(self._fetch, INDEX))

    @cached_property
    def identities(self) -> pa.Table:
        file = io.BytesIO()
        self._fetch(IDENTITIES, file)
        return pq.ParquetFile(pa.BufferReader(file.getvalue())).read(use_threads=False)

    @cached_property
    def block_sizes(self) -> NDArray[Any]:
        """The bytes of each block, tar's own included."""
        firsts, column = self.index.bounds("block")[:-1], self.index.array
        offsets = np.array([column(f"{field}_offset")[firsts] for field in self.manifest.fields])
        shard_ends = np.cumsum([0, *(shard.size for shard in self.manifest.shards)])
        starts = np.where(offsets < 0, offsets.max(), offsets).min(axis=0) + shard_ends[column("shard")[firsts]]
        return np.asarray(np.diff(starts, append=shard_ends[-1]))

    def check_stated_id(self, expected: str | None) -> None:
        """Raise unless the manifest's id begins with `expected`. Only `check_id` shows that the id is true."""
        if expected is None:
            return
        if not isinstance(expected, str) or len(expected) < 12:
            raise ShardfeedError(f"release_id must be an id, or its first 12 digits or more, not {expected!r}.")
        if not self.manifest.release_id.startswith(expected.lower()):
            raise ShardfeedError(
                f"{self.store.where()} holds the release {self.manifest.release_id}, not {expected}. "
                "Check the path; `shardfeed diff` shows what two releases differ in."
            )

    def check_id(self, expected: str | None = None) -> None:
        """Raise unless the manifest and the tables hash to the stated id. No shard is read."""
        self.check_stated_id(expected)
        manifest = self.manifest
        if self._computed_id() != manifest.release_id:
            raise WrongIdError(
                f"{self.store.where(MANIFEST)} states the id {manifest.release_id}, but the release's content does not "
                "hash to it. The manifest or the index was altered: restore the release from another copy."
            )

    def _computed_id(self) -> str | None:
        """None if the manifest's counts, which the id does not cover, contradict the tables."""
        manifest, table = self.manifest, self.index.table
        bounds = list(accumulate((shard.samples for shard in manifest.shards), initial=0))
        if not bounds[-1] == len(table) == manifest.counts["samples"]:
            return None
        if manifest.counts["identities"] != len(self.identities):
            return None
        row_digests = self.index.derived(
            f"digests {bounds}", lambda: np.array([table_digest(table[start:end]) for start, end in pairwise(bounds)])
        )
        classes = manifest.counts["classes"]
        return compute_id(manifest.shards, manifest.fields, row_digests.tolist(), self.identities, classes)

    def locate(self, field: str, rows: NDArray[Any], keys: list[str] | None = None) -> Members:
        """Where the members of `field` lie for these rows, whose `keys` the caller may know already."""
        column = self.index.array
        return Members(
            field=field,
            keys=self.index.keys(rows) if keys is None else keys,
            shards=column("shard")[rows],
            offsets=column(f"{field}_offset")[rows],
            sizes=column(f"{field}_size")[rows],
            checksums=column(f"{field}_xxh3")[rows],
        )

    def reader(self, shards: Iterable[int] | None = None) -> MemberReader:
        """For those shards alone, if they are given. It is then small enough to send to a worker with each job."""
        numbers = range(len(self.manifest.shards)) if shards is None else shards
        chosen = {number: self.manifest.shards[number] for number in numbers}
        return MemberReader(self.store, chosen, self._ids(), self.manifest.adopted)

    def _ids(self) -> dict[str, str]:
        """The release id that each manifest in the store should have."""
        return {MANIFEST: self.manifest.release_id}

    def _fetch(self, path: str, file: IO[bytes]) -> None:
        """Copy a file of the release, checked against the manifest."""

        def attempt() -> None:
            if self.store.sha256(path, copy_to=file) != self.manifest.file(path).sha256:
                raise DataError(f"{self.store.where(path)} does not match the manifest. Restore it from another copy.")

        self.store.until_sound(attempt)


def read_manifest(store: Store, name: str = MANIFEST) -> Manifest:
    """Raises `MissingError` or `DataError` if there is no sound one."""
    return store.until_sound(lambda: Manifest.from_bytes(store.read(name), store.where(name)))


def manifest_if_any(store: Store, name: str = MANIFEST) -> Manifest | None:
    try:
        return read_manifest(store, name)
    except (MissingError, DataError):
        return None


def _opened_manifest(store: Store) -> Manifest:
    try:
        return read_manifest(store)
    except MissingError:
        raise _no_release(store) from None


def _no_release(store: Store) -> ShardfeedError:
    with suppress(StorageError):
        if store.stat(CLAIM):
            return MissingError(f"{store.where()} is an unfinished conversion. Run `shardfeed convert` to finish it.")
    return MissingError(
        f"{store.where(MANIFEST)} does not exist, so this is no release. "
        "Check the path, or make a release with `shardfeed convert SOURCE OUT`."
    )
