"""A release, or a view of some of its samples."""

import copy
import operator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from ..samplers.randomness import Integers
from ..shards.cache.settings import CacheSettings
from ..shards.errors import ShardfeedError, listed
from ..shards.fields import METADATA
from ..shards.index import as_numpy
from ..shards.members import decode_member
from ..shards.release import Release
from ..shards.storage.locations import Location, StorageOptions, open_store
from ..shards.storage.retry import Retry


class RowError(ShardfeedError, IndexError):
    """An index past the end, which also ends `for sample in data`."""


class Dataset:
    """The release in a folder, in a bucket or on a web server. Opening it reads the manifest and the index, no shard.

    With `cache`, loaders keep blocks in that folder, up to `cache_size` (by default half of the disk's free space).
    A read is tried `attempts` times, with a wait that starts at `retry_delay` seconds and doubles. A server that is
    silent for `timeout` seconds has failed an attempt. docs/object-storage.md lists the `storage_options`.
    """

    def __init__(
        self,
        url: Location,
        *,
        cache: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: StorageOptions = None,
        attempts: int = 8,
        retry_delay: float = 0.1,
        timeout: float = 20.0,
    ) -> None:
        self._view = View(Release(open_store(url, storage_options, Retry(attempts, retry_delay, timeout))))
        self._cache = CacheSettings.given(cache, cache_size)

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, row: int) -> dict[str, Any]:
        """One sample, decoded: an image is a uint8 tensor [3, H, W]. `identity` and `label` are -1 if it has none."""
        from .tensors import as_tensor

        if not -len(self) <= (row := operator.index(row)) < len(self):
            raise RowError(f"There is no sample {row}: {self._view.name} has {len(self):,}.")
        release, rows = self._view.release, self._view.stored(np.array([row % len(self)]))
        kinds = {name: kind for name, kind in self.fields.items() if name != METADATA}
        sample: dict[str, Any] = {}
        for name, [data] in release.reader().read({name: release.locate(name, rows) for name in kinds}).items():
            if data is not None:
                value = as_tensor(decode_member(kinds[name], data))
                sample[name] = value.movedim(-1, 0) if kinds[name] == "image" else value
        numbers = {name: int(release.index.array(name)[rows[0]]) for name in ("identity", "label")}
        return sample | {"key": release.index.keys(rows)[0]} | numbers

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} samples: {self._view.name}>"

    @property
    def index(self) -> pa.Table:
        """A row a sample. docs/format.md lists the columns."""
        return self._view.table

    @property
    def identities(self) -> pa.Table:
        """A row for each identity of the whole release: `identity`, `label`, `name` and `count`."""
        return self._view.release.identities

    @property
    def num_classes(self) -> int:
        """Every label is below this. A view has its release's, so that a classifier's head fits them all."""
        return self._view.release.manifest.counts["classes"]

    @property
    def fields(self) -> dict[str, str]:
        """The kind of each field."""
        return {name: field.kind for name, field in self._view.release.manifest.fields.items()}

    @property
    def release_id(self) -> str:
        return self._view.release.manifest.release_id

    def select(self, which: Any) -> "Dataset":
        """A view of some samples, with their keys, labels and order unchanged.

        `which` is a boolean for each row of `index`, or an expression such as `pyarrow.compute.field("label") < 100`.
        """
        selected = copy.copy(self)
        selected._view = self._view.narrowed(which)
        return selected


class View:
    """Some rows of a release, in stored order. To a sampler, these are its `Columns`."""

    def __init__(self, release: Release, rows: Integers | None = None) -> None:
        self.release = release
        self._rows = None if rows is None or len(rows) == len(release.index) else rows
        self.name = ("" if self._rows is None else "a view of ") + release.store.where()
        self._count = len(release.index) if rows is None else len(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.release, self._rows)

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
    def run_length(self) -> int:
        return self.release.manifest.layout["run_length"]

    @property
    def block_sizes(self) -> Integers:
        return self.release.block_sizes

    def stored(self, rows: Integers) -> Integers:
        """The release's row numbers for these of ours."""
        return rows if self._rows is None else self._rows[rows]

    @cached_property
    def table(self) -> pa.Table:
        table = self.release.index.table
        return table if self._rows is None else table.take(self._rows)

    @cached_property
    def fingerprint(self) -> str:
        if self._rows is None:
            return "all samples"
        return f"{len(self)} samples ({xxh3_64_hexdigest(self._rows.astype('<i8', copy=False).data)})"

    def narrowed(self, which: Any) -> "View":
        rows = np.flatnonzero(self._mask(which))
        if len(rows) == 0:
            raise ShardfeedError(f"The selection leaves none of the {len(self):,} samples of {self.name}. Widen it.")
        return View(self.release, self.stored(rows))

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
