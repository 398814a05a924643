"""The interface between a source format and the converter."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from shardfeed.shards.format.fields import Member
from shardfeed.shards.storage.store import Store

Entry = dict[str, Any]  # a row of a catalog


class Input(NamedTuple):
    """A file or folder that a command reads, and so must not write to."""

    store: Store
    name: str = ""


@dataclass(frozen=True, slots=True)
class Damage:
    """Something in the source that cannot be converted."""

    key: str
    reason: str

    def order(self) -> tuple[int, str, str]:
        return len(self.key), self.key, self.reason


@dataclass(slots=True)
class Sample:
    """One sample's content. Plain `bytes` in `fields` are an encoded image. `metadata` goes into KEY.json.

    `kinds` declares what some fields are, as the option `kind` does: `{"seg": "mask"}`.
    """

    fields: Mapping[str, bytes | Member]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    kinds: Mapping[str, str] | None = None


@dataclass
class Catalog:
    """What a source holds, without the content.

    `entries` has a row a sample, always in the same order. Its columns:

    - `source_key` (text) and `size` (about how many bytes the sample has) are required;
    - `identity`, `group` and `position` (integers) and `identity_name` (text) are optional;
    - those whose names start with `_` are the source's own notes, such as offsets;
    - all others go into the index and into KEY.json.

    `stamp` must change whenever the content may have. Without one, a resumed conversion reads the source again
    to see that it is unchanged.

    `changed` is asked during the conversion and at its end. It returns the name of something that has changed since
    the listing, which stops the conversion, or else None.

    `classes` has the name of each identity that the source declares. One without samples then keeps its label.
    """

    entries: pa.Table
    damage: list[Damage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stamp: str | None = None
    changed: Callable[[], str | None] | None = None
    classes: Mapping[int, str] = field(default_factory=dict)


@runtime_checkable
class Source(Protocol):
    """A data set to convert. It is pickled for each shard's task, so it should hold paths, not open files or data."""

    def catalog(self) -> Catalog:
        """List the samples. Called once, in the main process."""

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        """One answer for each entry, in their order. Raise if reading fails: that is no fault of the sample."""


def narrowed(source: Source, entries: pa.Table) -> Source:
    """What to send to the task that reads `entries`. A source of many files must not send their list to every task."""
    return source.for_entries(entries) if hasattr(source, "for_entries") else source
