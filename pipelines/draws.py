"""A stage's random numbers."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..samplers.randomness import Integers, bits, derive, uniform


class Draws:
    """Each method gives an array with one draw a sample, and every call gives new ones.

    A draw depends on the seed, epoch, step, stage, the number of calls before it, and the sample's place in the
    global step. It does not depend on the rank or the worker, as long as a stage makes the same calls on every rank.
    """

    def __init__(self, key: int, places: Integers, groups: Integers, calls: Iterator[int] | None = None) -> None:
        self._key, self._places, self._groups = key, places, groups
        self._calls = calls or itertools.count()

    @property
    def per_group(self) -> "Draws":
        """Draws that the samples of a group, such as a K-tuple, share."""
        return Draws(self._key, self._groups, self._groups, self._calls)

    @property
    def per_step(self) -> "Draws":
        """Draws that all samples of the step share, on all ranks."""
        same = np.zeros_like(self._places)
        return Draws(self._key, same, same, self._calls)

    def for_stage(self, name: str, shared: NDArray[np.bool_]) -> "Draws":
        """For a stage inside a stage. Samples that are marked `shared` get their group's draws."""
        return Draws(derive(self._key, name), np.where(shared, ~self._groups, self._places), self._groups)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> NDArray[np.float64]:
        draws: NDArray[np.float64] = np.add(low, uniform(self._next(), self._places) * np.subtract(high, low))
        return draws

    def uniform_rows(self, count: int) -> NDArray[np.float64]:
        """`count` draws from 0 to 1 for each sample, as [count, samples]. It costs far less than so many calls."""
        return uniform(self._next(), self._places * count + np.arange(count)[:, None])

    def chance(self, p: ArrayLike) -> NDArray[np.bool_]:
        """True with probability `p`."""
        hits: NDArray[np.bool_] = np.less(self.uniform(), p)
        return hits

    def integers(self, low: ArrayLike, high: ArrayLike) -> NDArray[np.int64]:
        """From `low` up to, but without, `high`."""
        draws: NDArray[np.int64] = np.add(low, self.uniform(0, np.subtract(high, low)).astype(np.int64))
        return draws

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> NDArray[np.float64]:
        radius = np.sqrt(-2 * np.log1p(-self.uniform()))
        draws: NDArray[np.float64] = np.add(mean, np.multiply(std, radius * np.cos(self.uniform(0, 2 * np.pi))))
        return draws

    def seeds(self) -> NDArray[np.uint64]:
        """For other libraries' generators, such as `numpy.random.default_rng`."""
        return bits(self._next(), self._places)

    def _next(self) -> int:
        return derive(self._key, next(self._calls))
