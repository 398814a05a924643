"""The cache's files. An entry holds one field's members for one block, end to end, and is named after that content."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from .shard_list import ShardList


@dataclass(frozen=True)
class CachedPlaces:
    """Where some members would lie in the cache."""

    folder: str
    firsts: NDArray[Any]  # the entry's first sample, counted within its shard
    counts: NDArray[Any]  # the entry's samples
    positions: NDArray[Any]  # of the member in the entry


@lru_cache(4096)
def entry_name(shard_sha256: str, field: str, first: int, count: int) -> str:
    return hashlib.sha256(f"{shard_sha256} {field} {first} {count}".encode()).hexdigest()[:32]


class Entries:
    """The entries that hold one field's members for a step."""

    def __init__(self, places: CachedPlaces, field: str, shards: NDArray[Any], files: ShardList) -> None:
        self._places, self._field, self._shards, self._files = places, field, shards, files

    def read(self, sizes: list[int]) -> list[bytes | None]:
        """None for what is not there. Nothing is checked."""
        places, positions = self._places, self._places.positions.tolist()
        by_entry: dict[tuple[int, int, int], list[int]] = {}
        entries = zip(self._shards.tolist(), places.firsts.tolist(), places.counts.tolist(), strict=True)
        for place, entry in enumerate(entries):
            if sizes[place] >= 0:
                by_entry.setdefault(entry, []).append(place)
        found: list[bytes | None] = [None] * len(sizes)
        for entry, members in by_entry.items():
            with suppress(OSError):
                file = os.open(self._path(*entry), os.O_RDONLY)
                try:
                    for place in members:
                        found[place] = os.pread(file, sizes[place], positions[place])
                finally:
                    os.close(file)
        return found

    def mend(self, place: int, data: bytes) -> None:
        """Write a member's right bytes into its entry, if there is one."""
        places = self._places
        path = self._path(self._shards[place], places.firsts[place], places.counts[place])
        with suppress(OSError), open(path, "r+b") as file:
            file.seek(places.positions[place])
            file.write(data)

    def _path(self, shard: int, first: int, count: int) -> str:
        return f"{self._places.folder}/{entry_name(self._files[shard].sha256, self._field, first, count)}"
