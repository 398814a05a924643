"""The functions that only read a release."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardfeed.reports.report import report as page_of
from shardfeed.reports.summary import summarise
from shardfeed.shards.opening import open_release
from shardfeed.shards.storage.locations import Location, StorageOptions
from shardfeed.shards.tools.diff import diff as compare

if TYPE_CHECKING:
    from PIL import Image


def info(release: Location, *, storage_options: StorageOptions = None) -> dict[str, Any]:
    """A release's counts, identity sizes and resolutions, and how it was made."""
    return summarise(open_release(release, storage_options))


def diff(first: Location, second: Location, *, storage_options: StorageOptions = None) -> dict[str, Any]:
    """The samples, identities, fields and options that two releases differ in. No shard is read."""
    return compare(open_release(first, storage_options), open_release(second, storage_options))


def report(release: Location, *, seed: int = 0, storage_options: StorageOptions = None) -> str:
    """One HTML page with charts, samples, exact duplicates and skipped records."""
    return page_of(open_release(release, storage_options), seed)


def preview(
    release: Location,
    *,
    recipe: str = "none",
    rows: int = 8,
    columns: int = 8,
    size: int = 128,
    field: str | None = None,
    seed: int = 0,
    storage_options: StorageOptions = None,
) -> "Image.Image":
    """A picture of a real batch, with a row for each identity, scene or lane."""
    from shardfeed import Dataset  # with torch, which the other functions do without
    from shardfeed.reports.preview import preview

    return preview(Dataset(release, storage_options=storage_options), field, recipe, rows, columns, size, seed)


def bench(
    release: Location,
    *,
    seconds: float = 10,
    batch_size: int = 128,
    k: int | None = None,
    field: Sequence[str] | None = None,
    size: int | None = None,
    augment: bool = False,
    workers: int | None = None,
    device: str = "cpu",
    cache: Location | None = None,
    cache_size: int | str | None = None,
    window: int | str | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, Any]:
    """Stream batches as fast as they come, and return the rate and where the bottleneck is."""
    from shardfeed import Dataset, Loader, PKSampler, ShuffleSampler
    from shardfeed.reports.bench import measure, usual_stages

    data = Dataset(release, cache=cache, cache_size=cache_size, storage_options=storage_options)
    batch_size, fields = min(batch_size, len(data)), [field] if isinstance(field, str) else list(field or ())
    pk = PKSampler(max(batch_size // k, 1), k, "samples", window=window) if k else None
    sampler = pk or ShuffleSampler(batch_size, window=window)
    loader = Loader(data, sampler, usual_stages(data, fields or None, size, augment), workers=workers, device=device)
    return measure(loader, seconds)
