"""Finding images that are stored more than once, from the index alone."""

from dataclasses import dataclass

import numpy as np

from shardfeed.samplers.randomness import Integers
from shardfeed.shards.release import Release


@dataclass(frozen=True)
class Duplicates:
    """Sets of rows whose members have one size and checksum. Those with several identities come first."""

    sets: list[Integers]
    conflicting: int  # so many sets have several identities

    @classmethod
    def of(cls, release: Release, field: str) -> "Duplicates":
        checksums, sizes, labels = (release.index.array(name) for name in (f"{field}_xxh3", f"{field}_size", "label"))
        ordered = np.sort(checksums)
        rows = np.flatnonzero(np.isin(checksums, ordered[1:][ordered[1:] == ordered[:-1]]) & (sizes >= 0))
        rows = rows[np.lexsort((labels[rows], sizes[rows], checksums[rows]))]
        cuts = np.flatnonzero((np.diff(checksums[rows]) != 0) | (np.diff(sizes[rows]) != 0)) + 1
        sets: list[Integers] = [each for each in np.split(rows, cuts) if len(each) > 1]
        sets.sort(key=lambda each: (labels[each[0]] == labels[each[-1]], -len(each)))
        return cls(sets, sum(bool(labels[each[0]] != labels[each[-1]]) for each in sets))
