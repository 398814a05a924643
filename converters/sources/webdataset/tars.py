"""Finding the members of other people's tar files."""

import bz2
import gzip
import io
import lzma
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.storage.store import Store

COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
LARGEST_HEADER = 1 << 20
CUT = "the shard ends inside it"


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int
    fault: str | None = None


class StoredFile(io.RawIOBase):
    """A file of a store, as the standard library reads files."""

    def __init__(self, store: Store, name: str) -> None:
        if not (stat := store.stat(name)):
            raise ShardfeedError(f"{store.where(name)} does not exist. Check the pattern, and quote it in the shell.")
        self._store, self._name, self._position, self.stat = store, name, 0, stat

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.stat.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self.stat.size - self._position), 0)
        [data] = self._store.read_spans([(self._name, self._position, size)]) if size else [b""]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def buffered(self) -> "_Headers":
        return _Headers(self, 8 << 20 if self._store.remote else 8 << 10)


class _Headers(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(check_header_size(size))

    def read_member(self, size: int) -> bytes:
        return super().read(size)


def is_compressed(file: StoredFile) -> bool:
    start = file.read(8)
    file.seek(0)
    return start.startswith(tuple(COMPRESSIONS))


def members_of(file: StoredFile) -> Iterator[TarMember]:
    """A folder's name ends in a slash. Raises `DataError` where the tar stops making sense; `tarfile` just ends."""
    file.seek(0)
    for member in walk(file.buffered()):
        yield member._replace(fault=CUT) if member.offset + member.size > file.stat.size else member


def walk(reader: Any) -> Iterator[TarMember]:
    """As `members_of`, for any reader. It seeks back only within what it read last."""
    position = 0
    try:
        tar: Any = tarfile.TarFile(fileobj=reader, encoding="utf-8", errors="backslashreplace")
        while member := tar.next():
            tar.members.clear()
            if member.size < 0 or tar.offset <= position:
                raise tarfile.ReadError("a size is negative")
            position = tar.offset
            if member.isreg() and not member.issparse():
                yield TarMember(member.name, member.offset_data, member.size)
            elif member.isdir():
                yield TarMember(f"{member.name}/", 0, 0)
            else:
                yield TarMember(member.name, 0, 0, "it is a link or a special file")
        reader.seek(position)
    except (tarfile.TarError, ValueError, OverflowError, LookupError, RecursionError) as error:
        raise DataError(f"the shard is cut or corrupt after byte {position:,} ({error})") from None
    # Writers pad the two empty blocks that end an archive to 10 kB, or at most a few times that.
    rest = reader.read(LARGEST_HEADER)
    if len(rest) < 512 or any(rest) or len(rest) == LARGEST_HEADER:
        raise DataError(f"the shard is cut or corrupt after byte {position:,}, so samples may be missing")


def check_header_size(size: int | None) -> int:
    """`tarfile` reads a long name or a pax header whole, whatever size it claims."""
    if size is None or not 0 <= size <= LARGEST_HEADER:
        raise tarfile.ReadError("a header is too large")
    return size
