"""An opened release: its store, its manifest and its tables."""

import hashlib
import io
from contextlib import suppress
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .errors import DataError, ShardfeedError
from .manifest import IDENTITIES, INDEX, MANIFEST, Manifest
from .mapped import MappedIndex
from .reader import MemberReader, Members
from .storage.retry import MissingError, StorageError
from .storage.store import CLAIM, Store


class Release:
    def __init__(self, store: Store, manifest: Manifest | None = None) -> None:
        self.store = store
        self.manifest = manifest or _read_manifest(store)
        if manifest is None and store.where().startswith("http"):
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

    def check_id(self, expected: str | None) -> None:
        if expected is None:
            return
        if not isinstance(expected, str) or len(expected) < 12:
            raise ShardfeedError(f"release_id must be an id, or its first 12 digits or more, not {expected!r}.")
        if not self.manifest.release_id.startswith(expected.lower()):
            raise ShardfeedError(
                f"{self.store.where()} holds the release {self.manifest.release_id}, not {expected}. "
                "Check the path; `shardfeed diff` shows what two releases differ in."
            )

    def locate(self, field: str, rows: NDArray[Any], keys: list[str] | None = None) -> Members:
        """Where the members of `field` lie for these rows, whose `keys` the caller may know already."""
        column = self.index.array
        return Members(
            field=field,
            keys=keys or self.index.keys(rows),
            shards=column("shard")[rows],
            offsets=column(f"{field}_offset")[rows],
            sizes=column(f"{field}_size")[rows],
            checksums=column(f"{field}_xxh3")[rows],
        )

    def reader(self) -> MemberReader:
        return MemberReader(self.store, self.manifest)

    def _fetch(self, path: str, file: IO[bytes]) -> None:
        """Copy a file of the release, checked against the manifest."""
        for failures in range(self.store.retry.attempts if self.store.remote else 1):
            if failures:
                self.store.retry.wait(failures)
            file.seek(0)
            file.truncate()
            digest = hashlib.sha256()
            for piece in self.store.stream(path):
                digest.update(piece)
                file.write(piece)
            if digest.hexdigest() == self.manifest.file(path).sha256:
                return
        raise DataError(f"{self.store.where(path)} does not match the manifest. Restore it from another copy.")


def _read_manifest(store: Store) -> Manifest:
    failures = 0
    while True:
        try:
            return Manifest.from_bytes(store.read(MANIFEST), store.where(MANIFEST))
        except MissingError:
            raise _no_release(store) from None
        except DataError:
            failures += 1
            if not store.remote or failures == store.retry.attempts:
                raise
            store.retry.wait(failures)


def _no_release(store: Store) -> ShardfeedError:
    with suppress(StorageError):
        if store.stat(CLAIM):
            return MissingError(f"{store.where()} is an unfinished conversion. Run `shardfeed convert` to finish it.")
    return MissingError(
        f"{store.where(MANIFEST)} does not exist, so this is no release. "
        "Check the path, or make a release with `shardfeed convert SOURCE OUT`."
    )
