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
    """Describe a release. This is `shardfeed info`.

    Args:
        release: The release's folder or URL.
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.

    Returns:
        A dict with the counts, the sizes of the identities, the fields and their resolutions, your own columns, and the
        "command" that makes the release again.

    Raises:
        ShardfeedError: If there is no release.

    Example:
        >>> sf.info("faces/")["identity_sizes"]["median"]
        9.0
    """
    return summarise(open_release(release, storage_options))


def diff(first: Location, second: Location, *, storage_options: StorageOptions = None) -> dict[str, Any]:
    """Compare two releases by their indexes, without reading a shard. This is `shardfeed diff`.

    Args:
        first: A release's folder or URL.
        second: Another's.
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.

    Returns:
        A dict with the "samples", "identities", "fields", "columns" and "options" that differ. "same" is True if the
        ids are equal.

    Raises:
        ShardfeedError: If one of them is no release.

    Example:
        >>> sf.diff("faces/", "scenes/")["same"]
        False
    """
    return compare(open_release(first, storage_options), open_release(second, storage_options))


def report(release: Location, *, seed: int = 0, storage_options: StorageOptions = None) -> str:
    """Make a page with charts, columns, samples, exact duplicates and skipped records. This is `shardfeed report`.

    Args:
        release: The release's folder or URL.
        seed: Decides which samples are shown.
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.

    Returns:
        The HTML, which needs no other file. It holds pictures and names from the data.

    Raises:
        ShardfeedError: If there is no release.

    Example:
        >>> "Exact duplicates" in sf.report("faces/")
        True
    """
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
    """Draw a real batch, with a row for each identity, scene or lane. This is `shardfeed preview`.

    Args:
        release: The release's folder or URL.
        recipe: The augmentation to show: "none", "face", "imagenet", "patch", "multi-view" or "event".
        rows: The number of identities, scenes or lanes.
        columns: The number of samples of each.
        size: The longer side of each picture.
        field: The field to show. The default is the first with pictures.
        seed: Decides which batch is shown.
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.

    Returns:
        A Pillow image.

    Raises:
        ShardfeedError: If there is no such release, recipe or field.

    Example:
        >>> sf.preview("faces/", recipe="face", rows=4).save("batch.png")
    """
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
    """Measure how fast a release loads on this machine. This is `shardfeed bench`.

    Args:
        release: The release's folder or URL.
        seconds: How long to measure.
        batch_size: The samples in each batch.
        k: Make P×K batches, with so many samples of each identity. By default batches are shuffled.
        field: Read only these fields.
        size: Resize to a square of this side. The default is 224 if the images' sizes differ.
        augment: Add the augmentation of `face_recipe`.
        workers: How many processes do the work. The default is one for each core.
        device: Where the batches go.
        cache: A folder for the cache, as for `Dataset`.
        cache_size: The most that it may hold.
        window: The sampler's window, such as "2GB".
        storage_options: Credentials and settings for a bucket or a web server, such as `{"endpoint": URL}`.

    Returns:
        A dict with "samples_per_second", and all that `Loader.stats` returns.

    Raises:
        ShardfeedError: If there is no release, or a setting is wrong.

    Example:
        >>> sf.bench("faces/", seconds=0.1)["samples_per_second"] > 0
        True
    """
    from shardfeed import Dataset, Loader, PKSampler, ShuffleSampler
    from shardfeed.reports.bench import measure, usual_stages

    data = Dataset(release, cache=cache, cache_size=cache_size, storage_options=storage_options)
    batch_size, fields = min(batch_size, len(data)), [field] if isinstance(field, str) else list(field or ())
    pk = PKSampler(max(batch_size // k, 1), k, "samples", window=window) if k else None
    sampler = pk or ShuffleSampler(batch_size, window=window)
    loader = Loader(data, sampler, usual_stages(data, fields or None, size, augment), workers=workers, device=device)
    return measure(loader, seconds)
