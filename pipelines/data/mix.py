"""Training on several releases at once."""

import copy
from collections.abc import Mapping

import numpy as np

from shardfeed.shards.errors import ShardfeedError, check_number, listed
from shardfeed.shards.mixed import MixedRelease

from .dataset import Dataset
from .view import View


def mix(parts: Mapping[str, Dataset], weights: Mapping[str, float] | None = None) -> Dataset:
    """Releases or views as one `Dataset`, with their identities and keys kept apart. Nothing is copied.

    `weights` gives each part its share of what a sampler draws: of samples, of PK tuples or of scenes. Without them,
    each counts by its size. The column "mixed_from" names a sample's part. The caches are the first that a part has.
    """
    sound = isinstance(parts, Mapping) and all(isinstance(n, str) and isinstance(d, Dataset) for n, d in parts.items())
    if not sound or not parts or any("/" in name or not name.isprintable() for name in parts):
        raise ShardfeedError('mix takes Datasets under names without "/", as in sf.mix({"web": web, "lab": lab}).')
    views = {name: data._view for name, data in parts.items()}
    if any(isinstance(view.release, MixedRelease) for view in views.values()):
        raise ShardfeedError("A mix cannot be mixed again. Name all releases in one call.")
    if weights is not None and (not isinstance(weights, Mapping) or set(weights) != set(parts)):
        raise ShardfeedError(f"weights must have a number under each of the names {listed(parts)}, not {weights!r}.")
    shares = weights and [check_number(f"The weight of {name!r}", weights[name], 0, 1e300) for name in parts]
    if shares and not any(shares):
        raise ShardfeedError("All weights are zero. Raise one.")

    firsts = np.cumsum([0, *(len(view.release.index) for view in views.values())])[:-1]
    rows = [first + view.stored(np.arange(len(view))) for first, view in zip(firsts, views.values(), strict=True)]
    mixed = copy.copy(max(parts.values(), key=lambda data: bool(data._cache.folder or data._cache.size)))
    mixed._decoded = next((data._decoded for data in parts.values() if data._decoded), None)
    mixed._max_record_size = max(data._max_record_size for data in parts.values())
    release = MixedRelease({name: view.release for name, view in views.items()})
    mixed._view = View(release, np.concatenate(rows), shares or None)
    return mixed
