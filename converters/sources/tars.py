"""Finding the members of other people's tar files, and unpacking those that do not allow random access."""

import bz2
import gzip
import io
import lzma
import shutil
import subprocess
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...shards.errors import DataError, ShardfeedError
from ...shards.storage.store import Store

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_LARGEST_HEADER = 1 << 20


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
        """`tarfile` reads a long name or a pax header whole, whatever size it claims."""
        if size is None or not 0 <= size <= _LARGEST_HEADER:
            raise tarfile.ReadError("a header is too large")
        return super().read(size)

    def read_member(self, size: int) -> bytes:
        return super().read(size)


def is_compressed(file: StoredFile) -> bool:
    file.seek(0)
    return file.read(8).startswith(tuple(_COMPRESSIONS))


def members_of(file: StoredFile) -> Iterator[TarMember]:
    """All but folders. Raises `DataError` where the archive stops making sense: `tarfile` would just end there."""
    file.seek(0)
    reader, position = file.buffered(), 0
    try:
        tar: Any = tarfile.TarFile(fileobj=reader, encoding="utf-8", errors="backslashreplace")
        while member := tar.next():
            tar.members.clear()
            if member.size < 0 or tar.offset <= position:
                raise tarfile.ReadError("a size is negative")
            position = tar.offset
            if member.isreg() and not member.issparse():
                cut = member.offset_data + member.size > file.stat.size
                yield TarMember(
                    member.name, member.offset_data, member.size, "the shard ends inside it" if cut else None
                )
            elif not member.isdir():
                yield TarMember(member.name, 0, 0, "it is a link or a special file")
    except (tarfile.TarError, ValueError, OverflowError, LookupError, RecursionError) as error:
        raise DataError(f"the shard is cut or corrupt after byte {position:,} ({error})") from None
    reader.seek(position)
    # Writers pad the two empty blocks that end an archive to 10 kB, or at most a few times that.
    rest = reader.read(_LARGEST_HEADER)
    if len(rest) < 512 or any(rest) or len(rest) == _LARGEST_HEADER:
        raise DataError(f"the shard is cut or corrupt after byte {position:,}, so samples may be missing")


def unpack(packed: IO[bytes], target: Path) -> str | None:
    """Write a compressed stream's content to `target`. Of a damaged one: what there is, and the answer says why."""
    start = packed.read(8)
    packed.seek(0)
    opener = next(opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic))
    with opener(packed) as source, open(target, "wb") as out:
        while True:
            try:
                piece = source.read1(1 << 16)
            except EOFError:
                return "the compressed shard is cut"
            except (OSError, zlib.error, lzma.LZMAError) as error:
                out.truncate(0)  # a checksum at the end says that some byte is wrong, but not which
                return f"the compressed shard is corrupt ({error})"
            if not piece:
                return None
            out.write(piece)


def save_output(command: str, target: Path) -> None:
    """Run the command of a `pipe:` URL, which the user has typed, as webdataset does."""
    with (
        subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process,
        open(target, "wb") as out,
    ):
        shutil.copyfileobj(process.stdout or io.BytesIO(), out)
    if process.returncode:
        raise ShardfeedError(f"A pipe: command failed with status {process.returncode}. Check it, and run this again.")
