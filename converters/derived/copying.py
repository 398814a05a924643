"""Copying a release from one store to another."""

import copy
import hashlib
import posixpath
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ...shards.errors import DataError
from ...shards.manifest import FORMAT, IDENTITIES, INDEX, MANIFEST, SKIPPED, SUMS, Manifest, StoredFile, shard_path
from ...shards.publishing import PUBLISHED, sums
from ...shards.release import Release
from ...shards.storage.store import Store
from ...shards.verifying import fault_of
from ..destination import Destination, check_apart
from ..progress import phase
from .deriving import Deriving

_AT_ONCE = 4


def copy_release(release: Release, deriving: Deriving) -> Manifest:
    """Each file is checked as it is read, and read back once it is written. What is there and sound is left alone."""
    check_apart(release.store, out := deriving.out)
    manifest = _self_contained(release.manifest)
    originals = {file.sha256: file.path for file in (*release.manifest.shards, *release.manifest.files)}
    destination = Destination(out, {"format": FORMAT, "catalog": manifest.release_id, "command": "copy"})
    with out.writing():
        if (there := destination.manifest()) is None or there.release_id != manifest.release_id:
            if there and not deriving.overwrite:
                raise destination.occupied(f"another release ({there.release_id[:12]})")
            destination.claim(deriving.overwrite)
        else:  # it is here, and may need mending
            destination.put_claim()

        def copied(file: StoredFile) -> int:
            own = replace(destination, store=copy.copy(out))  # stores are not shared between threads
            _copy_file(copy.copy(release.store), originals[file.sha256], own, file)
            return getattr(file, "samples", 0)

        threads = ThreadPoolExecutor(deriving.workers or _AT_ONCE)
        try:
            with phase("Copying", manifest.counts["samples"], deriving.progress) as advance:
                for samples in threads.map(copied, (*manifest.shards, *manifest.files)):
                    advance(samples)
        finally:
            threads.shutdown(cancel_futures=True)
        small = {SUMS: sums(manifest)} if manifest.published else {}
        for name, content in (small | {MANIFEST: manifest.to_bytes()}).items():
            with destination.create(name) as scratch:
                scratch.write(content)
        destination.tidy(manifest)
    return manifest


def _copy_file(source: Store, name: str, destination: Destination, file: StoredFile) -> None:
    problem = ""
    for _ in range(source.retry.attempts):
        if not (fault := fault_of(destination.store, file, every_byte=True)):
            return
        problem = f"{destination.store.where(file.path)} {fault} after it was written. Check the storage."
        digest = hashlib.sha256()
        with destination.store.scratch() as scratch:
            for piece in source.stream(name):
                digest.update(piece)
                scratch.write(piece)
            if digest.hexdigest() == file.sha256:
                destination.commit(file.path, scratch)
                continue
        problem = f"{source.where(name)} is damaged. Restore it, and run this again."
        if not source.remote:
            break
    if fault_of(destination.store, file, every_byte=True):
        raise DataError(problem)


def _self_contained(manifest: Manifest) -> Manifest:
    """Nothing is written outside the destination: shards that were adopted elsewhere move in, and are not published."""
    files = [file for file in manifest.files if file.path in (INDEX, IDENTITIES, SKIPPED, *PUBLISHED)]
    if not any(posixpath.normpath(shard.path).startswith((".", "/")) for shard in manifest.shards):
        return replace(manifest, files=files)
    shards = [replace(shard, path=shard_path(number)) for number, shard in enumerate(manifest.shards)]
    return replace(manifest, shards=shards, files=[f for f in files if f.path not in PUBLISHED], published=None)
