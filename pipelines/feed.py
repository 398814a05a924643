"""One rank's pass over a plan: steps become tasks, and tasks become batches, in order."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..samplers.plan import Plan, Step
from ..samplers.randomness import Integers
from ..shards.reader import Members, UnreadableError
from .batch import Batch
from .caching import Caching
from .costs import Costs
from .dataset import View
from .pipeline import Task
from .pools import Pool
from .replacing import Replacer


class Share(NamedTuple):
    """One rank's share of one epoch."""

    plan: Plan
    epoch: int
    rank: int
    world_size: int
    fields: list[str]  # to read

    def step(self, number: int) -> Step:
        return self.plan.step(number, self.rank, self.world_size)


@dataclass
class Feed:
    view: View
    columns: list[str]
    share: Share
    pool: Pool
    caching: Caching
    replacer: Replacer | None
    costs: Costs

    def batches(self, start: int) -> Iterator[Batch]:
        plan, _, rank, world_size, _ = self.share
        self.caching.begin(plan, rank, world_size, self._rows_read, start, self.pool.capacity)
        self._submitted: dict[int, tuple[Step, int]] = {}  # with how many of its samples are stand-ins
        for number in range(start, len(plan)):
            if number not in self._submitted:
                began = time.perf_counter()
                self.caching.ready(number, wait=True)
                self.costs.waited_for_cache += (time.perf_counter() - began) * (number > start)
                self._fill(number)
            batch = self._take(number)
            self.caching.done(number + 1)
            self._fill(number + 1)  # before the trainer leaves us for its own work
            yield batch

    def _fill(self, first: int) -> None:
        for number in range(first + len(self._submitted), min(first + self.pool.capacity, len(self.share.plan))):
            if not self.caching.ready(number, wait=False):
                break
            self._submit(number)

    def _submit(self, number: int) -> None:
        step, replaced = self.share.step(number), 0
        if self.replacer:
            step, replaced = self.replacer.mended(step, self.share.epoch, number)
        self._submitted[number] = step, replaced
        self.pool.submit(self._task(number, step))

    def _take(self, number: int) -> Batch:
        while True:
            step, replaced = self._submitted.pop(number)
            try:
                batch = self.pool.take(number)
            except UnreadableError as error:
                if not self.replacer:
                    error.add_note('To train on without such samples, pass on_error="replace" to the Loader.')
                    raise
                self.replacer.note(error, step)
                self._submit(number)
            else:
                self.costs.add(batch.costs)
                self.costs.counts.update(steps=1, samples=len(step.rows), replaced=replaced)
                return batch

    def _rows_read(self, number: int) -> Integers:
        step = self.share.step(number)
        unread = [mask for mask in (step.strays, step.layout.blank) if mask is not None]
        rows = np.stack([step.rows, *step.field_rows.values()])
        return self.view.stored((rows[:, ~np.any(unread, axis=0)] if unread else rows).reshape(-1))

    def _task(self, number: int, step: Step) -> Task:
        index, rows = self.view.release.index, self.view.stored(step.rows)
        entries: dict[str, Any] = {"key": index.keys(rows)}
        members, sizes = {}, {}
        for name in self.share.fields:
            own = self.view.stored(step.field_rows[name]) if name in step.field_rows else rows
            members[name] = self._locate(name, own, entries["key"] if own is rows else None, step)
            if own is not rows:
                entries[f"{name}_key"] = list(members[name].keys)
            heights, widths = (index.array(f"{name}_{side}")[own].tolist() for side in ("height", "width"))
            sizes[name] = list(zip(heights, widths, strict=True))
        entries |= {name: index.values(name, rows) for name in ("identity", "label", *self.columns)}
        return Task(self.share.epoch, number, step.layout, entries | step.extras, members, sizes)

    def _locate(self, field: str, rows: Integers, keys: list[str] | None, step: Step) -> Members:
        members = self.view.release.locate(field, rows, keys)
        if step.layout.blank is not None:
            members.sizes[step.layout.blank] = -1
        return self.caching.located(members, field, rows)
