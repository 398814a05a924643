"""A plan that holds no rows, but makes the stretch of steps that it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from shardfeed.samplers.plan import Columns, Plan, Step
from shardfeed.samplers.randomness import Integers

T = TypeVar("T")

_KEPT = 3  # stretches: the one that ends, the one that is under way, and the next


class StreamedPlan(Plan, ABC):
    """`steps` in near-equal stretches of `stretch_steps` or more. `name` is as `Plan` says."""

    def __init__(self, columns: Columns, name: str, steps: int, stretch_steps: int, places: int, **others: Any) -> None:
        """`others` are fields of `Plan`."""
        vars(self).update({"columns": columns, "field_rows": {}, "left_out": {}, **others})
        self._name, self._steps, self._places = name, steps, places
        self._stretches = max(steps // max(stretch_steps, 1), 1)
        self._made: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self._steps

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} steps over {self.columns.name}>"

    @abstractmethod
    def step(self, number: int, rank: int, world_size: int) -> Step: ...

    def stretch(self, number: int) -> range:
        count, steps = self._stretches, self._steps
        place = ((number + 1) * count - 1) // steps
        return range(place * steps // count, (place + 1) * steps // count)

    def forget(self) -> None:
        self._made = {}

    @property
    def name(self) -> str:
        return self._name

    @property
    def places(self) -> int:
        return self._places

    def samples_of(self, rank: int, world_size: int) -> int:
        return self._places // world_size

    @cached_property
    def rows(self) -> Integers:
        """Of all ranks and steps. It needs the whole index, as `coverage` does."""
        self.columns["block"]  # once, and not shard by shard
        steps = [self.step(number, 0, 1).rows for number in range(len(self))]
        return np.stack(steps) if len(set(map(len, steps))) == 1 else np.concatenate(steps)

    def _kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Another thread may ask for the next stretch meanwhile."""
        made: Mapping[Hashable, T] = self._made
        if key in made:
            return made[key]
        stretch = make()
        self._made = dict([*self._made.items(), (key, stretch)][-_KEPT:])
        return stretch


def streams_of(rank: int, world_size: int, streams: int) -> range:
    """Those that a rank draws from."""
    return range(rank * streams // world_size, -(-(rank + 1) * streams // world_size))
