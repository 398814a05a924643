"""Checking a stored release against its manifest."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from shardfeed.shards.errors import DataError, ShardfeedError, listed
from shardfeed.shards.format.manifest import MANIFEST, StoredFile
from shardfeed.shards.index_file import IndexFile, check_part
from shardfeed.shards.release import Release, WrongIdError
from shardfeed.shards.storage.retry import MissingError
from shardfeed.shards.storage.store import Store

T = TypeVar("T")

_SPANS_AT_ONCE = 256


class VerificationError(DataError):
    """`verify` has found damage, or a difference from the source.

    Attributes:
        problems: A line for each damaged file, or for each kind of difference.
        keys: The keys of all samples concerned.

    Example:
        >>> try:
        ...     checked = sf.verify("faces/")
        ... except sf.VerificationError as error:
        ...     print(error.problems, error.keys)
    """

    def __init__(self, problems: list[str], keys: list[str], advice: str) -> None:
        super().__init__(problems, keys, advice)
        self.problems, self.keys, self._advice = problems, keys, advice

    def __str__(self) -> str:
        return "\n".join(["The release fails its check:", *(f"  {line}" for line in self.problems), self._advice])


Run = Callable[[str, Sequence[Callable[[], Any]], Sequence[int]], Iterable[tuple[int, Any]]]


def _one_by_one(title: str, jobs: Sequence[Callable[[], Any]], samples: Sequence[int]) -> Iterator[tuple[int, Any]]:
    return ((number, job()) for number, job in enumerate(jobs))


def check_files(release: Release, files: list[StoredFile], every_byte: bool, run: Run = _one_by_one) -> None:
    """Check `files`, which begin with the shards, and then the id.

    `run(title, jobs, samples)` gives each job's number and result, in any order. A job is for so many samples.
    Raises `VerificationError` once all files have been looked at.
    """
    manifest, problems, keys = release.manifest, [], []

    def job(file: StoredFile) -> Callable[[], str | None]:
        store, name = release.store.locate(file.path)
        return partial(_with_own_store, fault_of, store, replace(file, path=name), every_byte)

    faults = dict(run("Checking", list(map(job, files)), [getattr(file, "samples", 0) for file in files]))
    for number, file in enumerate(files):
        if (fault := faults[number]) and number < len(manifest.shards):
            lost = _damaged_samples(release, number)
            keys += lost or []
            if lost is not None:
                fault += f"; {len(lost):,} damaged samples" + (f": {listed(lost, 8)}" if lost else "")
        problems += [f"{file.path} {fault}"] if fault else []
    if problems:
        advice = "`shardfeed copy` from a sound copy mends it. `shardfeed index RELEASE` rebuilds a lost index."
        raise VerificationError(problems, keys, advice)

    def check_parts(parts: list[IndexFile]) -> None:
        store, bounds = release.store.locate(MANIFEST)[0], release.shard_bounds
        samples = [int(bounds[each.shards.stop] - bounds[each.shards.start]) for each in parts]
        list(run("Checking the index", [partial(_with_own_store, check_part, store, each) for each in parts], samples))

    try:
        release.check_id(check_parts)
    except WrongIdError:
        problem = f"the content does not hash to the id in {MANIFEST}, {manifest.release_id}"
        raise VerificationError([problem], [], "It was altered. Restore the release from another copy.") from None


def _with_own_store(job: Callable[..., T], store: Store, *arguments: Any) -> T:
    """Stores are not shared between threads."""
    return job(copy.copy(store), *arguments)


def fault_of(store: Store, file: StoredFile, every_byte: bool) -> str | None:
    if not (stat := store.stat(file.path)):
        return "is missing"
    if stat.size != file.size:
        return f"has {stat.size:,} bytes, not {file.size:,}"
    if not every_byte:
        return None
    seen = {file.sha256}

    def settled_digest() -> str:
        """An answer can be garbled on the way, but not twice alike."""
        if (digest := store.sha256(file.path)) not in seen:
            seen.add(digest)
            raise DataError(f"{store.where(file.path)} does not match its SHA-256.")
        return digest

    with suppress(DataError):
        if store.until_sound(settled_digest) == file.sha256:
            return None
    return "does not match its SHA-256"


def _damaged_samples(release: Release, shard: int) -> list[str] | None:
    """None if the index cannot be read either."""
    try:
        rows = np.arange(*release.shard_bounds[shard : shard + 2])
        keys = release.find(rows).keys()
    except ShardfeedError:
        return None
    try:
        return sorted({key for field in release.manifest.fields for key in _bad_members(release, field, rows, shard)})
    except MissingError:
        return keys


def _bad_members(release: Release, field: str, rows: np.typing.NDArray[np.int64], shard: int) -> Iterator[str]:
    rows, path = rows[release.find(rows).array(f"{field}_size") >= 0], release.manifest.shards[shard].path
    for start in range(0, len(rows), _SPANS_AT_ONCE):
        members = release.locate(field, release.find(rows[start : start + _SPANS_AT_ONCE]))
        spans = [(path, *span) for span in zip(members.offsets.tolist(), members.sizes.tolist(), strict=True)]
        for key, data, checksum in zip(members.keys, release.store.read_spans(spans), members.checksums, strict=True):
            if xxh3_64_intdigest(data) != checksum:
                yield key
