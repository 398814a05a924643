"""From a step's rows to a task: looking up in the index all that a worker needs."""

from dataclasses import dataclass, field

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.kinds.kind import Picture, Spatial
from shardfeed.kinds.table import KINDS, pictures_of
from shardfeed.pipelines.data.decoded_cache import DecodedCache
from shardfeed.pipelines.data.view import View
from shardfeed.pipelines.workers.runner import Task
from shardfeed.samplers.plan import Step
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.reader import Members

from .cache_client import CacheClient
from .planner import Share


@dataclass
class Tasks:
    view: View
    columns: list[str]
    cache: CacheClient
    decoded: DecodedCache | None
    _examples: dict[str, Members] = field(default_factory=dict)

    def make(self, share: Share, number: int, step: Step) -> Task:
        index, rows, kinds = self.view.release.index, self.view.stored(step.rows), self.view.kinds
        keys = index.keys(rows)
        task = Task(share.epoch, number, step.layout, {"key": keys}, {}, {}, {}, {})
        reads = {name: (name, step.field_rows.get(name, step.rows)) for name in share.fields} | step.reads
        for entry, (name, wanted) in reads.items():
            if name not in share.fields:
                continue
            kind, own = KINDS[kinds[name]], rows if wanted is step.rows else self.view.stored(wanted.clip(0))
            members = self.view.release.locate(name, own, keys if own is rows else None)
            task.members[entry] = members = self.cache.located(members, name, own)
            if entry in step.reads or step.layout.blank is not None:
                members.sizes[wanted < 0 if entry in step.reads else step.layout.blank] = -1
            if kind.needs_example and members.sizes.max() < 0:
                task.examples[entry] = self._example(name)
            if entry in step.field_rows:
                task.entries[f"{entry}_key"] = list(members.keys)
            if isinstance(kind, Picture):
                task.sizes[entry] = self._sizes(name, own)
            elif isinstance(kind, Spatial):  # it follows the first picture, even if that is not read
                task.sizes[entry] = self._sizes(next(iter(pictures_of(kinds)), name), rows)
            if self.decoded and isinstance(kind, Image):
                task.decoded[entry] = self.decoded.places(self.view, name, own)
        task.entries.update({name: index.values(name, rows) for name in ("identity", "label", *self.columns)})
        task.entries.update(step.extras)
        return task

    def _example(self, name: str) -> Members:
        if name not in self._examples:
            first = np.argmax(self.view.release.index.array(f"{name}_size") >= 0)
            self._examples[name] = self.view.release.locate(name, np.array([first]))
        return self._examples[name]

    def _sizes(self, name: str, rows: Integers) -> Integers:
        column = self.view.release.index.array
        return np.stack([column(f"{name}_height")[rows], column(f"{name}_width")[rows]], axis=1)
