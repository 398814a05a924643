"""From a step's rows to a task: looking up in the index all that a worker needs."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.kinds.kind import Picture, Spatial
from shardfeed.kinds.table import KINDS, pictures_of
from shardfeed.pipelines.batch import name_clash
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
    _checked: bool = False

    def make(self, share: Share, number: int, step: Step) -> Task:
        index, rows, kinds = self.view.release.index, self.view.stored(step.rows), self.view.kinds
        keys = index.keys(rows)
        task = Task(share.epoch, number, step.layout, {"key": keys}, {}, {}, {}, {})
        names = share.fields
        reads = {entry: (name, step.field_rows.get(name, step.rows)) for name, entry in names.items()}
        renamed = {
            entry: _renamed(entry, name, names[name]) for entry, (name, _) in step.reads.items() if name in names
        }
        elsewhere = {new: step.reads[entry] for entry, new in renamed.items()}  # such as other frames' labels
        if number == 0 or not self._checked:
            self._check_names(share, step, list(reads | elsewhere))
        if hidden := [renamed.get(entry, entry) for entry in step.layout.hidden]:
            task = replace(task, layout=step.layout._replace(hidden=hidden))
        for entry, (name, wanted) in (reads | elsewhere).items():
            kind, own = KINDS[kinds[name]], rows if wanted is step.rows else self.view.stored(wanted.clip(0))
            members = self.view.release.locate(name, own, keys if own is rows else None)
            task.members[entry] = members = self.cache.located(members, name, own)
            if entry in elsewhere or step.layout.blank is not None:
                members.sizes[wanted < 0 if entry in elsewhere else step.layout.blank] = -1
            if kind.needs_example and members.sizes.max() < 0:
                task.examples[entry] = self._example(name)
            if name in step.field_rows and entry in reads:
                task.entries[f"{entry}_key"] = list(members.keys)
            if isinstance(kind, Picture):
                task.sizes[entry] = self._sizes(name, own)
            elif isinstance(kind, Spatial):  # it follows the first picture, even if that is not read
                task.sizes[entry] = self._sizes(next(iter(pictures_of(kinds)), name), rows)
            if self.decoded and isinstance(kind, Image):
                task.decoded[entry] = self.decoded.places(self.view, name, own)
        for name in ("identity", "label", *self.columns):
            task.entries[name] = self.view.values(name, step.rows, rows)
        task.entries.update(step.extras)
        return task

    def _check_names(self, share: Share, step: Step, fields: list[str]) -> None:
        columns = [name for name in self.columns if name not in ("key", "identity", "label")]
        keys = [f"{share.fields[name]}_key" for name in step.field_rows]
        names = ["key", "identity", "label", *keys, *step.extras, *fields, *columns]
        for name, count in Counter(names).items():
            if count > 1:
                both = name in fields and name in columns
                raise name_clash(name, "columns=" if both else "The sampler")
        self._checked = True

    def _example(self, name: str) -> Members:
        if name not in self._examples:
            first = np.argmax(self.view.release.index.array(f"{name}_size") >= 0)
            self._examples[name] = self.view.release.locate(name, np.array([first]))
        return self._examples[name]

    def _sizes(self, name: str, rows: Integers) -> Integers:
        column = self.view.release.index.array
        return np.stack([column(f"{name}_height")[rows], column(f"{name}_width")[rows]], axis=1)


def _renamed(entry: str, field: str, name: str) -> str:
    """An entry that is called after its field, as "withheld_boxes" is, follows the field's name in the batch."""
    return entry.removesuffix(field) + name if entry.endswith(field) else entry
