"""From what the user types to the files that it names: one file, a folder, or a pattern with braces or `*`."""

import fnmatch
import glob
import logging
import os
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.storage.locations import is_url, split_location
from shardfeed.shards.storage.store import Store

from .folders import walk
from .listing import is_hidden, look_like_splits

OpenStore = Callable[[str], Store]

_MOST_FILES = 10_000_000
_log = logging.getLogger("shardfeed")


def files_at(pattern: str, suffixes: tuple[str, ...], open_store: OpenStore) -> list[tuple[Any, str]]:
    """Each file's store and name; or None and the command, for `pipe:COMMAND`."""
    stores: dict[str, Store] = {}
    found: list[tuple[Any, str]] = []
    for location in expand(pattern, suffixes, open_store):
        folder, name = split_location(location)
        if location.startswith("pipe:"):
            found.append((None, location.removeprefix("pipe:")))
        else:
            found.append((stores.get(folder) or stores.setdefault(folder, open_store(folder)), name))
    if not found:
        raise ShardfeedError(f"No {suffixes[0][1:]} file matches {pattern}. Check the pattern.")
    return found


def expand(pattern: str, suffixes: tuple[str, ...], open_store: OpenStore) -> list[str]:
    """A folder stands for its files that have one of the `suffixes`."""
    path = Path(os.path.expanduser(pattern))
    if not is_url(pattern) and os.path.isdir(path):
        return [str(path / name) for name in _in_folder(walk(path), suffixes, pattern)]
    if os.path.exists(path):
        return [str(path)]
    try:
        locations = list(islice(braceexpand(pattern, escape=False), _MOST_FILES + 1))
    except ValueError:
        raise ShardfeedError("The pattern's braces are not balanced. Write it like 'train-{0000..0127}.tar'.") from None
    if len(locations) > _MOST_FILES:
        raise ShardfeedError(f"The pattern names over {_MOST_FILES:,} files. Check its numbers.")
    if pattern.startswith("pipe:"):
        return locations
    if is_url(pattern):
        return [url for each in locations for url in _at_url(each, suffixes, open_store, len(locations) == 1)]
    return [
        name for each in locations for name in (sorted(glob.glob(os.path.expanduser(each))) if "*" in each else [each])
    ]


def _at_url(url: str, suffixes: tuple[str, ...], open_store: OpenStore, may_be_folder: bool) -> list[str]:
    path = url.partition("?")[0] if url.lower().startswith("http") else url
    if "*" not in path and (path.lower().endswith(suffixes) or not may_be_folder):
        return [url]
    folder = path.partition("*")[0].rpartition("/")[0] if "*" in path else url.rstrip("/")
    if (store := open_store(folder)).web:
        if "*" in path or path.endswith("/"):
            raise ShardfeedError(
                f"{store.where()} cannot be listed. Name its files, as in '{{0000..0127}}{suffixes[0]}'."
            )
        return [url]
    names = sorted(name for name, _ in store.list() if not any(map(is_hidden, name.split("/"))))
    if "*" not in path:
        return [f"{folder}/{name}" for name in _in_folder(names, suffixes, store.where())] if names else [url]
    wanted = path[len(folder) + 1 :]
    return [f"{folder}/{n}" for n in names if n.count("/") == wanted.count("/") and fnmatch.fnmatchcase(n, wanted)]


def _in_folder(names: Iterable[str], suffixes: tuple[str, ...], folder: str) -> list[str]:
    """Those directly in it, or if there are none, all in its subfolders."""
    found = sorted(name for name in names if name.lower().endswith(suffixes))
    top, deeper = [name for name in found if "/" not in name], [name for name in found if "/" in name]
    if top and deeper:
        _log.warning(
            f"{len(deeper):,} files in subfolders of {folder} are left out, such as {listed(deeper, 2)}. "
            f"To take them too, name all with a pattern, as in '{{*,*/*}}{suffixes[0]}'."
        )
    elif look_like_splits(subfolders := {name.partition("/")[0] for name in deeper}) and len(subfolders) > 1:
        _log.warning(
            f"The subfolders {listed(sorted(subfolders))} look like splits, and go into one release. Name one."
        )
    return top or deeper
