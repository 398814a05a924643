"""The limit on open files, `ulimit -n`."""

import os
import resource
from contextlib import suppress

from shardfeed.shards.errors import ShardfeedError

_SPARE = 32


def open_files_allowed() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63  # no limit is -1


def allow_more(count: int, remedy: str) -> None:
    """Raise this process's own limit if so many further files need that. Raises if the system's is too low."""
    in_use, hard = 0, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError):
        in_use = len(os.listdir("/dev/fd"))
    if in_use + count + _SPARE > open_files_allowed():
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * (in_use + count + _SPARE), hard % 2**63), hard))
    if in_use + count > open_files_allowed():
        raise ShardfeedError(
            f"This needs {in_use + count} open files, but `ulimit -n` allows {open_files_allowed()}. "
            f"Raise it, or {remedy}."
        )


def too_many_files() -> str:
    return f"The process has all the {open_files_allowed()} open files that `ulimit -n` allows. Raise that limit."
