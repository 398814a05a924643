"""A stage's random numbers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardfeed.samplers.plan import Layout
from shardfeed.samplers.randomness import Integers, bits, derive, uniform


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Each method gives an array with one draw a sample, and every call gives new ones.

    A draw depends on the seed, epoch, step, stage, the number of calls before it, and the sample's place in the
    global step. It does not depend on the rank or the worker, as long as a stage makes the same calls on every rank.
    In lanes, all frames of a visit share their draws, from step to step, unless they are asked for `per_sample`.
    """

    _key: int
    _counters: Integers  # of the draws
    _groups: Integers
    _samples: Integers
    _calls: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    def _of_step(cls, key: int, step: int, layout: Layout) -> "Draws":
        samples = layout.places + (step << 32)
        groups = layout.groups if layout.lasting else layout.groups + (step << 32)
        return cls(key, groups if layout.lasting else samples, groups, samples)

    @property
    def per_sample(self) -> "Draws":
        return replace(self, _counters=self._samples)

    @property
    def per_group(self) -> "Draws":
        """Draws that the samples of a group share: a K-tuple, a scene, or a lane's visit."""
        return replace(self, _counters=self._groups)

    @property
    def per_step(self) -> "Draws":
        """Draws that all samples of the step share, on all ranks."""
        return replace(self, _counters=self._samples >> 32)

    def for_stage(self, name: str, shared: NDArray[np.bool_] | None = None) -> "Draws":
        """For a stage inside a stage. Samples that are marked `shared` get their group's draws, and only they."""
        counters = self._counters if shared is None else np.where(shared, ~self._groups, self._samples)
        return Draws(derive(self._key, name), counters, self._groups, self._samples)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> NDArray[np.float64]:
        draws: NDArray[np.float64] = np.add(low, uniform(self._next(), self._counters) * np.subtract(high, low))
        return draws

    def uniform_rows(self, count: int) -> NDArray[np.float64]:
        """`count` draws from 0 to 1 for each sample, as [count, samples]. It costs far less than so many calls."""
        return uniform(self._next(), self._counters * count + np.arange(count)[:, None])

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
        return bits(self._next(), self._counters)

    def _next(self) -> int:
        return derive(self._key, next(self._calls))
