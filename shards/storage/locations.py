"""From a path or URL to its store."""

import os

from ..errors import ShardfeedError
from .folder import FolderStore
from .retry import Retry
from .store import Store

Location = str | os.PathLike[str]


def open_store(location: Location, retry: Retry | None = None) -> Store:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise ShardfeedError(f"Expected a path or URL, not {location!r}.")
    return FolderStore(location, retry)
