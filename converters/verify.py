"""`verify`: the command as a function."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions, open_store
from shardfeed.shards.system.cores import usable_cores
from shardfeed.shards.tools.verify import check_files

from .executors.choice import ExecutorName, Workplace
from .progress import run_jobs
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
    executor: ExecutorName = "local",
    ray_address: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> Converted:
    """Check every byte of a release, or with `sizes_only` that all files are there. Raises if anything is wrong.

    With `against`, also check that the release holds all of that source, unchanged. The error's `keys` are the samples
    that are damaged or differ. `shards` is where the shards are, if they have moved.
    """
    store_at, workplace = partial(open_store, options=storage_options), Workplace(executor, ray_address, workers)
    opened = open_release(release, storage_options, shards=shards)
    opened.check_stated_id(release_id)
    with workplace.threads(max(usable_cores(), 4)) as checker:

        def run(title: str, jobs: Sequence[Callable[[], Any]], samples: Sequence[int]) -> Iterator[tuple[int, Any]]:
            return run_jobs(title, dict(enumerate(samples)), jobs.__getitem__, checker, progress)

        check_files(opened, opened.manifest.stored_files(), not sizes_only, run)
        if against is not None:
            with workplace.processes() as reader:
                root = (image_root and os.path.abspath(image_root)) or None
                check_source(opened, against, store_at, root, reader, progress)
    return Converted.of(opened.manifest)
