"""Images of one shape a step, as many as a budget of pixels holds."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from shardfeed.shards.arguments import takes_any_collection
from shardfeed.shards.errors import ShardfeedError, check_integer, check_number

from .counting import counting_within
from .leftovers import taking_part
from .mixture import apportioned
from .plan import Columns, Plan, Window
from .ragged import RaggedPlan, step_by_step, stream_count
from .randomness import Integers, derive, permutation, stable_order, uniform
from .window import Windowing


@takes_any_collection
@dataclass(frozen=True)
class BucketSampler:
    """Each step holds images of one bucket, the same on all ranks, with at most `max_pixels` pixels a rank.

    There is a bucket for each of `sizes`, the side of a square of its area, and each of `aspects`, in portrait and
    landscape. Its sides are multiples of `multiple`. An image goes to the largest size that needs no enlarging (with
    `upscale`, to the nearest), and there to the aspect that crops least. It is left out, with a warning, if that
    would crop more than the share `max_crop`. `sf.Resize()` brings the images to their bucket's shape.

    A bucket's steps are near-equal in length. With `drop_last` all are full, and other samples are skipped each epoch.
    """

    max_pixels: int
    sizes: int | Sequence[int] = (64, 96, 128, 192, 256, 384, 512, 768, 1024)
    aspects: Sequence[float] = (1, 8 / 7, 4 / 3, 3 / 2, 16 / 9, 2, 2.4, 3)
    multiple: int = 16
    _: KW_ONLY
    upscale: bool = False
    max_crop: float = 0.15
    field: str = "image"
    drop_last: bool = False
    window: int | str | None = None
    streams: int | None = None

    def __post_init__(self) -> None:
        check_integer("max_pixels", self.max_pixels)
        check_integer("multiple", self.multiple)
        check_number("max_crop", self.max_crop, 0, 1)
        sizes, aspects = (each if isinstance(each, Sequence) else [each] for each in (self.sizes, self.aspects))
        object.__setattr__(self, "sizes", tuple(sorted({check_integer("sizes", size) for size in sizes})))
        object.__setattr__(self, "aspects", tuple(check_number("aspects", each, 0.01, 100) for each in aspects))
        if not self._buckets():
            raise ShardfeedError(f"max_pixels={self.max_pixels:,} holds no image of sizes={self.sizes}. Raise it.")
        Windowing.of(self.window, stream_count(self.streams, 1) if self.window else None)

    def settings(self, world_size: int) -> dict[str, Any]:
        streams = stream_count(self.streams, world_size)
        return (
            asdict(self) | {"streams": streams} | (Windowing.settings(self.window, streams, 1) if self.window else {})
        )

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        streams, key = stream_count(self.streams, world_size), derive(seed, epoch, "buckets")
        shapes, (numbers, left_out) = np.array([*self._buckets()]), self._sort_into_buckets(columns)
        rows = np.flatnonzero(numbers >= 0)
        amounts = np.zeros(len(columns))
        amounts[rows] = columns.mixture.weighted(np.ones(len(rows)), rows, len(rows)) if columns.mixture else 1
        members = np.split(rows[stable_order(numbers[rows])], np.cumsum(np.bincount(numbers[rows]))[:-1])

        taken: dict[int, Integers] = {}  # by bucket
        for number, own in enumerate(members):
            unit = streams * (self.max_pixels // int(shapes[number].prod()) if self.drop_last else 1)
            if not (count := round(amounts[own].sum()) // unit * unit):
                left_out["in buckets too small for a step"] += int(np.count_nonzero(amounts[own]))
            elif columns.mixture:
                taken[number] = own[apportioned(amounts[own], count, seed, epoch)]
            else:
                taken[number] = own[taking_part(len(own), count, seed, epoch)]
        left_out = {reason: count for reason, count in left_out.items() if count}
        if not taken:
            reasons = "; ".join(f"{count:,} are {reason}" for reason, count in left_out.items())
            raise ShardfeedError(f"No step can be made of {columns.name}: {reasons}. Change sizes, or allow upscale.")

        timing = _Timing(columns, Windowing.of(self.window, streams) if self.window else None, streams, taken, key)
        parts = [
            timing.steps(own, self.max_pixels // int(shapes[n].prod()), derive(key, n)) for n, own in taken.items()
        ]
        rows, strays, lengths, times = (np.concatenate(each) for each in zip(*parts, strict=True))
        sizes = np.repeat(shapes[list(taken)], [len(part[2]) for part in parts], axis=0)
        order = np.argsort(times, kind="stable")
        steps, within = counting_within(lengths[order])
        places = (np.cumsum(lengths) - lengths)[order][steps] + within
        window = timing.windowing and Window(timing.windowing.size, streams, timing.share * len(order))
        starts = np.cumsum([0, *lengths[order]])
        common: dict[str, Any] = {"window": window, "left_out": left_out, "strays": strays[places]}
        return RaggedPlan(columns, rows[places], starts=starts, sizes=sizes[order], **common)

    def _buckets(self) -> dict[tuple[int, int], int]:
        """The size that each shape belongs to."""
        buckets: dict[tuple[int, int], int] = {}
        for size in np.atleast_1d(self.sizes).tolist():
            for aspect in self.aspects:
                short, long = (
                    max(round(size * aspect**half / self.multiple), 1) * self.multiple for half in (-0.5, 0.5)
                )
                if short * long <= self.max_pixels:
                    buckets |= {(short, long): size, (long, short): size}
        return buckets

    def _sort_into_buckets(self, columns: Columns) -> tuple[Integers, dict[str, int]]:
        """Each row's bucket or -1, and why rows have none."""
        packed = columns[f"{self.field}_height"].clip(0).astype(np.int64) << 32 | columns[f"{self.field}_width"].clip(0)
        packed, kinds, counts = np.unique(packed, return_inverse=True, return_counts=True)
        heights, widths = (side.clip(1) for side in np.divmod(packed, 1 << 32))
        best, costs, shaped = np.full(len(packed), -1), np.full((2, len(packed)), np.inf), np.zeros(len(packed), bool)
        for number, ((height, width), size) in enumerate(self._buckets().items()):
            crop = 1 - np.minimum(heights * width, widths * height) / np.maximum(heights * width, widths * height)
            shaped |= (fits := (crop <= self.max_crop) & (packed > 0))
            areas = heights * widths / size**2
            distance = np.maximum(areas, 1 / areas) if self.upscale else np.full(len(packed), -float(size))
            fits &= self.upscale | ((heights >= height) & (widths >= width))
            better = fits & ((distance < costs[0]) | ((distance == costs[0]) & (crop < costs[1])))
            best[better], costs[:, better] = number, (distance[better], crop[better])
        return best[kinds], {
            f"without the field {self.field!r}, or without its size in the index": int(counts[packed == 0].sum()),
            "too far from every aspect": int(counts[~shaped & (packed > 0)].sum()),
            "too small for every bucket": int(counts[shaped & (best < 0)].sum()),
            "in buckets too small for a step": 0,
        }


class _Timing:
    """Cuts each bucket into steps, and gives every step a time from 0 to 1.

    With a window, all buckets go through the blocks in one order and at one pace, each spaced evenly over the epoch.
    """

    def __init__(
        self, columns: Columns, windowing: Windowing | None, streams: int, taken: dict[int, Integers], key: int
    ) -> None:
        self.windowing, self._streams = windowing, streams
        if windowing:
            self._blocks = columns["block"]
            uses = np.bincount(self._blocks[np.concatenate(list(taken.values()))], minlength=len(columns.block_sizes))
            self.share = windowing.share(columns.name, columns.block_sizes[uses > 0])
            order = permutation(derive(key, "blocks"), len(uses))
            self._turns = np.argsort(order)
            # When each block's turn is: the stream that it falls to, plus the time within that stream.
            self._moments = ((np.cumsum(uses[order]) - uses[order] / 2) / uses.sum() * streams)[self._turns]

    def steps(self, rows: Integers, most: int, key: int) -> tuple[Integers, Any, Integers, Any]:
        """The rows step by step, which of them are strays, and each step's length and time."""
        length = len(rows) // self._streams
        steps = -(-length // most)
        counts = np.diff(np.arange(steps + 1) * length // steps)
        if not self.windowing:
            times = uniform(derive(key, "times"), np.arange(steps))
            return rows[permutation(key, len(rows))], np.zeros(len(rows), bool), counts * self._streams, times
        times, phases = (np.arange(steps) + 0.5) / steps, partial(uniform, key)
        lines = rows[self.windowing.lines(self._turns[self._blocks[rows]], phases, self.share)]
        moments, streams = self._moments[self._blocks[lines]], np.arange(self._streams)[:, None]
        strays = (np.abs(moments - streams - np.repeat(times, counts)) > self.share / 2) | (moments // 1 != streams)
        return step_by_step(lines, counts), step_by_step(strays, counts), counts * self._streams, times
