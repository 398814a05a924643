"""One rank's pass over a plan: steps become tasks, and tasks become batches, in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..samplers.plan import Plan
from ..shards.errors import ShardfeedError, listed
from .batch import Batch
from .dataset import View
from .pipeline import Task
from .pools import Pool


@dataclass(frozen=True)
class Feed:
    view: View
    fields: list[str]
    plan: Plan
    epoch: int
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        if unknown := [name for name in self.plan.field_rows if name not in self.fields]:
            raise ShardfeedError(
                f"other_sample_for names the field {unknown[0]!r}, but the stages decode {listed(self.fields)}."
            )

    def batches(self, pool: Pool, start: int) -> Iterator[Batch]:
        submitted = start

        def fill(taken: int) -> None:
            nonlocal submitted
            while submitted < min(taken + pool.capacity, len(self.plan)):
                pool.submit(self._task(submitted))
                submitted += 1

        fill(start)
        for step in range(start, len(self.plan)):
            batch = pool.take(step)
            fill(step + 1)  # before the trainer leaves us for its own work
            yield batch

    def _task(self, number: int) -> Task:
        step, release = self.plan.step(number, self.rank, self.world_size), self.view.release
        rows = self.view.stored(step.rows)
        field_rows = {name: self.view.stored(other) for name, other in step.field_rows.items()}
        keys = release.index.keys(rows)
        members = {
            name: release.locate(name, field_rows[name]) if name in field_rows else release.locate(name, rows, keys)
            for name in self.fields
        }
        entries: dict[str, Any] = {"key": keys}
        entries |= {f"{name}_key": list(members[name].keys) for name in field_rows}
        entries |= {name: release.index.array(name)[rows].astype(np.int64) for name in ("identity", "label")}
        return Task(self.epoch, number, step.places, step.groups, entries | step.extras, members)
