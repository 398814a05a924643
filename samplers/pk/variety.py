"""Tuples whose samples differ in a column, such as the camera, as far as their identity allows."""

import numpy as np

from shardfeed.samplers.counting import counting_within, starts_of
from shardfeed.samplers.randomness import Integers, bits, derive, stable_order

from .tuples import Pools


class Varied:
    """A group is one pool's rows of one value. `rows` has them pool by pool and group by group, in a random order."""

    def __init__(self, pools: Pools, shuffled: Integers, values: Integers, key: int) -> None:
        self._pools, owners = pools, pools.of_row[shuffled].astype(np.int64)
        pairs, groups = np.unique(owners * (int(values.max()) + 1) + values[shuffled], return_inverse=True)
        owners_of_groups = pairs // (int(values.max()) + 1)
        turns = np.lexsort((bits(derive(key, "groups"), pairs), owners_of_groups))
        groups = np.argsort(turns)[groups]
        self._rows, self._sizes = shuffled[stable_order(groups)], np.bincount(groups)
        self._starts = starts_of(self._sizes)
        self._owners, self._counts = owners_of_groups, np.bincount(owners_of_groups, minlength=len(pools.sizes))

    def covering(self, sources: Integers, numbers: Integers) -> Integers:
        """A pool's rows are dealt out to its tuples in turn, so they cover it, and share every value evenly."""
        pools, k = self._pools, self._pools.k
        sizes, tuples = pools.sizes[sources][..., None], pools.tuples[sources][..., None]
        places = (numbers[..., None] % tuples + np.arange(k) * tuples) * sizes // (tuples * k)
        laps = numbers[..., None] // tuples
        return np.asarray(self._rows[starts_of(pools.sizes)[sources][..., None] + (places + laps) % sizes])

    def widest(self, sources: Integers, numbers: Integers) -> Integers:
        """Every tuple has as many values as it can, so rare values come more often than their share."""
        pools, k, slots = self._pools, self._pools.k, np.arange(self._pools.k)
        counts, firsts = self._counts[sources][..., None], starts_of(self._counts)[sources][..., None]
        drawn = numbers[..., None] * k + slots
        # With fewer values than k, each gives a row, then each that has another gives that, and so on.
        groups, depths = counting_within(self._sizes)
        rounds = np.lexsort((depths, self._owners[groups]))
        chosen = rounds[starts_of(pools.sizes)[sources][..., None] + slots % pools.sizes[sources][..., None]]
        group = np.where(counts >= k, firsts + drawn % counts, groups[chosen])
        depth = np.where(counts >= k, drawn // counts, depths[chosen] + numbers[..., None])
        return np.asarray(self._rows[self._starts[group] + depth % self._sizes[group]])
