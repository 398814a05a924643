"""One rank's pass over a plan: steps become tasks, and tasks become batches, in order."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..samplers.plan import Plan, Step
from ..samplers.randomness import Integers
from ..shards.reader import Members, UnreadableError
from .batch import Batch
from .caching import Caching
from .costs import Costs
from .decoded import DecodedCache
from .pipeline import Task
from .pools import Pool
from .replacing import Replacer
from .view import View


class Share(NamedTuple):
    """One rank's share of one epoch."""

    plan: Plan
    epoch: int
    rank: int
    world_size: int
    fields: list[str]  # to read

    def step(self, number: int) -> Step:
        return self.plan.step(number, self.rank, self.world_size)


class _Submitted(NamedTuple):
    share: Share
    step: Step
    replaced: int  # how many of its samples are stand-ins


@dataclass
class Feed:
    """Lives as long as its pool. Near a pass's end the workers go on with the next epoch, so that they never idle."""

    view: View
    columns: list[str]
    pool: Pool
    caching: Caching
    decoded: DecodedCache | None
    replacer: Replacer | None
    costs: Costs
    _submitted: dict[tuple[int, int], _Submitted] = field(default_factory=dict)  # by epoch and step

    def batches(self, share: Share, start: int, following: Callable[[int], Share | None]) -> Iterator[Batch]:
        """`following(step)` gives the next epoch's share, once it is planned."""
        if start or any(each.share is not share for each in self._submitted.values()):
            self._discard()
        plan, _, rank, world_size, _ = share
        self.caching.begin(plan, rank, world_size, lambda n: self._rows_read(share.step(n)), start, self.pool.capacity)
        for number in range(start, len(plan)):
            if (share.epoch, number) not in self._submitted:
                began = time.perf_counter()
                self.caching.ready(number, wait=True)
                self.costs.waited_for_cache += (time.perf_counter() - began) * (number > start)
                self._fill(share, number, None)
            batch = self._take(share, number)
            self.caching.done(number + 1)
            self._fill(share, number + 1, following(number))  # before the trainer leaves us for its own work
            yield batch

    def _fill(self, share: Share, first: int, following: Share | None) -> None:
        for number in range(first + len(self._submitted), first + self.pool.capacity):
            if number < len(share.plan) and self.caching.ready(number, wait=False):
                self._submit(share, number)
            elif following and 0 <= number - len(share.plan) < len(following.plan) and self._may_begin(following):
                self._submit(following, number - len(share.plan))
            else:
                break

    def _may_begin(self, following: Share) -> bool:
        """There may be no next epoch, so it must not cost a download."""
        return not self.view.release.store.remote or self.caching.holds_all(following.fields)

    def _submit(self, share: Share, number: int) -> None:
        step, replaced = share.step(number), 0
        if self.replacer:
            step, replaced = self.replacer.mended(step, share.epoch, number)
        self._submitted[share.epoch, number] = _Submitted(share, step, replaced)
        self.pool.submit(self._task(share, number, step))

    def _take(self, share: Share, number: int) -> Batch:
        while True:
            _, step, replaced = self._submitted.pop((share.epoch, number))
            try:
                batch = self.pool.take(share.epoch, number)
            except UnreadableError as error:
                if not self.replacer:
                    error.add_note('To train on without such samples, pass on_error="replace" to the Loader.')
                    raise
                self.replacer.note(error, step)
                self._submit(share, number)
            else:
                self.costs.add(batch.costs)
                self.costs.counts.update(steps=1, samples=len(step.rows), replaced=replaced)
                return batch

    def _discard(self) -> None:
        """The trainer has asked for another epoch than the one that was begun."""
        self.pool.discard()
        self._submitted.clear()

    def _rows_read(self, step: Step) -> Integers:
        unread = [mask for mask in (step.strays, step.layout.blank) if mask is not None]
        rows = np.stack([step.rows, *step.field_rows.values()])
        return self.view.stored((rows[:, ~np.any(unread, axis=0)] if unread else rows).reshape(-1))

    def _task(self, share: Share, number: int, step: Step) -> Task:
        release, rows = self.view.release, self.view.stored(step.rows)
        index = release.index
        entries: dict[str, Any] = {"key": index.keys(rows)}
        members, sizes, decoded = {}, {}, {}
        for name in share.fields:
            own = self.view.stored(step.field_rows[name]) if name in step.field_rows else rows
            members[name] = self._locate(name, own, entries["key"] if own is rows else None, step)
            if own is not rows:
                entries[f"{name}_key"] = list(members[name].keys)
            sizes[name] = np.stack([index.array(f"{name}_{side}")[own] for side in ("height", "width")], axis=1)
            if self.decoded and release.manifest.fields[name].kind == "image":
                decoded[name] = self.decoded.places(self.view, name, own)
        entries |= {name: index.values(name, rows) for name in ("identity", "label", *self.columns)}
        return Task(share.epoch, number, step.layout, entries | step.extras, members, sizes, decoded)

    def _locate(self, field: str, rows: Integers, keys: list[str] | None, step: Step) -> Members:
        members = self.view.release.locate(field, rows, keys)
        if step.layout.blank is not None:
            members.sizes[step.layout.blank] = -1
        return self.caching.located(members, field, rows)
