"""From a task to a batch: read the members, run the stages, collate. This is all that a worker does."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from ..samplers.randomness import Integers, derive
from ..shards.errors import ShardfeedError
from ..shards.reader import MemberReader, Members
from .batch import Batch
from .collation import Allocate, Write, collate
from .costs import READING, STACKING, Costs
from .deferred import DeferredImages, StageFailure
from .draws import Draws
from .stages.decode import ENCODED, Decode
from .stages.map import Map
from .stages.normalize import Normalize

Stage = Callable[[Batch, Draws], Batch]

_READY_MADE = f"{__package__}.stages."


class StageError(ShardfeedError):
    """A stage raised an exception, which is this one's `__cause__`."""


@dataclass(frozen=True)
class Task:
    """One rank's step, with all that a worker needs of the plan and the index."""

    epoch: int
    step: int
    places: Integers
    groups: Integers
    entries: dict[str, Any]  # keys, labels and the like, which go into the batch as they are
    members: dict[str, Members]


class Pipeline:
    """With `normalize_later`, a final `Normalize` is left to the caller, as `final_normalize`."""

    def __init__(
        self, stages: Sequence[Stage], kinds: Mapping[str, str], reader: MemberReader, seed: int, normalize_later: bool
    ) -> None:
        self._stages, self._reader, self._seed = _checked(stages), reader, seed
        decoded = [name for stage in self._stages if isinstance(stage, Decode) for name in stage.chosen(kinds)]
        self.kinds = {name: kinds[name] for name in decoded}  # of the fields to read

        # Draws are keyed by a stage's name and occurrence, not its place, so that a new stage leaves the others' alone.
        seen: Counter[str] = Counter()
        self._names = []
        for stage in self._stages:
            name = getattr(stage, "__name__", type(stage).__name__)
            seen[name] += 1
            self._names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")

        self.final_normalize: Normalize | None = None
        self._normalize_later = normalize_later
        if self._stages and type(last := self._stages[-1]) is Normalize:
            self.final_normalize = last
            del self._stages[-1], self._names[-1]

    def run(self, task: Task, allocate: Allocate) -> Batch:
        """The step's batch, with its arrays in memory from `allocate`."""
        keys, batch = list(task.entries["key"]), Batch()
        costs = batch.costs
        with _timed(READING, costs):
            batch.update(self._read(task, costs) | task.entries)
        batch.kinds = {name: ENCODED + kind for name, kind in self.kinds.items()}
        batch.epoch, batch.step = task.epoch, task.step
        try:
            for name, stage in zip(self._names, self._stages, strict=True):
                random = Draws(derive(self._seed, task.epoch, task.step, name), task.places, task.groups)
                with _timed(name, costs):
                    batch = _apply(name, stage, batch, random)
            with _timed("Normalize" if self.final_normalize and not self._normalize_later else STACKING, costs):
                batch.costs = costs
                return collate(batch, self._float_writers(batch), allocate)
        except StageFailure as failure:
            error, known = failure.__cause__, failure.sample is not None and failure.sample < len(keys)
            where = f"sample {keys[failure.sample or 0]}" if known else f"one of the samples {', '.join(keys)}"
            raise StageError(
                f"The stage {failure.stage} raised {type(error).__name__}: {error}\n"
                f"It was at {where} (epoch {task.epoch}, step {task.step}). Pass workers=0 to debug it."
            ) from error

    def _read(self, task: Task, costs: Costs) -> dict[str, Any]:
        reader = self._reader
        traffic, reader.cache_hits, reader.cache_misses = replace(reader.store.traffic), 0, 0
        members = reader.read(task.members)
        costs.add_traffic(reader.store.traffic.since(traffic))
        costs.counts.update(cache_hits=reader.cache_hits, cache_misses=reader.cache_misses)
        return members

    def _float_writers(self, batch: Batch) -> dict[str, Write]:
        if self.final_normalize is None:
            return {}
        fields = batch.image_fields(self.final_normalize.fields)
        return {} if self._normalize_later else dict.fromkeys(fields, self.final_normalize.write)


@contextmanager
def _timed(name: str, costs: Costs) -> Iterator[None]:
    """Charge `name` with the block's time, less what deferred work inside it has charged to others."""
    began, charged = perf_counter(), sum(costs.seconds.values())
    yield
    own = perf_counter() - began - (sum(costs.seconds.values()) - charged)
    costs.seconds[name] += own


def _apply(name: str, stage: Stage, batch: Batch, random: Draws) -> Batch:
    # Only the ready-made stages know to leave deferred images alone; all others get plain lists.
    if not type(stage).__module__.startswith(_READY_MADE) or type(stage) is Map:
        batch.update({field: list(value) for field, value in batch.items() if isinstance(value, DeferredImages)})
    batch.stage, batch.current = name, None
    try:
        result = stage(batch, random)
    except (ShardfeedError, StageFailure):
        raise
    except Exception as error:
        raise StageFailure(name, batch.current) from error
    if not isinstance(result, dict):
        raise ShardfeedError(f"The stage {name} returned {type(result).__name__}. A stage must return the batch.")
    return result if isinstance(result, Batch) else batch.with_entries(result)


def _checked(stages: Sequence[Stage]) -> list[Stage]:
    if not isinstance(stages, Sequence) or isinstance(stages, str):
        raise ShardfeedError(f"stages must be a list, such as [sf.Decode(), sf.RandomFlip()], not {stages!r}.")
    for stage in stages:
        if isinstance(stage, type):
            raise ShardfeedError(f"stages holds the class {stage.__name__}. Write {stage.__name__}() to make a stage.")
        if not callable(stage):
            raise ShardfeedError(f"stages holds {stage!r}, but a stage is a callable (batch, random) -> batch.")
        if type(stage).__module__.startswith("torchvision"):
            raise ShardfeedError(f"{type(stage).__name__} works on one image. Wrap it as sf.Map(transform).")
    return list(stages)
