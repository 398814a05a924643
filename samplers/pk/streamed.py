"""Windowed PK batches of a large release, where no stream has to know the others' identities.

How many tuples the runs give is estimated from the survey's probes, so that an epoch's length needs no more of the
index. Each group then has a quota: a few of its tuples are left out, or come twice.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shardfeed.samplers.counting import counting_within, places_of
from shardfeed.samplers.plan import Columns, Layout, Step, Window
from shardfeed.samplers.randomness import Integers, derive, permutation, stable_order, uniform
from shardfeed.samplers.streamed.groups import Group, GroupedLine, joined
from shardfeed.samplers.streamed.plan import StreamedPlan, streams_of
from shardfeed.samplers.streamed.shard_lines import Span, rows_of, shares_of
from shardfeed.samplers.streamed.sliding import slid
from shardfeed.samplers.streamed.survey import Survey
from shardfeed.samplers.window import SPREAD
from shardfeed.shards.errors import ShardfeedError

from .separate import separate
from .tuples import Pools
from .variety import Varied

_TOLERANCE = 0.05  # by which shards may differ in their tuples a row
_FEW_RUNS = 1000  # fewer differ by chance


class Shape(NamedTuple):
    """The sampler's settings."""

    p: int  # so many adjacent tuples differ in their identities
    k: int
    width: int  # the tuples of a global step
    other_sample_for: Sequence[str]
    spread_over: str | None


def tuples_of_parts(survey: Survey, shape: Shape) -> list[int] | None:
    """About how many tuples each part gives. None if the probes show samples that need the whole index to plan."""
    amounts, identities = [], set()
    for probes, count in zip(survey.probes, survey.counts, strict=True):
        labels = survey.columns.values("label", rows := np.concatenate(probes))
        if labels.min() < 0:
            return None
        pools = _pools(survey.columns, rows, shape.k)
        amounts.append(max(count * int(pools.tuples.sum()) // len(rows), 1))
        identities.update(pools.identities.tolist())
    return amounts if len(identities) >= 2 * shape.p else None


class StreamedTuples(StreamedPlan):
    def __init__(self, survey: Survey, shape: Shape, tuples: list[int], steps: int, group_rows: int, key: int) -> None:
        windowing, self._amounts = survey.windowing, survey.amounts if survey.columns.mixture else tuples
        self._shape, self._tuples, self._key, self._by_shard = shape, tuples, key, survey.by_shard
        self._lines, self._streams, self._warned = survey.lines(key), windowing.streams, set[str]()
        self._batch = shape.width // windowing.streams
        self._length = steps * self._batch  # of each stream, in tuples
        tuples_a_row = sum(tuples) / sum(survey.counts)
        self._held = max(int(survey.held * tuples_a_row), 1)
        self._line = GroupedLine.even(self._length, int(group_rows * tuples_a_row) + 1, self._streams, self._group)
        self._window = Window(windowing.size, windowing.streams, self._held / SPREAD / self._batch)
        super().__init__(
            survey.columns,
            f"tuples {key} {steps} {shape}",
            steps,
            int(survey.stretch_rows * tuples_a_row / self._batch) + 1,
            steps * shape.width * shape.k,
            window=self._window,
            field_rows=dict.fromkeys(shape.other_sample_for),  # the names alone; each step has its own rows
        )

    def step(self, number: int, rank: int, world_size: int) -> Step:
        k, width = self._shape.k, self._shape.width * self._shape.k
        places = places_of(rank, world_size, width)
        steps, streams = self.stretch(number), streams_of(rank, world_size, self._streams)
        stretch = self._kept((steps, streams), partial(self._stretch, steps, streams)).arrays

        def rows(name: str) -> Integers:
            return np.asarray(stretch[name][number - steps.start].reshape(-1)[places - streams.start * self._batch * k])

        field_rows = {name: rows("others") for name in self._shape.other_sample_for}
        return Step(rows("rows"), Layout(places, places // k), field_rows=field_rows)

    def _stretch(self, steps: range, streams: range) -> Group:
        return joined([self._of_stream(steps, stream) for stream in streams], (-1, self._batch))

    def _of_stream(self, steps: range, stream: int) -> Group:
        first, near = stream * self._length, list[Group]()

        def phases(places: Integers) -> np.typing.NDArray[np.float64]:
            near.append(self._line.take(first + places))  # kept, so that its groups are not made twice
            return near[0].arrays["phases"]

        places = slid(self._length, self._held, phases, steps.start * self._batch, steps.stop * self._batch)
        taken, p = self._line.take(first + places), self._shape.p
        if (identities := len(np.unique(taken.arrays["identities"]))) < p:
            raise ShardfeedError(
                f"p={p} needs so many identities, but the shards that a stream reads for steps {steps.start:,} to "
                f"{steps.stop - 1:,} have {identities}. Lower p, or convert {self.columns.name} again."
            )
        grid = np.arange(len(places)).reshape(-1, self._batch)
        window, key = replace(self._window, streams=1), derive(self._key, "separate", stream, steps.start)
        separate(grid, taken.arrays["identities"], p, window, key)
        return Group({name: array[grid.reshape(-1)] for name, array in taken.arrays.items()}, taken)

    def _group(self, start: int, stop: int) -> Group:
        ends = zip(shares_of(start, self._amounts), shares_of(stop, self._amounts), strict=True)
        parts = [self._of_part(part, first, end) for part, (first, end) in enumerate(ends) if first < end]
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        visits = np.cumsum(np.diff(arrays.pop("blocks"), prepend=-1) != 0)
        order = stable_order(permutation(derive(self._key, "blocks", start), int(visits[-1]) + 1)[visits])
        return Group({name: array[order] for name, array in arrays.items()}, parts)

    def _of_part(self, part: int, start: int, stop: int) -> Group:
        """Its tuples from `start` to `stop`, in stored order."""
        line, shape, key = self._lines[part], self._shape, derive(self._key, "tuples", part, start)
        first = start * line.total // self._tuples[part]
        spans = list(line.spans(first, max(stop * line.total // self._tuples[part], first + 1)))
        held = self._by_shard.hold([span.shard for span in spans])
        rows = self._named(self._whole_runs(spans))
        pools = _pools(self.columns, rows, shape.k)
        sources, numbers = counting_within(pools.tuples)
        if len(pools.sizes) > _FEW_RUNS and abs(len(sources) / (stop - start) - 1) > _TOLERANCE:
            self._warn(
                "uneven",
                f"Some shards of {self.columns.name} give {len(sources) / (stop - start):.0%} as many tuples as "
                f"others, so an epoch skips or repeats some of their samples. "
                "Convert the source again, which scatters its runs, or mix its parts with sf.mix.",
            )
        chosen = np.resize(permutation(key, len(sources)), stop - start)
        chosen = chosen[stable_order(pools.homes[sources[chosen]])]
        sources, numbers = sources[chosen], numbers[chosen]
        order = pools.shuffled(key, np.zeros(int(pools.identities.max()) + 1, np.int8))
        arrays = {
            "identities": self.columns.values("label", rows[pools.homes])[sources],
            "blocks": self.columns.values("block", rows[pools.homes])[sources],
            # The tuples of a run are spaced evenly, so that they seldom meet.
            "phases": (numbers + uniform(derive(key, "phases"), sources)) / pools.tuples[sources],
        }
        if shape.spread_over:
            codes = _codes(self.columns.values(shape.spread_over, rows))
            arrays["rows"] = rows[Varied(pools, order, codes, key).covering(sources, numbers)]
        else:
            arrays["rows"] = rows[pools.cut(order, sources, numbers, others=False)]
        if shape.other_sample_for:
            arrays["others"] = rows[pools.cut(order, sources, numbers, others=True)]
        return Group(arrays, held)

    def _whole_runs(self, spans: list[Span]) -> Integers:
        """The rows of the runs that begin in these spans, or if none does, of the spans themselves."""
        snapped = []
        for span in spans:
            first, end = self._by_shard.bounds[span.shard : span.shard + 2].tolist()
            runs = self.columns.values("run", np.arange(first, end))
            starts = first + np.append(np.flatnonzero(np.diff(runs, prepend=-1)), len(runs))
            snapped.append(Span(span.shard, *starts[np.searchsorted(starts, span[1:])].tolist()))
        return rows if len(rows := rows_of(snapped)) else rows_of(spans)

    def _named(self, rows: Integers) -> Integers:
        named = self.columns.values("label", rows) >= 0
        if not named.any():
            raise ShardfeedError(
                f"PKSampler needs identities, but whole shards of {self.columns.name} have none. "
                'Leave those samples out with data.select(pc.field("label") >= 0).'
            )
        if not named.all():
            self._warn("unnamed", f"PKSampler never shows the samples of {self.columns.name} without an identity.")
        return np.asarray(rows[named])

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logging.getLogger("shardfeed").warning(message)


def _pools(columns: Columns, rows: Integers, k: int) -> Pools:
    """Their identities are numbered from 0."""
    laps = np.cumsum(np.diff(rows, prepend=-1) <= 0)  # a small part of a mix may come several times
    runs = np.cumsum(np.diff(columns.values("run", rows), prepend=-1) != 0) + laps
    return Pools.of_runs(_codes(columns.values("label", rows)), runs, k)


def _codes(values: Integers | list[str | None]) -> Integers:
    plain = values if isinstance(values, np.ndarray) else np.array(list(map(ascii, values)))
    return np.asarray(np.unique(plain, return_inverse=True)[1])
