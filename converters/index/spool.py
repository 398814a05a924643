"""Keeping what is known of each shard on a disk, so that the driver's memory does not grow with the samples."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

import pyarrow as pa

from shardfeed.shards.errors import ShardfeedError

T = TypeVar("T")


class Spool(Generic[T]):
    """Values by shard, which come back in the shards' order. The file has no name, and goes when this does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[int, tuple[int, int, int]] = {}  # offset, size, and size unpacked

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[T]:
        for _, (offset, size, unpacked) in sorted(self._places.items()):
            self._file.seek(offset)
            yield pickle.loads(pa.decompress(self._file.read(size), unpacked, "zstd"))

    def add(self, shard: int, value: T) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        packed = pa.compress(data, "zstd")
        try:
            self._places[shard] = self._file.seek(0, os.SEEK_END), len(packed), len(data)
            self._file.write(packed)
            self._file.flush()
        except OSError as error:
            raise ShardfeedError(
                f"Cannot keep the shards' rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a disk with room for three times the index."
            ) from None
