"""Reading members at the index's offsets, each checked against its checksum. Tar headers are never parsed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from .errors import DataError
from .manifest import Manifest
from .storage.store import Store


@dataclass(frozen=True)
class Members:
    """Where one field's members lie, for some samples. A sample that lacks the field has the size -1."""

    keys: list[str]
    shards: NDArray[Any]
    offsets: NDArray[Any]
    sizes: NDArray[Any]
    checksums: NDArray[Any]


class UnreadableError(DataError):
    """Some samples stay unreadable. `reasons` maps their places in the request to what is wrong."""

    def __init__(self, reasons: dict[int, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        first, *others = self.reasons.values()
        return first + (f" {len(others)} more samples of this step are unreadable." if others else "")


class MemberReader:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self._paths = [shard.path for shard in manifest.shards]

    def read(self, wanted: Mapping[str, Members]) -> dict[str, list[bytes | None]]:
        found: dict[str, list[bytes | None]] = {}
        reasons = {}
        for field, members in wanted.items():
            paths = [self._paths[shard] for shard in members.shards.tolist()]
            spans = list(zip(paths, members.offsets.tolist(), members.sizes.tolist(), strict=True))
            places = [place for place, span in enumerate(spans) if span[2] >= 0]
            checksums = members.checksums.tolist()
            found[field] = [None] * len(spans)
            for place, data in zip(places, self._store.read_spans([spans[place] for place in places]), strict=True):
                found[field][place] = data
                if xxh3_64_intdigest(data) != checksums[place]:
                    fault = "is cut short" if len(data) < spans[place][2] else "fails its checksum"
                    reasons[place] = (
                        f"The {field!r} of sample {members.keys[place]} in {self._store.where(paths[place])} {fault}. "
                        "Restore the shard from another copy."
                    )
        if reasons:
            raise UnreadableError(reasons)
        return found
