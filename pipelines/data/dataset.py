"""A release, or a view of some of its samples."""

import copy
import operator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardfeed.kinds.image import Image
from shardfeed.kinds.table import KINDS, kind_called
from shardfeed.pipelines.pixels.decoder import Decoder, Encoded
from shardfeed.shards.cache.settings import CacheSettings
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.format.fields import METADATA
from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.system.sizes import parse_size

from .decoded_cache import DecodedCache
from .view import View


class RowError(ShardfeedError, IndexError):
    """An index past the end, which also ends `for sample in data`."""


class Dataset:
    """The release in a folder, in a bucket or on a web server. Opening it reads the manifest and the index, no shard.

    With `cache`, loaders keep blocks in that folder, up to `cache_size` (by default half of the disk's free space).
    With `decoded_cache`, they keep decoded images in that folder, for sets whose pixels fit in memory.
    `shards` is the folder or URL where the shards are now, if they have moved since they were indexed.
    With `release_id`, or its first 12 digits or more, any other release is refused.
    A compressed member may unpack to `max_record_size`: by default 256 MB, or the higher limit of its conversion.

    A read is tried `attempts` times, with a wait that starts at `retry_delay` seconds and doubles. A server that is
    silent for `timeout` seconds has failed an attempt. docs/object-storage.md lists the `storage_options`.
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
        attempts: int = 8,
        retry_delay: float = 0.1,
        timeout: float = 20.0,
        max_record_size: int | str | None = None,
        shards: Location | None = None,
    ) -> None:
        retry = Retry(attempts, retry_delay, timeout)
        self._view = View(open_release(url, storage_options, retry, shards, for_loading=True))
        for kind in self.fields.values():
            kind_called(kind)  # a later shardfeed may have written another
        if release_id is not None:
            self._view.release.check_id(release_id)
        self._max_record_size = self._view.release.manifest.max_record_size
        if max_record_size is not None:
            self._max_record_size = parse_size("max_record_size", max_record_size)
        self._cache = CacheSettings.given(cache, cache_size)
        self._decoded = None if decoded_cache is None else DecodedCache(Path(decoded_cache).expanduser().absolute())

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, row: int) -> dict[str, Any]:
        """One sample, decoded: an image is a uint8 tensor [3, H, W]. `identity` and `label` are -1 if it has none."""
        from shardfeed.pipelines.device.tensors import as_tensor

        if not -len(self) <= (row := operator.index(row)) < len(self):
            raise RowError(f"There is no sample {row}: {self._view.name} has {len(self):,}.")
        release, rows = self._view.release, self._view.stored(np.array([row % len(self)]))
        kinds = {name: KINDS[kind] for name, kind in self.fields.items() if name != METADATA}
        reader, keys = release.reader(release.index.array("shard")[rows].tolist()), release.index.keys(rows)
        sample: dict[str, Any] = {}
        for name, members in reader.read({name: release.locate(name, rows) for name in kinds}).items():
            if members[0] is not None:
                value = Decoder(Encoded(name, kinds[name], self._max_record_size), members, keys).value(0)
                value = as_tensor(kinds[name].collate(name, [value], list)[name][0])
                sample[name] = value.movedim(-1, 0) if isinstance(kinds[name], Image) else value
        numbers = {name: int(release.index.array(name)[rows[0]]) for name in ("identity", "label")}
        return sample | {"key": keys[0]} | numbers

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
        """Every label is below this. A view reports the whole release's number, so that one classifier fits all."""
        return self._view.release.manifest.counts["classes"]

    @property
    def fields(self) -> dict[str, str]:
        """The kind of each field."""
        return self._view.kinds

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
