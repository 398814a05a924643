"""Counting, for arrays of many millions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .randomness import Integers


def starts_of(counts: Integers) -> NDArray[Any]:
    """For counts (2, 0, 3): (0, 2, 2), where each begins if they are laid end to end."""
    return np.asarray(np.cumsum(counts) - counts)


def places_of(rank: int, world_size: int, width: int) -> Integers:
    """A rank's places in a global step of `width` samples."""
    return np.arange(rank * width // world_size, (rank + 1) * width // world_size)


def counting_within(counts: Integers) -> tuple[Integers, Integers]:
    """For counts (2, 0, 3): the owners (0, 0, 2, 2, 2) and the numbers (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - starts_of(counts)[owners]


def counts_of(values: Integers, least: int = 0) -> Integers:
    """As `np.bincount`, which would first copy all values into a wider type."""
    counts = np.zeros(max(int(values.max(initial=-1)) + 1, least), np.int64)
    for start in range(0, len(values), 1 << 22):
        counts += np.bincount(values[start : start + (1 << 22)], minlength=len(counts))
    return counts
