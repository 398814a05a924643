"""Some rows of a release."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardfeed.samplers.mixture import Mixture
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.index import as_numpy
from shardfeed.shards.mixed import MixedRelease
from shardfeed.shards.release import Release


class View:
    """Some rows of a release, in stored order. To a sampler, these are its `Columns`."""

    def __init__(self, release: Release, rows: Integers | None = None, weights: list[float] | None = None) -> None:
        self.release, self._weights = release, weights
        self._rows = None if rows is None or len(rows) == len(release.index) else rows
        self.name = ("" if self._rows is None else "a view of ") + release.store.where()
        self._count = len(release.index) if rows is None else len(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.release, self._rows, self._weights)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, column: str) -> NDArray[Any]:
        table = self.release.index.table
        numeric = [c.name for c in table.schema if pa.types.is_integer(c.type) or pa.types.is_floating(c.type)]
        if column not in numeric:
            raise ShardfeedError(f"The index has no column of numbers called {column!r}. It has {listed(numeric, 30)}.")
        floats = pa.types.is_floating(table[column].type)
        values = as_numpy(table[column], np.nan) if floats else self.release.index.array(column)
        return values if self._rows is None else values[self._rows]

    @property
    def kinds(self) -> dict[str, str]:
        return self.release.manifest.kinds

    @property
    def run_length(self) -> int:
        return self.release.manifest.layout["run_length"]

    @property
    def block_sizes(self) -> Integers:
        return self.release.block_sizes

    @property
    def mixture(self) -> Mixture | None:
        if self._weights is None or not isinstance(self.release, MixedRelease):
            return None
        firsts = np.cumsum([0, *(part.manifest.counts["samples"] for part in self.release.parts.values())])[:-1]
        starts = firsts if self._rows is None else np.searchsorted(self._rows, firsts)
        return Mixture(list(self.release.parts), np.array(self._weights), starts)

    def __contains__(self, column: str) -> bool:
        return column in self.release.index.table.column_names

    def texts(self, column: str, rows: Integers) -> list[str]:
        if column not in self:
            raise ShardfeedError(f"The index of {self.name} has no column {column!r}. Give the source one.")
        return [str(text) for text in self.release.index.values(column, self.stored(rows))]

    def source_order(self) -> Integers:
        keys = self.release.index.table["key"]
        return as_numpy(pc.sort_indices(keys if self._rows is None else keys.take(self._rows))).astype(np.int64)

    def stored(self, rows: Integers) -> Integers:
        """The release's row numbers for these of ours."""
        return rows if self._rows is None else self._rows[rows]

    @cached_property
    def table(self) -> pa.Table:
        table = self.release.index.table
        return table if self._rows is None else table.take(self._rows)

    @cached_property
    def fingerprint(self) -> str:
        weights = f", with the weights {self._weights}" if self._weights else ""
        if self._rows is None:
            return f"all samples{weights}"
        return f"{len(self)} samples ({xxh3_64_hexdigest(self._rows.astype('<i8', copy=False).data)}){weights}"

    def narrowed(self, which: Any) -> "View":
        rows = np.flatnonzero(self._mask(which))
        if len(rows) == 0:
            raise ShardfeedError(f"The selection leaves none of the {len(self):,} samples of {self.name}. Widen it.")
        return View(self.release, self.stored(rows), self._weights)

    def _mask(self, which: Any) -> NDArray[np.bool_]:
        if isinstance(which, pc.Expression):
            from pyarrow.dataset import dataset

            table = self.release.index.table
            try:
                values = dataset(table).to_table(columns={"mask": which}, use_threads=False)["mask"]
            except (pa.ArrowException, TypeError) as error:
                raise ShardfeedError(
                    f"Cannot select by {which}: {str(error).splitlines()[0]}. "
                    f"The index has the columns {listed(table.column_names, 30)}."
                ) from None
            which = values if self._rows is None else values.take(self._rows)
        if isinstance(which, pa.Array | pa.ChunkedArray) and pa.types.is_boolean(which.type):
            which = as_numpy(which, False)
        mask = np.asarray(which)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ShardfeedError(
                f"select needs {len(self):,} booleans, one for each row of data.index, or a pyarrow.compute "
                f"expression, not {mask.dtype} values of shape {mask.shape}."
            )
        return mask
