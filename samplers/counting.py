"""Counting, for arrays of many millions."""

import numpy as np

from .randomness import Integers


def counting_within(counts: Integers) -> tuple[Integers, Integers]:
    """For counts (2, 0, 3): the owners (0, 0, 2, 2, 2) and the numbers (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def counts_of(values: Integers, least: int = 0) -> Integers:
    """As `np.bincount`, which would first copy all values into a wider type."""
    counts = np.zeros(max(int(values.max(initial=-1)) + 1, least), np.int64)
    for start in range(0, len(values), 1 << 22):
        counts += np.bincount(values[start : start + (1 << 22)], minlength=len(counts))
    return counts
