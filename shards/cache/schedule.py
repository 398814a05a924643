"""What a pass will need from the cache, and when. This is what the trainer and the fetcher say to each other."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardfeed.shards.storage.store import Traffic

from .unit_list import Array, UnitList

_MOST_PIECES_A_VISIT = 64


@dataclass(frozen=True)
class Visits:
    """For a stretch of steps, in the order of their first steps. Each keeps its units from then to its last step."""

    units: UnitList
    bounds: Array  # of each visit's units in the list
    firsts: Array
    lasts: Array
    end: float  # the first step that a later stretch has

    @classmethod
    def single(cls, units: UnitList, firsts: Array, lasts: Array, end: float) -> "Visits":
        return cls(units, np.arange(len(firsts) + 1), firsts, lasts, end)

    def joined(self, size: int) -> "Visits":
        """Single visits that begin at one step, joined up to about `size` bytes. That saves bookkeeping."""
        if not len(self.firsts):
            return self
        lots = np.cumsum(np.maximum(self.sizes, size // _MOST_PIECES_A_VISIT)) // size
        begins = np.flatnonzero(np.diff(lots, prepend=-1) | np.diff(self.firsts, prepend=-1))
        lasts = np.maximum.reduceat(self.lasts, begins)
        return Visits(self.units, np.append(begins, len(lots)), self.firsts[begins], lasts, self.end)

    @property
    def sizes(self) -> Array:
        before = np.cumsum([0, *np.sum(list(self.units.sizes.values()), axis=0)])
        return np.asarray(np.diff(before[self.bounds]))


@dataclass(frozen=True)
class Schedule:
    """Begins a pass. Its `Visits` follow, stretch by stretch."""

    number: int  # tells the answers for one pass from those for the one before
    start: int
    depth: int  # so many steps are in the workers' hands at a time
    windows: dict[str, int]  # for a windowed plan, the bytes that each of its streams keeps
    ahead: float  # the bytes to fetch for steps beyond those


class Failure(NamedTuple):
    """The store was given up on, for a unit that this step needs."""

    step: int
    message: str
    when: float  # on the node's monotonic clock


class Progress(NamedTuple):
    """The steps below `ready` have in the cache all that they will get."""

    number: int
    ready: float
    traffic: Traffic  # since the last message
    warning: str | None = None
    refusal: str | None = None
    failure: Failure | None = None


def visits(units_by_step: list[Array], start: int, pause: float) -> tuple[Array, Array, Array]:
    """Each visit's unit, first step and last step. A unit that goes unused for over `pause` steps is visited anew."""
    names, units = np.unique(np.concatenate(units_by_step), return_inverse=True)
    steps = np.repeat(np.arange(start, start + len(units_by_step)), [len(each) for each in units_by_step])
    units, steps = np.divmod(np.sort(units << 32 | steps), 1 << 32)
    begins = np.flatnonzero((np.diff(units, prepend=-1) != 0) | (np.diff(steps, prepend=0) > pause))
    uses = np.diff(begins, append=len(units))
    units, firsts, lasts = units[begins], steps[begins], steps[begins + uses - 1]

    # A stray use, far from a unit's main visit, is cheaper to read by itself than to fetch the unit again for.
    most = np.zeros(units.max(initial=0) + 1, np.int64)
    np.maximum.at(most, units, uses)
    worthwhile = np.flatnonzero(uses * 4 > most[units])
    order = worthwhile[np.argsort(firsts[worthwhile], kind="stable")]
    return names[units[order]], firsts[order], lasts[order]
