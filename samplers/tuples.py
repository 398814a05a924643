"""Cutting sets of rows into K-tuples."""

from dataclasses import dataclass

import numpy as np

from .randomness import Integers, bits, order_by, stable_order


@dataclass(frozen=True)
class Pools:
    """Sets of rows that tuples are cut from, each in a shuffled order: `rows[starts[i]:][:sizes[i]]` is pool i."""

    rows: Integers
    starts: Integers
    sizes: Integers

    @classmethod
    def shuffled(cls, pool_of_row: Integers, sizes: Integers, key: int, rounds: Integers) -> "Pools":
        """A pool's order depends on its entry in `rounds`, so each pool can be reshuffled at its own pace."""
        counters = rounds.astype(np.int64)[pool_of_row]
        counters *= len(pool_of_row)
        counters += np.arange(len(pool_of_row))
        draws = bits(key, counters)
        del counters
        order = order_by(draws)
        return cls(order[stable_order(pool_of_row[order])], np.cumsum(sizes) - sizes, sizes)

    def cut(self, pools: Integers, numbers: Integers, k: int, *, others: bool = False) -> Integers:
        """Tuple `numbers[i]` of pool `pools[i]`, as k rows along a new last axis.

        Reading wraps around. So a short last tuple is filled from the pool's other rows, and a pool of fewer than
        k rows shows them all before one repeats. With `others`, each place gets another row of the same pool, from
        outside the tuple as far as the pool allows.
        """
        sizes = self.sizes[pools][..., None]
        places = (numbers * k)[..., None] + np.arange(k)
        if others:
            places += np.where(sizes > k, k, 1)
        places %= sizes
        places += self.starts[pools][..., None]
        rows: Integers = self.rows[places]
        return rows


def counting_within(counts: Integers) -> tuple[Integers, Integers]:
    """For counts (2, 0, 3): the owners (0, 0, 2, 2, 2) and the numbers (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
