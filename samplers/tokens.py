"""Steps that fill a budget of tokens."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardfeed.shards.arguments import takes_any_collection
from shardfeed.shards.errors import ShardfeedError, counted, quoted

from .bins import packed, padded
from .columns import Columns
from .counting import counts_of
from .pieces import Cut, cut_of_all
from .plan import Layout, Plan, Step, Window
from .ragged import stream_count
from .randomness import Integers, derive, permutation
from .sampler import check_counts
from .token_line import Line, Pools, in_bins
from .weights import weights_setting
from .window import Windowing


@takes_any_collection
@dataclass(frozen=True, eq=False)
class TokenSampler:
    """Batches that fill a budget of tokens, for samples of different lengths. An epoch shows each sample once.

    Args:
        max_tokens: Without `pack`, the most that a rank's samples × the longest of them may come to, so samples of like
            lengths go together. With `pack`, the most tokens in one sequence.
        length: Each sample's tokens: the name of a column, an array, or a function that gets the index, of which
            `index[name]` is a NumPy array, and returns an array.
        pack: So many sequences make up each rank's batch. `batch["sequence"]` has each sample's, from 0 and rising.
        train: With False, every epoch is the same, and a mix's weights do not count.
        window: A size such as "2GB", for data that is larger than the cache. Samples are then drawn from a sliding
            window of that many bytes, so that each byte is downloaded once an epoch.
        streams: How many virtual ranks the epoch is planned for. The default is the number of ranks. A state keeps it,
            and so resumes on another number of ranks. `max_tokens` and `pack` are for each of them.

    Raises:
        ShardfeedError: If a setting is out of range. The loader raises it, and names the sample, if a length is missing
            or over `max_tokens`.

    Example:
        >>> sampler = sf.TokenSampler(196, length=lambda index: (index["image_height"] // 16) ** 2, pack=2)
        >>> next(iter(sf.Loader(faces.take(range(16)), sampler)))["sequence"].tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
    """

    max_tokens: int
    length: str | ArrayLike | Callable[[Columns], ArrayLike] = field(default="tokens", repr=False)
    _: KW_ONLY
    pack: int | None = None
    train: bool = True
    window: int | str | None = None
    streams: int | None = None

    def __post_init__(self) -> None:
        check_counts(self, "max_tokens", optional=["pack", "streams"])
        Windowing.of(self.window, None)
        if not isinstance(self.length, str) and not callable(self.length):
            object.__setattr__(self, "length", _as_numbers(self.length))

    @property
    def for_evaluation(self) -> bool:
        return not self.train

    def settings(self, world_size: int) -> dict[str, Any]:
        """The lengths themselves are in the plan's digest."""
        streams = stream_count(self.streams, world_size)
        own = {"max_tokens": self.max_tokens, "pack": self.pack, "train": self.train, "streams": streams}
        return own | Windowing.settings(self.window, None, streams)

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        lengths, streams = self._lengths(columns), stream_count(self.streams, world_size)
        seed, epoch = (seed, epoch) if self.train else (0, 0)
        windowing, pack = Windowing.of(self.window, None, streams), self.pack or 1
        share, cut = 0.0, Cut(None, [])
        if windowing:
            used = counts_of(columns["block"], len(columns.block_sizes)) > 0
            share = windowing.share(columns.name, columns.block_sizes[used])
            cut = cut_of_all(columns, windowing, pack * self.max_tokens / lengths.mean())

        def pools_of(seed: int, epoch: int) -> Pools:
            pools = Pools(columns, lengths, seed, epoch, weighted=self.train)
            if windowing:
                pools.divide(windowing, share, cut.piece)
            return pools

        # Padded bins keep their order where they can, so that a step has like lengths on all ranks.
        fill, shuffled = packed if self.pack else padded, bool(self.pack or windowing)
        refill = partial(pools_of(seed, epoch).line, fill, shuffled=shuffled)
        line = refill(self.max_tokens)
        needed = len(line.counts)
        if self.train and (windowing or columns.mixture):  # then it varies, and one epoch sets the length of all
            needed = pools_of(0, 0).enough(fill, self.max_tokens)
        steps = -(-min(needed, len(columns)) // (streams * pack))

        key, wanted = derive(seed, epoch, "steps"), min(steps * streams * pack, len(columns))
        line = in_bins(line, wanted, self.max_tokens, refill, key)
        line = line.halved(min(wanted, len(line.rows)), evenly=shuffled)
        grid = _grid(len(line.counts), (steps, streams, pack), bool(windowing), key)
        plan = _planned(columns, line, grid, world_size, self.pack is not None, self.train)
        plan.digest = f"the lengths {weights_setting(lengths)}"
        plan.window = Window(windowing.size, streams, share * steps, cut.piece) if windowing else None
        plan.strays = plan.strays if windowing else None
        plan.warnings = cut.warnings
        return plan

    def _lengths(self, columns: Columns) -> Integers:
        given = self.length
        lengths = _as_numbers(
            columns[given] if isinstance(given, str) else given(columns) if callable(given) else given
        )
        if lengths.shape != (len(columns),):
            raise ShardfeedError(
                f"length has the shape {lengths.shape}, but {columns.name} has {len(columns):,} samples. "
                "Give one length a sample, in the order of data.index."
            )
        faults = {
            "no length that is a whole number of 1 or more": ~(lengths >= 1) | (lengths != np.floor(lengths)),
            f"more than max_tokens={self.max_tokens:,}": lengths > self.max_tokens,
        }
        for fault, marks in faults.items():
            if len(rows := np.flatnonzero(marks)):
                row = rows[lengths[rows].argmax()]
                [key] = columns.values("key", np.array([row]))
                remedy = f"Raise max_tokens to {lengths[row]:.0f}" if "max_tokens" in fault else "Mend length"
                raise ShardfeedError(
                    f"{columns.name} has {counted(len(rows), 'sample')} with {fault}: {key} has {lengths[row]:,}. "
                    f"{remedy}, or leave such samples out with data.select."
                )
        return np.asarray(lengths, np.int64)


@dataclass(eq=False, kw_only=True)
class TokenPlan(Plan):
    """`counts[step]` has the samples of each bin, stream after stream. A rank gets whole streams."""

    counts: Integers
    is_packed: bool

    def step(self, number: int, rank: int, world_size: int) -> Step:
        whole, counts = super().step(number, 0, 1), self.counts[number].reshape(world_size, -1)
        places = counts[:rank].sum() + np.arange(counts[rank].sum())
        extras = {name: values[places] for name, values in whole.extras.items()}
        if self.is_packed:
            extras["sequence"] = np.repeat(np.arange(counts.shape[1]), counts[rank])
        strays = None if whole.strays is None else whole.strays[places]
        return replace(whole, rows=whole.rows[places], layout=Layout(places, places), extras=extras, strays=strays)


def _grid(bins: int, shape: tuple[int, int, int], by_stream: bool, key: int) -> Integers:
    """Return the bin at each step, stream and sequence. Only in the last step can there be none, which is -1."""
    steps, streams, pack = shape
    used = np.ones(shape, bool)
    used[-1] = bins - (steps - 1) * streams * pack > np.arange(streams * pack).reshape(pack, streams).T
    grid = np.full(shape, -1)
    if by_stream:
        grid.transpose(1, 0, 2)[used.transpose(1, 0, 2)] = np.arange(bins)
    else:
        grid[used] = np.arange(bins)
        full = steps if used.all() else steps - 1
        grid[:full] = grid[permutation(key, full)]
    return grid


def _planned(columns: Columns, line: Line, grid: Integers, world_size: int, is_packed: bool, train: bool) -> Plan:
    """A stream that is left without a sample gets a repeat, which an evaluation does not deliver."""
    steps, streams, _ = grid.shape
    line, counts = line.take(grid[grid >= 0]), np.where(grid >= 0, line.counts[grid], 0)
    strays = np.repeat(line.streams != np.nonzero(grid >= 0)[1], line.counts)
    idle = counts[-1, :, 0] == 0
    counts[-1, idle, 0] = 1
    repeats = (0, int(idle.sum()))
    rows, strays = np.pad(line.rows, repeats, mode="edge"), np.pad(strays, repeats, mode="edge")
    starts = np.cumsum([0, *counts.sum(axis=(1, 2))])
    plan = TokenPlan(columns, rows, starts=starts, strays=strays, counts=counts.reshape(steps, -1), is_packed=is_packed)
    plan.valid_count = len(line.rows) if idle.any() or not train else None
    if idle.any() and not train:
        plan.idle_from = -(-int((~idle).sum()) * world_size // streams)
    return plan


def _as_numbers(given: Any) -> Any:
    """Return a copy, since the trainer may change its array while an epoch is planned."""
    values = np.array(given.tolist() if hasattr(given, "detach") else given)
    if values.dtype.kind not in "iuf" or not values.ndim:
        raise ShardfeedError(
            f"length must be a column's name, a number for each sample, or a function that gives those, not "
            f"{quoted(given)}."
        )
    return values
