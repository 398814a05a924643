"""Where shardfeed keeps what it can fetch or make again."""

import fcntl
import os
import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfeed.shards.errors import ShardfeedError

from .file_systems import of_this_node


def temporary_folder() -> Path:
    """This user's, under TMPDIR."""
    folder = of_this_node(Path(tempfile.gettempdir(), f"shardfeed-{os.getuid()}"))
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise ShardfeedError(f"{folder} belongs to another user. Remove it, or set TMPDIR to another folder.")
    return folder


class TemporaryFolder:
    """Removed when it is dropped. If its process is killed, the next one to be made clears it away."""

    def __init__(self, kind: str) -> None:
        for other in temporary_folder().glob(f"{kind}-*"):
            with suppress(OSError), open(other / "in-use", "r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - os.fstat(lock.fileno()).st_mtime > 1:  # else it is just being made
                    shutil.rmtree(other)
        self.path = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=temporary_folder()))
        in_use = os.open(self.path / "in-use", os.O_CREAT | os.O_WRONLY)
        fcntl.flock(in_use, fcntl.LOCK_EX)
        self.remove = weakref.finalize(self, _remove, self.path, in_use, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # another process may use the files, but does not own them


def _remove(path: Path, in_use: int, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
    os.close(in_use)
