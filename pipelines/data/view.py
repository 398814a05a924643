"""Some rows of a release, with the columns and labels that the user has given them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardfeed.samplers.mixture import Mixture
from shardfeed.samplers.plan import PLAN_VERSION
from shardfeed.samplers.randomness import Integers, stable_order
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.mixed import MixedRelease
from shardfeed.shards.release import Release

from .added import digest_of, scalars_at, values_of

ROW = "row"  # the column of each sample's place in the view


class OwnClasses(NamedTuple):
    """Of a view whose labels are not the release's."""

    identities: pa.Table
    size: int


@dataclass(frozen=True, eq=False)
class View:
    """To a sampler, these are its `Columns`. `rows` are the release's, or None for all in stored order."""

    release: Release
    rows: Integers | None = None
    weights: list[float] | None = None  # of a mix's parts
    added: Mapping[str, pa.Array] = field(default_factory=dict)  # a value for each of our rows
    classes: OwnClasses | None = None
    plan_version: int = PLAN_VERSION
    _used: set[str] = field(default_factory=set, init=False)  # the added columns that a sampler has asked for

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.release, self.rows, self.weights, self.added, self.classes, self.plan_version)

    def __len__(self) -> int:
        return len(self.release.index) if self.rows is None else len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.added or column == ROW or column in self._stored_names

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column in self.added and isinstance(values := values_of(self._use(column)), np.ndarray) and values.ndim == 1:
            return values
        if self._is_row(column):
            return np.arange(len(self))
        table = self.release.index.table
        numeric = [c.name for c in table.schema if pa.types.is_integer(c.type) or pa.types.is_floating(c.type)]
        if column not in numeric or column in self.added:
            known = listed([*(name for name in self.added if name != column), *numeric], 30)
            raise ShardfeedError(f"The index has no column of numbers called {column!r}. It has {known}.")
        floats = pa.types.is_floating(table[column].type)
        values = as_numpy(table[column], np.nan) if floats else self.release.index.array(column)
        return values if self.rows is None else values[self.rows]

    @cached_property
    def name(self) -> str:
        return ("" if self.rows is None and not self.added else "a view of ") + self.release.store.where()

    @cached_property
    def kinds(self) -> dict[str, str]:
        return self.release.manifest.kinds

    @property
    def run_length(self) -> int:
        return self.release.manifest.layout["run_length"]

    @property
    def block_sizes(self) -> Integers:
        return self.release.block_sizes

    @property
    def num_classes(self) -> int:
        return self.classes.size if self.classes else self.release.manifest.counts["classes"]

    @property
    def mixture(self) -> Mixture | None:
        if self.weights is None or not isinstance(self.release, MixedRelease):
            return None
        return Mixture(list(self.release.parts), np.array(self.weights), self.release.firsts, self.rows)

    @property
    def user_columns(self) -> list[str]:
        added = [name for name in self.added if name not in ("identity", "label")]
        return list(dict.fromkeys([*self.release.manifest.columns, *added]))

    def column(self, name: str) -> pa.Array | pa.ChunkedArray:
        if name not in self:
            raise ShardfeedError(f"The index of {self.name} has no column {name!r}. It has {listed(self.names, 30)}.")
        if name in self.added or self._is_row(name):
            return self._use(name) if name in self.added else pa.array(np.arange(len(self)))
        stored = self.release.index.table[name]
        return stored if self.rows is None else stored.take(self.rows)

    def codes(self, column: str) -> Integers:
        values = self.column(column)
        if pa.types.is_nested(values.type):
            raise ShardfeedError(
                f"The column {column!r} holds lists. Name one with a number or a text for each sample."
            )
        return as_numpy(pc.rank(values, tiebreaker="dense")).astype(np.int64) - 1

    def texts(self, column: str, rows: Integers) -> list[str]:
        if column not in self:
            raise ShardfeedError(f"The index of {self.name} has no column {column!r}. Give the source one.")
        return [str(text) for text in self.values(column, rows)]

    def values(self, column: str, rows: Integers, stored: Integers | None = None) -> Any:
        """For some rows, in the types of a batch. `stored` are the release's rows for them, if the caller has those."""
        if column in self.added:
            return scalars_at(self.added[column], rows)
        if self._is_row(column):
            return rows.astype(np.int64)
        return self.release.index.values(column, self.stored(rows) if stored is None else stored)

    def source_order(self) -> Integers:
        order = as_numpy(pc.sort_indices(self.column("key"))).astype(np.int64)
        if not isinstance(self.release, MixedRelease) or self.plan_version == 1:  # which sorted a mix's parts by name
            return order
        return order[stable_order(np.searchsorted(self.release.firsts, self.stored(order), side="right"))]

    def stored(self, rows: Integers) -> Integers:
        """The release's row numbers for these of ours."""
        return rows if self.rows is None else self.rows[rows]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._stored_names, *self.added]))

    @cached_property
    def table(self) -> pa.Table:
        table = self.release.index.table if self.rows is None else self.release.index.table.take(self.rows)
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(self.added))

    @cached_property
    def identities(self) -> pa.Table:
        """All of the classes, with our own counts."""
        table = self.classes.identities if self.classes else self.release.identities
        if self.rows is None and not self.classes:
            return table
        counts = np.bincount(self["label"] + 1, minlength=self.num_classes + 1)[1:]
        return table.set_column(3, "count", pa.array(counts[as_numpy(table["label"])]))

    @cached_property
    def fingerprint(self) -> str:
        weights = f", with the weights {self.weights}" if self.weights else ""
        labels = f", with the labels {self._digest('label')}" if "label" in self.added else ""
        if self.rows is None:
            return f"all samples{weights}{labels}"
        rows = np.ascontiguousarray(self.rows, "<i8")
        return f"{len(self)} samples ({xxh3_64_hexdigest(rows.data)}){weights}{labels}"

    def used_columns(self) -> dict[str, str]:
        """A digest of each added column that a plan over this view has used."""
        return {f"the column {name}": self._digest(name) for name in sorted(self._used - {"label"})}

    def taken(self, rows: Integers) -> "View":
        """These of our rows, in that order."""
        stored = self.stored(rows)
        whole = len(stored) == len(self.release.index) and bool((np.diff(stored) == 1).all())
        return replace(self, rows=None if whole else stored, added={n: c.take(rows) for n, c in self.added.items()})

    def _use(self, column: str) -> pa.Array:
        self._used.add(column)
        return self.added[column]

    def _digest(self, column: str) -> str:
        if column not in self._digests:
            self._digests[column] = digest_of(self.added[column])
        return self._digests[column]

    def _is_row(self, column: str) -> bool:
        return column == ROW and ROW not in self._stored_names

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {}

    @cached_property
    def _stored_names(self) -> list[str]:
        return list(self.release.index.table.column_names)
