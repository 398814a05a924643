"""A release, or a view of some of its samples."""

import copy
import operator
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardfeed.kinds.image import Image
from shardfeed.kinds.table import KINDS, kind_called
from shardfeed.pipelines.data.added import as_column
from shardfeed.pipelines.data.labels import relabelled, with_labels
from shardfeed.pipelines.data.selection import named_rows, selected
from shardfeed.pipelines.data.view import ROW
from shardfeed.pipelines.pixels.decoder import Decoder, Encoded
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.cache.settings import CacheSettings
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.fields import METADATA, RESERVED
from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.system.sizes import parse_size

from .decoded_cache import DecodedCache
from .view import View
from .whole_index import whole_index

_FEW_SHARDS = 16


class Dataset:
    """The release in a folder, in a bucket or on a web server. Opening it reads the manifest and the index, no shard.

    With `cache`, loaders keep blocks in that folder, up to `cache_size` (by default half of the disk's free space).
    With `decoded_cache`, they keep decoded images in that folder, for sets whose pixels fit in memory.
    `shards` is the folder or URL where the shards are now, if they have moved since they were indexed.
    With `release_id`, or its first 12 digits or more, any other release is refused.
    A compressed member may unpack to `max_record_size`: by default 256 MB, or the higher limit of its conversion.

    A store that fails is tried again for `patience` seconds, or if `attempts` is given, so many times. The wait starts
    at `retry_delay` seconds and doubles. A server that is silent for `timeout` seconds has failed an attempt.
    docs/object-storage.md lists the `storage_options`.
    """

    def __init__(
        self,
        url: Location,
        *,
        cache: Location | None = None,
        cache_size: int | str | None = None,
        decoded_cache: Location | None = None,
        release_id: str | None = None,
        storage_options: StorageOptions = None,
        attempts: int | None = None,
        patience: float = 600.0,
        retry_delay: float = 0.1,
        timeout: float = 20.0,
        max_record_size: int | str | None = None,
        shards: Location | None = None,
    ) -> None:
        retry = Retry(attempts, retry_delay, timeout, patience)
        self._view = View(open_release(url, storage_options, retry, shards, for_loading=True))
        if not self._view.release.in_parts:
            whole_index(self._view.release)
        self._view.release.open_index()
        for kind in self.fields.values():
            kind_called(kind)  # a later shardfeed may have written another
        if release_id is not None:
            self._view.release.insist_on_id(release_id)
        self._max_record_size = self._view.release.manifest.max_record_size
        if max_record_size is not None:
            self._max_record_size = parse_size("max_record_size", max_record_size)
        self._shards_read: set[int] = set()  # by `read` and `[]`
        self._cache = CacheSettings.given(cache, cache_size)
        self._decoded = None if decoded_cache is None else DecodedCache(Path(decoded_cache).expanduser().absolute())

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, row: int) -> dict[str, Any]:
        """One sample, decoded, with the user's columns. An image is a uint8 tensor [3, H, W].

        Nulls are what `default_collate` can stack: -1, NaN, False, or an empty text.
        """
        from shardfeed.pipelines.device.tensors import as_tensor

        view, rows = self._view, named_rows(self._view, [operator.index(row)])
        kinds = {name: KINDS[kind] for name, kind in self.fields.items() if name != METADATA}
        keys, sample = view.find(rows).keys(), dict[str, Any]()
        for name in ("identity", "label", *view.user_columns):
            [value] = view.values(name, rows)
            sample[name] = "" if value is None else value.item() if isinstance(value, np.generic) else as_tensor(value)
        for name, members in self._members(rows, kinds).items():
            if members[0] is not None:
                value = Decoder(Encoded(name, kinds[name], self._max_record_size), members, keys).value(0)
                value = as_tensor(kinds[name].collate(name, [value], list)[name][0])
                sample[name] = value.movedim(-1, 0) if isinstance(kinds[name], Image) else value
        return {name: sample[name] for name in kinds if name in sample} | {"key": keys[0]} | sample

    def __getitems__(self, rows: Any) -> Any:
        """For a `DataLoader`. Rows from `loader.batch_sampler` stand for that loader's batch, stages applied."""
        return rows.fetch_batch() if hasattr(rows, "fetch_batch") else [self[row] for row in rows]

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} samples: {self._view.name}>"

    @property
    def index(self) -> pa.Table:
        """A row a sample. docs/format.md lists the columns."""
        return self._view.table

    @property
    def identities(self) -> pa.Table:
        """A row for each identity: `identity`, `label`, `name` and `count`.

        A view has its own counts. It keeps the rows of identities that it lacks, with a count of 0.
        """
        return self._view.identities

    @property
    def num_classes(self) -> int:
        """Every label is below this. A view inherits it, so that one classifier fits all, until it gets new labels."""
        return self._view.num_classes

    @property
    def fields(self) -> dict[str, str]:
        """The kind of each field."""
        return dict(self._view.kinds)

    @property
    def release_id(self) -> str:
        return self._view.release.manifest.release_id

    def select(self, which: Any) -> "Dataset":
        """A view of some samples, with their keys, labels and order unchanged.

        `which` is a boolean for each row of `index`, or an expression such as `pyarrow.compute.field("label") < 100`.
        """
        return self._with(selected(self._view, which))

    def take(self, rows_or_keys: Any) -> "Dataset":
        """A view of these samples, in this order. One may come several times."""
        return self._with(self._view.taken(named_rows(self._view, rows_or_keys)))

    def with_columns(self, **columns: Any) -> "Dataset":
        """A view with further columns, or other values in the user's own: arrays, tensors or lists, a value a row.

        A value may be a list or an array, such as an embedding. The view keeps a copy, and nothing is written.
        """
        view, stored = self._view, self._view.release.schema.names
        for name in columns:
            if name not in view.user_columns and (name in (*RESERVED, ROW, *stored) or name in view.kinds):
                remedy = "Use with_labels" if name in ("label", "identity") else f"Choose another, such as my_{name}"
                raise ShardfeedError(f"A column cannot be called {name!r}, since the data uses that name. {remedy}.")
        added = {name: as_column(f"The column {name!r}", values, len(self)) for name, values in columns.items()}
        return self._with(replace(view, added={**view.added, **added}))

    def with_labels(self, labels: Any) -> "Dataset":
        """A view with other classes: a number or a name for each row, or -1 for none. They are its identities too."""
        return self._with(with_labels(self._view, labels))

    def relabel(self) -> "Dataset":
        """A view whose labels run from 0 without gaps over its own identities, with `num_classes` to match."""
        return self._with(relabelled(self._view))

    def read(self, row: int | str, field: str = "image") -> bytes:
        """One member's stored bytes, checked. The sample is named by its row or its key."""
        if field not in self._view.kinds:
            raise ShardfeedError(f"There is no field {field!r}. {self._view.name} has {listed(self._view.kinds)}.")
        [data] = self._members(named_rows(self._view, [row]), [field])[field]
        if data is None:
            raise ShardfeedError(f'Sample {row} has no {field!r}. Those that do have data.index["{field}_size"].')
        return data

    def _members(self, rows: Integers, fields: Iterable[str]) -> dict[str, list[bytes | None]]:
        release, found = self._view.release, self._view.find(rows)
        self._shards_read.update(found.array("shard").tolist())
        if release.in_parts and len(self._shards_read) > max(len(release.manifest.shards) // 4, _FEW_SHARDS):
            whole_index(release)  # random access would go on to read each part many times
        reader = release.reader(found.array("shard").tolist())
        return reader.read({name: release.locate(name, found) for name in fields})

    def _with(self, view: View) -> "Dataset":
        other = copy.copy(self)
        other._view = view
        return other
