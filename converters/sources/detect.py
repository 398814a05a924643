"""Telling a source's format from what is at its path."""

import os
from pathlib import Path

from ...shards.errors import ShardfeedError, listed
from ...shards.storage.folder import FolderStore
from ...shards.storage.locations import Location
from ..source import Source
from .recordio import RecordIOSource
from .recordio_framing import MAGIC


def open_source(location: Location) -> Source:
    if not isinstance(location, str | os.PathLike):
        raise ShardfeedError(f"A source is a path, a mapping of paths or a Source, not {location!r}.")
    path = Path(location).expanduser()
    if not path.exists():
        raise ShardfeedError(f"The source {path} does not exist. Check the path.")
    if path.is_dir():
        records = sorted(file for file in path.iterdir() if file.suffix.lower() == ".rec" and file.name[0] != ".")
        if len(records) > 1:
            raise ShardfeedError(f"{path} holds {listed(file.name for file in records)}. Name the one to convert.")
        if not records:
            raise ShardfeedError(f"{path} holds no .rec file. Name a RecordIO file or its folder.")
        path = records[0]
    store = FolderStore(path.parent)
    if path.suffix.lower() != ".rec" and store.read_spans([(path.name, 0, 4)]) != [MAGIC]:
        raise ShardfeedError(f"{path} is not a RecordIO file. Name a .rec file or its folder.")
    return RecordIOSource(store, path.name)
