"""From a step's rows to a task: looking up in the index all that a worker needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardfeed.pipelines.data.view import View
from shardfeed.pipelines.workers.decoded_cache import DecodedCache
from shardfeed.pipelines.workers.runner import Task
from shardfeed.samplers.plan import Plan, Step
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.format.fields import PICTURE_KINDS
from shardfeed.shards.reader import Members

from .cache_client import Caching


class Share(NamedTuple):
    """One rank's share of one epoch."""

    plan: Plan
    epoch: int
    rank: int
    world_size: int
    fields: list[str]  # to read

    def step(self, number: int) -> Step:
        return self.plan.step(number, self.rank, self.world_size)


@dataclass(frozen=True)
class Tasks:
    view: View
    columns: list[str]
    caching: Caching
    decoded: DecodedCache | None

    def task(self, share: Share, number: int, step: Step) -> Task:
        release, rows = self.view.release, self.view.stored(step.rows)
        keys = release.index.keys(rows)
        task = Task(share.epoch, number, step.layout, {"key": keys}, {}, {}, {})
        for name in share.fields:
            kind = release.manifest.fields[name].kind
            if kind == "boxes":
                self._add_boxes(task, name, step, rows)
                continue
            own = self.view.stored(step.field_rows[name]) if name in step.field_rows else rows
            task.members[name] = members = self._locate(name, own, keys if own is rows else None)
            if (blank := step.layout.blank) is not None:
                # Of a step that is all padding, one member is read, for its shape. An image's is in the index.
                members.sizes[blank & ((np.arange(len(blank)) > 0) | (kind == "image") | ~blank.all())] = -1
            if own is not rows:
                task.entries[f"{name}_key"] = list(members.keys)
            task.sizes[name] = self._sizes(name, own)
            if self.decoded and kind == "image":
                task.decoded[name] = self.decoded.places(self.view, name, own)
        others: dict[str, Any] = {
            name: release.index.values(name, rows) for name in ("identity", "label", *self.columns)
        }
        task.entries.update(others | step.extras)
        return task

    def _add_boxes(self, task: Task, name: str, step: Step, rows: Integers) -> None:
        fields = self.view.release.manifest.fields
        picture = next((other for kind in PICTURE_KINDS for other in fields if fields[other].kind == kind), name)
        for prefix, own in (step.label_rows or {"": step.rows}).items():
            task.members[prefix + name] = self._locate(name, self.view.stored(own.clip(0)), None)
            task.members[prefix + name].sizes[own < 0] = -1
            task.sizes[prefix + name] = self._sizes(picture, rows)

    def _locate(self, field: str, rows: Integers, keys: list[str] | None) -> Members:
        return self.caching.located(self.view.release.locate(field, rows, keys), field, rows)

    def _sizes(self, field: str, rows: Integers) -> Integers:
        column = self.view.release.index.array
        return np.stack([column(f"{field}_height")[rows], column(f"{field}_width")[rows]], axis=1)
