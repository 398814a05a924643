"""A windowed shuffle. Each stream has an equal share of the epoch's line of shards."""

from functools import partial

import numpy as np

from shardfeed.samplers.counting import places_of
from shardfeed.samplers.plan import Layout, Step, Window
from shardfeed.samplers.randomness import derive, uniform
from shardfeed.samplers.window import SPREAD

from .groups import Group, GroupedLine, in_shuffled_pieces, joined
from .plan import StreamedPlan, streams_of
from .shard_lines import Span, rows_of, shares_of
from .sliding import slid
from .survey import Survey


class StreamedShuffle(StreamedPlan):
    """`count` rows in steps of `width`. Those that do not fill a step come from anywhere, and are read one by one."""

    def __init__(self, survey: Survey, count: int, width: int, group_rows: int, marked: bool, key: int) -> None:
        """With `marked`, the steps say which of their places are valid."""
        windowing, self._amounts = survey.windowing, survey.amounts
        self._count, self._width, self._key, self._by_shard = count, width, key, survey.by_shard
        self._batch, self._held, self._lines = width // windowing.streams, survey.held, survey.lines(key)
        self._length = count // width * self._batch  # of each stream
        self._line = GroupedLine.even(self._length, group_rows, windowing.streams, self._group)
        self._piece, warnings = survey.clumping.cut(windowing.size, survey.held, sum(survey.counts), self._batch)
        window = Window(windowing.size, windowing.streams, survey.held / SPREAD / self._batch, self._piece)
        steps, self._streams = -(-count // width), windowing.streams
        super().__init__(
            survey.columns,
            f"shuffle {key} {count} {width}",
            steps,
            -(-survey.stretch_rows // self._batch),
            steps * width,
            window=window,
            warnings=warnings,
            valid_count=count if marked else None,
        )

    def step(self, number: int, rank: int, world_size: int) -> Step:
        places = places_of(rank, world_size, self._width)
        first = number * self._width
        extras = {} if self.valid_count is None else {"valid": first + places < self._count}
        if first + self._width > self._count:
            rows = rows_of(self._spans(first, self._count)).take(places, mode="clip")
            return Step(rows, Layout(places, places), extras, strays=np.ones(len(rows), bool))
        steps, streams = self.stretch(number), streams_of(rank, world_size, self._streams)
        grid = self._kept((steps, streams), partial(self._stretch, steps, streams)).arrays["rows"]
        return Step(grid[number - steps.start, places - streams.start * self._batch], Layout(places, places), extras)

    def _stretch(self, steps: range, streams: range) -> Group:
        start, stop = steps.start * self._batch, min(steps.stop * self._batch, self._length)
        taken = []
        for stream in streams:
            phases = partial(uniform, derive(self._key, "phases", stream))
            taken.append(self._line.take(stream * self._length + slid(self._length, self._held, phases, start, stop)))
        return joined(taken, (-1, self._batch))

    def _group(self, start: int, stop: int) -> Group:
        spans = self._spans(start, stop)
        held, rows = self._by_shard.hold([span.shard for span in spans]), rows_of(spans)
        order = in_shuffled_pieces(self.columns, rows, self._piece, derive(self._key, "pieces", start))
        return Group({"rows": rows[order]}, held)

    def _spans(self, start: int, stop: int) -> list[Span]:
        """Each part of a mix has its share of every stretch of the line."""
        ends = zip(self._lines, shares_of(start, self._amounts), shares_of(stop, self._amounts), strict=True)
        return [span for line, first, end in ends for span in line.spans(first, end)]
