"""Samples that are image files on a disk, for the sources that list such files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from shardfeed.converters.source import Entry, Sample
from shardfeed.converters.watch import SourceChangedError
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.retry import Retry


def read_files(root: Path, entries: Iterable[Entry], retry: Retry) -> Iterator[Sample]:
    """The column `_path` has each file's path from `root`, as bytes."""
    store = FolderStore(root, retry)
    for entry in entries:
        [data] = store.read_spans([(os.fsdecode(entry["_path"]), 0, entry["size"] + 1)])
        if len(data) != entry["size"]:
            raise SourceChangedError.of(entry["source_key"])
        yield Sample({"image": data})
