"""A stage's random numbers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardfeed.samplers.plan import Layout
from shardfeed.samplers.randomness import Integers, bits, derive, uniform


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """The random numbers of a stage, which gets them as its second argument.

    Each method returns an array with one draw for each sample, and every call gives new draws. A draw depends on the
    seed, the epoch, the step, the stage's name, the number of calls before it, and the sample's place in the global
    batch. So it is the same for any workers and ranks, as long as the stage makes the same calls on every rank.

    In lanes, all frames of a segment share their draws, from step to step. `per_sample` gives each frame its own.

    Example:
        >>> def darken(batch, random):
        ...     factors = random.uniform(0.5, 1)
        ...     return batch.update_images(lambda image, sample: (image * factors[sample]).astype("uint8"))
        >>> stages = [sf.Decode(), darken]
    """

    key: int
    counters: Integers  # which decide each sample's draws: one of the next two, or the step's number
    groups: Integers
    samples: Integers
    calls: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    def of_step(cls, key: int, step: int, layout: Layout) -> "Draws":
        samples = layout.places + (step << 32)
        groups = layout.groups if layout.lasting else layout.groups + (step << 32)
        return cls(key, groups if layout.lasting else samples, groups, samples)

    @property
    def per_sample(self) -> "Draws":
        """Draws that differ for every sample, even for the frames of a lane."""
        return replace(self, counters=self.samples)

    @property
    def per_group(self) -> "Draws":
        """Draws that a group shares, such as an identity's K samples, a scene's views, or a segment's frames."""
        return replace(self, counters=self.groups)

    @property
    def per_step(self) -> "Draws":
        """Draws that all samples of the step share, on all ranks."""
        return replace(self, counters=self.samples >> 32)

    def for_stage(self, name: str, shared: NDArray[np.bool_] | None = None) -> "Draws":
        """Return the draws for a stage inside a stage.

        Args:
            name: Keys the draws, so it must differ for each inner stage.
            shared: A boolean for each sample. Those that are True get their group's draws, and the others their own.
        """
        counters = self.counters if shared is None else np.where(shared, ~self.groups, self.samples)
        return Draws(derive(self.key, name), counters, self.groups, self.samples)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> NDArray[np.float64]:
        """Draw floats, evenly spread.

        Args:
            low: The lower bound: one number, or one for each sample.
            high: The upper bound, likewise.
        """
        return np.asarray(np.add(low, uniform(self._next(), self.counters) * _span(low, high)))

    def uniform_rows(self, count: int) -> NDArray[np.float64]:
        """Draw many floats from 0 to 1 for each sample, as [count, samples]. It costs far less than so many calls.

        Args:
            count: How many each sample gets.
        """
        return uniform(self._next(), self.counters * count + np.arange(count)[:, None])

    def chance(self, p: ArrayLike) -> NDArray[np.bool_]:
        """Draw booleans.

        Args:
            p: The probability of True.
        """
        return self.uniform() < np.asarray(p)

    def integers(self, low: ArrayLike, high: ArrayLike) -> NDArray[np.int64]:
        """Draw whole numbers, evenly spread.

        Args:
            low: The lowest that can be drawn.
            high: One more than the highest.
        """
        return np.asarray(np.add(low, self.uniform(0, _span(low, high)).astype(np.int64)))

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> NDArray[np.float64]:
        """Draw floats from a normal distribution.

        Args:
            mean: Its mean.
            std: Its standard deviation.
        """
        radius = np.sqrt(-2 * np.log1p(-self.uniform()))
        return np.asarray(np.add(mean, np.asarray(std) * (radius * np.cos(self.uniform(0, 2 * np.pi)))))

    def seeds(self) -> NDArray[np.uint64]:
        """Draw a 64-bit seed for each sample, for a generator that the stage makes itself."""
        return bits(self._next(), self.counters)

    def _next(self) -> int:
        return derive(self.key, next(self.calls))


def _span(low: Any, high: Any) -> Any:
    """NumPy's annotations of `subtract` do not take every `ArrayLike`."""
    return np.subtract(high, low)
