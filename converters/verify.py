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
    """Check every byte of a release. This is `shardfeed verify`.

    Args:
        release: The release's folder or URL.
        sizes_only: Check the id and the files' sizes, but read no shard.
        against: The release's source. It is converted again with the recorded options, without writing, and compared.
        release_id: The id that the release must have, or its first 12 digits.
        image_root: The folder from which the paths in the source's table start.
        shards: The folder or URL of adopted shards, if they have moved since they were indexed.
        workers: How many files are checked at once. The default is one for each core, and at least 4.
        executor: "local", or "ray" to work on a Ray cluster.
        ray_address: The cluster's address, such as "auto" or "HOST:6379".
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.
        progress: Whether to show a progress bar. By default it is shown on a terminal.

    Returns:
        The release's id and counts, as from `convert`.

    Raises:
        VerificationError: If anything is damaged, or differs from the source.
        DataError: If the manifest or the index is too damaged to be read.
        ShardfeedError: If there is no release, or it has another id.

    Example:
        >>> sf.verify("faces/", against="faces_emore/").samples
        355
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
                root = (image_root and os.path.abspath(os.path.expanduser(image_root))) or None
                check_source(opened, against, store_at, root, reader, progress)
    return Converted.of(opened.manifest)
