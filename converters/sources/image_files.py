"""Samples that are image files on a disk, for the sources that list such files."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from xxhash import xxh3_128

from ...shards.errors import DataError, ShardfeedError
from ...shards.storage.folder import FolderStore
from ...shards.storage.retry import Retry
from ..source import Entry, Sample

_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class FileSizes:
    """Looks files up, and makes the source's stamp of what it sees."""

    def __init__(self) -> None:
        self._seen = xxh3_128()

    def of(self, path: str) -> int:
        """Raises `DataError` if there is no such file."""
        try:
            found = os.stat(path)
        except ValueError:
            raise DataError("this is not a valid path") from None
        except OSError as error:
            if error.errno in _NO_FILE:
                raise DataError("there is no such file") from None
            raise unreadable(path, error) from None
        if not stat.S_ISREG(found.st_mode):  # reading a pipe would hang
            raise DataError("this is not a regular file")
        self._seen.update(b"%d %d %d " % (found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        return found.st_size

    @property
    def stamp(self) -> str:
        return self._seen.hexdigest()


def read_files(root: Path, entries: Iterable[Entry], retry: Retry) -> Iterator[Sample]:
    """The column `_path` has each file's path from `root`, as bytes."""
    store = FolderStore(root, retry)
    for entry in entries:
        [data] = store.read_spans([(os.fsdecode(entry["_path"]), 0, entry["size"] + 1)])
        if len(data) != entry["size"]:
            raise ShardfeedError(f"{entry['source_key']} changed while it was being converted. Convert it again.")
        yield Sample({"image": data})


def unreadable(path: str | Path, error: OSError) -> ShardfeedError:
    return ShardfeedError(f"Cannot read {path}: {error.strerror}. Check it and its permissions, and run this again.")
