"""`verify`: the command as a function."""

import os
from collections.abc import Mapping
from functools import partial

from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions, open_store
from shardfeed.shards.tools.verify import check_files

from .progress import phase
from .provenance import check_source
from .results import Converted
from .source import Source


def verify(
    release: Location,
    *,
    sizes_only: bool = False,
    against: Location | Source | Mapping[str, Location | Source] | None = None,
    release_id: str | None = None,
    image_root: Location | None = None,
    shards: Location | None = None,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Check every byte of a release, or with `sizes_only` that all files are there. Raises if anything is wrong.

    With `against`, also check that the release holds all of that source, unchanged. The error's `keys` are the samples
    that are damaged or differ. `shards` is where the shards are, if they have moved.
    """
    store_at = partial(open_store, options=storage_options)
    opened = open_release(release, storage_options, shards=shards)
    opened.check_stated_id(release_id)
    with phase("Checking", opened.manifest.counts["samples"], progress) as advance:
        check_files(opened, opened.manifest.stored_files(), not sizes_only, advance)
    if against is not None:
        check_source(opened, against, store_at, (image_root and os.path.abspath(image_root)) or None, workers, progress)
    return Converted.of(opened.manifest)
