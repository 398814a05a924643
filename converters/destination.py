"""The place that a conversion writes to: what may be there already, and whose it is.

A conversion claims the place by writing its recipe (a digest of the catalog, and the options) to one file. All runs
of one recipe write the same bytes, so they may overlap and resume each other. Buckets have no locks, so files are
created only where none exists, or else after another look at the claim: a run that lost it cannot spoil its successor.
Two sources can have one catalog and other content, so a second file has the source's stamp, and counts as the claim.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

from ..shards.errors import DataError, ShardfeedError, differences, listed
from ..shards.manifest import IDENTITIES, INDEX, MANIFEST, SHARD_PATH, SKIPPED, SUMS, Manifest
from ..shards.publishing import PUBLISHED
from ..shards.storage.retry import MissingError
from ..shards.storage.store import CLAIM, UNFINISHED, Store
from .options import Limits
from .receipts import Receipt
from .source import Damage

_OVERWRITE = "Choose another place, or pass --overwrite"


@dataclass(frozen=True)
class Destination:
    store: Store
    recipe: dict[str, Any]
    vouched: bytes | None = None  # what `vouch_for_source` wrote

    def manifest(self) -> Manifest | None:
        """Of the release that is here, if it can be read."""
        try:
            return Manifest.from_bytes(self.store.read(MANIFEST), self.store.where(MANIFEST))
        except (MissingError, DataError):
            return None

    def finished_before(self) -> Manifest | None:
        """The release that is here, if this recipe made it. Raises if another did."""
        if not self.store.stat(MANIFEST):
            return None
        if (manifest := self.manifest()) is None:
            raise self.occupied("a manifest.json that is damaged or not shardfeed's")
        if manifest.made.get("recipe") != self.recipe:
            raise self.occupied(f"another release ({self._changes(manifest.made.get('recipe'))})")
        return manifest

    def claim(self, overwrite: bool) -> bool:
        """Make the place ours. True if an earlier run of this recipe had claimed it."""
        claimed, names = self._claimed(), [name for name, _ in self.store.list()]
        if claimed == self.recipe:
            # Half-written files of a killed run would take the room that a full disk has just been given.
            self.store.delete(name for name in names if _unfinished(name) and name.endswith(".tmp"))
            self.store.delete([MANIFEST] if overwrite else [])
            return True
        if overwrite:
            self.clear(names)
        elif claimed is not None:
            raise self.occupied(f"another unfinished conversion ({self._changes(claimed)})")
        elif others := sorted(name for name in names if not _harmless(name)):
            raise self.occupied(listed(others, limit=3))
        self.put_claim()
        return False

    def put_claim(self) -> None:
        with self.store.scratch() as file:
            file.write(json.dumps(self.recipe).encode())
            if not self.store.put(CLAIM, file, replace=False):
                self._check_claim()

    def clear(self, names: list[str]) -> None:
        """Remove those of `names` that a release or a conversion consists of."""
        published = (*PUBLISHED, SUMS) if (manifest := self.manifest()) and manifest.published else ()
        # These two go first, so that a kill leaves nothing that passes for a release or invites a resume.
        self.store.delete([MANIFEST, CLAIM])
        ours = (INDEX, IDENTITIES, SKIPPED, *published)
        self.store.delete(name for name in names if name in ours or SHARD_PATH.fullmatch(name) or _unfinished(name))

    def occupied(self, by: str) -> ShardfeedError:
        return ShardfeedError(f"{self.store.where()} holds {by}. {_OVERWRITE} to write a release there anyway.")

    def lost(self) -> ShardfeedError:
        return ShardfeedError(
            f"Another conversion has taken over or finished {self.store.where()}. "
            "Wait for it to end, and run this again."
        )

    def commit(self, name: str, file: IO[bytes]) -> None:
        self._check_claim()
        if not self.store.put(name, file, replace=False):
            self._check_claim()
            self.store.put(name, file)

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        with self.store.scratch() as file:
            yield file
            self.commit(name, file)

    def save_receipt(self, number: int, receipt: Receipt) -> None:
        with self.store.scratch() as file:
            file.write(receipt.to_bytes())
            self._check_claim()
            self.store.put(self._note(f"{number:06d}.receipt"), file)

    def receipt(self, number: int) -> Receipt:
        name = self._note(f"{number:06d}.receipt")
        for _ in range(self.store.retry.attempts):
            try:
                if receipt := Receipt.from_bytes(self.store.read(name)):
                    return receipt
            except MissingError:
                raise self.lost() from None
        self.store.delete([name])
        raise DataError(f"{self.store.where(name)} is damaged. Run this again, and its shard will be redone.")

    def save_damage(self, damage: list[Damage]) -> str:
        """Keep the list of bad records for the user to read, and say where."""
        name = f"{UNFINISHED}/damage.jsonl"
        with self.store.creating(name) as file:
            file.writelines(json.dumps(asdict(item)).encode() + b"\n" for item in damage)
        return self.store.where(name)

    def finished_shards(self, count: int, limits: Limits) -> dict[int, int]:
        """The source digests of the shards that an earlier run finished, by number."""
        sizes = dict(self.store.list())
        digests = {}
        for number in range(count):
            if self._note(f"{number:06d}.receipt") in sizes:
                try:
                    receipt = self.receipt(number)
                except DataError:
                    continue
                shard = receipt.written.shard
                if receipt.holds_under(limits) and (not shard.samples or sizes.get(shard.path) == shard.size):
                    digests[number] = receipt.source_digest
        return digests

    def source_vouched_for(self, stamp: str | None) -> bool:
        """Whether the receipts are known to be of the source in its present state."""
        return stamp is not None and self._vouched() == _mark(stamp)

    def vouch_for_source(self, stamp: str | None) -> "Destination":
        """Note that the receipts are of this state of the source. The answer stops writing once another is noted."""
        mark = _mark(uuid.uuid4().hex if stamp is None else stamp)
        self.store.write(self._note("source"), mark)
        return replace(self, vouched=mark)

    def tidy(self, manifest: Manifest) -> None:
        """Remove our notes, and shards that the finished release does not list."""
        kept = {shard.path for shard in manifest.shards}
        names = [name for name, _ in self.store.list()]
        self.store.delete(n for n in names if _unfinished(n) or (SHARD_PATH.fullmatch(n) and n not in kept))

    def _claimed(self) -> Any:
        for _ in range(self.store.retry.attempts):
            try:
                return json.loads(self.store.read(CLAIM))
            except MissingError:
                return None
            except ValueError:  # perhaps garbled on the way
                continue
        return {}

    def _check_claim(self) -> None:
        # A bucket's answer can be garbled on the way, so one mismatch proves nothing.
        if not any(self._claimed() == self.recipe and self._still_vouched() for _ in range(3)):
            raise self.lost()

    def _still_vouched(self) -> bool:
        return self.vouched is None or self._vouched() == self.vouched

    def _vouched(self) -> bytes | None:
        try:
            return self.store.read(self._note("source"))
        except MissingError:
            return None

    def _note(self, name: str) -> str:
        recipe = hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:16]
        return f"{UNFINISHED}/{recipe}-{name}"

    def _changes(self, other: Any) -> str:
        if not isinstance(other, dict) or other.get("catalog") != self.recipe["catalog"]:
            return "of another source, or the source has changed"
        return differences(other, self.recipe)


def check_apart(source: Store, out: Store) -> None:
    origin, place = (each.where() if each.remote else os.path.realpath(each.where()) for each in (source, out))
    if Path(place).is_relative_to(origin) or Path(origin).is_relative_to(place):
        raise ShardfeedError(
            f"The release {place} and the source {origin} overlap, and a source is never written to. "
            "Put the release in a folder of its own, outside the source."
        )


def _mark(stamp: str) -> bytes:
    return hashlib.sha256(ascii(stamp).encode()).hexdigest().encode()


def _unfinished(name: str) -> bool:
    return name.startswith(f"{UNFINISHED}/")


def _harmless(name: str) -> bool:
    return _unfinished(name) or name == ".DS_Store" or name.startswith("lost+found/")
