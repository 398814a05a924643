"""An epoch's order of the shards, which follows from the manifest alone."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shardfeed.samplers.plan import ByShard
from shardfeed.samplers.randomness import Integers, derive, permutation


class Span(NamedTuple):
    """Adjacent rows of one shard."""

    shard: int
    start: int
    stop: int


class ShardLine:
    """The rows of some shards, shard after shard in a random order, and then again in another, without end."""

    def __init__(self, by_shard: ByShard, shards: Integers, key: int) -> None:
        self._bounds, self._shards, self._key = by_shard.bounds, shards, key
        self._counts = np.diff(by_shard.bounds)[shards]
        self.total = int(self._counts.sum())
        self._lap = lru_cache(2)(self._shuffled)

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        while start < stop:
            lap, place = divmod(start, self.total)
            shards, ends = self._lap(lap)
            turn = int(np.searchsorted(ends, place, side="right"))
            shard, left = int(shards[turn]), int(ends[turn]) - place
            first = int(self._bounds[shard + 1]) - left
            yield Span(shard, first, first + min(left, stop - start))
            start += left

    def _shuffled(self, lap: int) -> tuple[Integers, Integers]:
        order = permutation(derive(self._key, lap), len(self._shards))
        return self._shards[order], np.cumsum(self._counts[order])


def shares_of(count: int, amounts: Sequence[int]) -> list[int]:
    """`count` divided in proportion to `amounts`. No share falls as `count` grows, and at their sum they are met."""
    shares, rest = [], sum(amounts)
    for amount in amounts:
        shares.append(count * amount // rest if amount else 0)
        count, rest = count - shares[-1], rest - amount
    return shares


def rows_of(spans: Sequence[Span]) -> Integers:
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])
