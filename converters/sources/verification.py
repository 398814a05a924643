"""InsightFace's verification sets, such as lfw.bin: a pickle of 2P images and P flags."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.sources.lmdb.single_key import as_image
from shardfeed.converters.watch import Watch
from shardfeed.shards.codecs import images
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.storage.store import Store

from . import pickles


@dataclass(frozen=True)
class VerificationSource:
    """A pair is a `group`, with the positions 0 and 1 and the column `same`. The file is read whole: they are small."""

    store: Store
    name: str
    reading: Reading
    format = "verification"

    def catalog(self) -> Catalog:
        watch = Watch()
        watch.stat(self.store, self.name)
        pictures, flags = self._load()
        numbers = np.arange(len(pictures))
        columns = {
            "source_key": pa.array(numbers).cast(pa.string()),
            "size": [len(each) if isinstance(each, bytes) else getattr(each, "size", 0) for each in pictures],
            "group": numbers // 2,
            "position": numbers % 2,
            "same": np.repeat(flags, 2),
        }
        return watch.vouch(Catalog(pa.table(columns)))

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        pictures, _ = self._load()
        for entry in entries:
            try:
                image = as_image(pictures[int(entry["source_key"])])
                yield Sample({"image": image if isinstance(image, bytes) else images.encode(image, "png", 100)})
            except DataError as error:
                yield Damage(entry["source_key"], str(error))

    def _load(self) -> tuple[list[Any], Any]:
        where = self.store.where(self.name)
        try:
            content = pickles.load(self.store.read(self.name), self.reading.limits.max_nesting)
        except DataError as error:
            raise ShardfeedError(f"{where} cannot be read: {error}. Check that it is a verification set.") from None
        if isinstance(content, list) and len(content) == 2 and isinstance(content[0], list):
            pictures, flags = content
            flags = flags.reshape(-1).tolist() if isinstance(flags, np.ndarray) else flags
            if isinstance(flags, list) and len(pictures) == 2 * len(flags) and all(isinstance(f, int) for f in flags):
                return pictures, np.array([bool(flag) for flag in flags], bool)
        raise ShardfeedError(f"{where} is no verification set, which is a pickle of 2P images and P flags.")
