"""Finding the other splits of a source on a disk, by their names."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardfeed.converters.options import path_on_disk
from shardfeed.converters.sources.split_names import SPLIT_WORDS, are_siblings, split_in


def siblings_of(location: str | None) -> Iterator[tuple[Path, str, Path]]:
    """Yield the folder of the splits, the source's name there, and each path that differs only in the split."""
    if not (place := path_on_disk(location)):
        return
    path, found = Path(place), set[Path]()
    for own in (path, path.parent) if path.exists() else ():
        with suppress(OSError):  # a folder may be entered and yet not listed
            name = _in_words(own.name)
            for other in sorted(own.parent.iterdir()) if split_in(name) else ():
                if are_siblings(name, _in_words(other.name)) and (sibling := other / path.relative_to(own)).exists():
                    found.add(sibling)
                    yield own.parent, own.name, sibling
    for files in () if path.is_dir() else _files_of_other_splits(path):
        if files not in found:
            yield path.parent, path.name, files


def _in_words(name: str) -> str:
    """Part the words of a name such as trainlist01.txt."""
    return re.sub(r"(?<=[a-z])(?=list|split)", "_", name)


def _files_of_other_splits(path: Path) -> Iterator[Path]:
    """Yield `train-*.tar` for `val-{0..3}.tar`, and `train/train.csv` for `val/val.csv`, where there are such."""
    if not (split := split_in(path.name) or split_in(path.parent.name)):
        return
    numbered = path.name.lower().find(split) + 1  # numbers before the split are part of the set's name
    name = path.name[:numbered] + re.sub(r"(\{[^}]*\}|[\d*])+", "*", path.name[numbered:])
    parts = re.split(f"(?i)(?<![a-z]){split}(?![a-z])", f"{path.parent.name}/{name}")
    for other in [word for word in SPLIT_WORDS if word != split] if len(parts) > 1 else ():
        for pattern in (path.parent.parent / each.join(parts) for each in (other, other.title())):
            if matches := glob.glob(str(pattern)):
                yield pattern if len(matches) > 1 else Path(matches[0])
