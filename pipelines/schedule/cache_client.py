"""The trainer's side of the cache: which to use, and waiting for the process that fills it."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from shardfeed.pipelines.workers.stats import Costs
from shardfeed.samplers.plan import Plan
from shardfeed.samplers.randomness import Integers
from shardfeed.shards.cache import fetcher
from shardfeed.shards.cache.ledger import BYTES_AN_ENTRY, LEDGER_BYTES
from shardfeed.shards.cache.schedule import Failure, Schedule, visits
from shardfeed.shards.cache.settings import CacheSettings
from shardfeed.shards.cache.units import Units
from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.reader import Members
from shardfeed.shards.release import Release
from shardfeed.shards.storage.retry import GaveUpError
from shardfeed.shards.system.children import Child
from shardfeed.shards.system.sizes import format_size
from shardfeed.shards.system.temporary import TemporaryFolder, temporary_folder

from .launchers import local_ranks
from .planner import Share
from .watchdog import Watchdog

# Read-ahead beyond the window: enough to hide a bucket's latency, if the cache has the room.
_AHEAD_UNITS = 16
_RESTARTS = 3
_FRESH = 5.0  # seconds
_log = logging.getLogger("shardfeed")


class CacheClient:
    """Serves one loader, pass after pass."""

    def __init__(self, release: Release, settings: CacheSettings | None, costs: Costs, watchdog: Watchdog) -> None:
        """Without `settings`, nothing is cached, not even a window."""
        self._allowed, settings = settings is not None, settings or CacheSettings.given(None, None)
        self._release, self._settings, self._costs = release, settings, costs
        self._watchdog, self._admitted = watchdog, False  # whether the cache has had room for our windows
        self._failure: Failure | None = None
        self._fields: list[str] = []
        self._warned: set[str] = set()
        self._passes = self._deaths = 0
        self._child: Child | None = None
        self._folder: str | None = None  # while a pass uses the cache
        self._temporary: TemporaryFolder | None = None
        self._size = self._done = 0
        self._schedule: Schedule | None = None
        self._complete = False
        self._ready: float = math.inf

    def use(self, fields: list[str]) -> None:
        """Progressive training reads other fields from some epoch on."""
        if fields != self._fields:
            self.close()
            self._fields = fields
            for name in ("_units", "_unit_size"):
                vars(self).pop(name, None)

    def check(self, share: Share) -> None:
        size = self._settings.size
        if self._wanted(share.plan) and size and (needed := sum(self._windows(share).values())) > size:
            raise ShardfeedError(
                f"This rank's window and read-ahead need {format_size(needed)}, but cache_size is {format_size(size)}. "
                "Raise cache_size, or lower window."
            )

    def begin(self, share: Share, rows: Callable[[int], Integers], start: int, depth: int) -> None:
        """`rows(step)` are the release's rows that this rank reads in a step."""
        self._passes, self._deaths, self._failure = self._passes + 1, 0, None
        plan, self._schedule, self._ready = share.plan, None, math.inf
        if not self._wanted(plan):
            if self._release.store.remote and self._fields and self._passes > 1:
                self._warn(
                    "no cache",
                    f"Every epoch fetches {self._release.store.where()} again, sample by sample. Pass cache= to the "
                    "Dataset if it fits a local disk, or else window= to the sampler.",
                )
            return
        windows = self._windows(share)
        by_step = [np.unique(self._units.of_row[rows(step)]) for step in range(start, len(plan))]
        units, firsts, lasts = visits(by_step, start, plan.window.steps if plan.window and windows else math.inf)
        ahead = _AHEAD_UNITS * self._unit_size if windows else math.inf
        self._size = self._settings.size or self._temporary_size(sum(windows.values()) + ahead)
        if windows:  # ranks that share the cache must leave each other room
            ahead = min(ahead, max((self._size / local_ranks() - sum(windows.values())), 0) + 2 * self._unit_size)
        self._advise(plan, units, windows)
        self._complete = self._units.sizes[np.unique(units)].sum() == self._units.sizes.sum() < 0.9 * self._size
        self._schedule = Schedule(self._passes, units, firsts, lasts, start, depth, windows, ahead)
        self._done = self._ready = start
        self._send_schedule()

    def located(self, members: Members, field: str, rows: Integers) -> Members:
        if not self._schedule or not self._folder or field not in self._fields:
            return members
        return replace(members, cached=self._units.places(self._folder, field, rows))

    def holds_all(self, fields: list[str]) -> bool:
        """Whether this pass leaves all of these fields in the cache."""
        return bool(self._schedule) and self._complete and fields == self._fields

    def ready(self, step: int, wait: bool) -> bool:
        """Whether the cache has all for this step that it is going to have."""
        while self._child and self._schedule:
            waiting = wait and step >= self._ready
            if self._child.has_sent(self._watchdog.tick * waiting):
                self._receive(self._child, self._schedule)
            elif not waiting:
                break
            # The workers would only spend the store's budget a second time, unless it has had time to recover.
            if (
                waiting
                and (failure := self._failure)
                and failure.step <= step
                and time.monotonic() - failure.when < _FRESH
            ):
                raise GaveUpError(failure.message)
            if waiting and self._child and self._watchdog.is_due():
                name = "The process that fills the cache"
                if self._watchdog.should_replace(name, self._child.status()):
                    self._child.kill()
        return step < self._ready

    def done(self, steps: int) -> None:
        self._done = steps
        if self._child and self._schedule:
            self._child.send(steps)

    def close(self) -> None:
        if self._child:
            self._child.close()
        if self._temporary:
            self._temporary.remove()
        self._child = self._temporary = self._folder = self._schedule = None

    @cached_property
    def _units(self) -> Units:
        return Units(self._release, self._fields)

    @cached_property
    def _unit_size(self) -> int:
        return int(np.quantile(self._units.sizes, 0.9)) + BYTES_AN_ENTRY * len(self._fields)

    def _wanted(self, plan: Plan) -> bool:
        store = self._release.store
        asked = self._settings.folder or self._settings.size
        return bool(
            self._allowed and self._fields and (asked or (store.remote and (plan.window or not store.serves_ranges)))
        )

    def _windows(self, share: Share) -> dict[str, int]:
        """The bytes that each of this rank's streams keeps in the cache, under names that other ranks share."""
        plan, rank, world_size = share.plan, share.rank, share.world_size
        if not plan.window or not self._release.store.serves_ranges:
            return {}
        used, streams = int(self._units.sizes.sum()), plan.window.streams
        window = min(plan.window.size * used // int(self._release.block_sizes.sum()), used // streams)
        ours = range(rank * streams // world_size, -(-(rank + 1) * streams // world_size))
        name = f"{self._release.manifest.release_id} {self._fields} {plan.rows.shape} {plan.rows.flat[:8]}"
        return {f"{name} {stream}": window + 3 * self._unit_size + LEDGER_BYTES // len(ours) for stream in ours}

    def _temporary_size(self, wanted: float) -> int:
        everything = int(self._units.sizes.sum()) + len(self._units.sizes) * BYTES_AN_ENTRY * len(self._fields)
        room = shutil.disk_usage(temporary_folder()).free // 2 // local_ranks()
        if math.isfinite(wanted) and min(wanted, everything) > 2 * room:
            raise ShardfeedError(
                f"The window needs {format_size(wanted)}, but {tempfile.gettempdir()} has {format_size(2 * room)} free "
                "for each rank. Pass cache= with a folder on a larger disk, or lower window."
            )
        return int(wanted if math.isfinite(wanted) else min(everything + LEDGER_BYTES, room))

    def _advise(self, plan: Plan, units: Integers, windows: dict[str, int]) -> None:
        needed = int(self._units.sizes[np.unique(units)].sum())
        if needed <= self._size:
            return
        sizes = f"An epoch reads from {format_size(needed)}, but the cache holds {format_size(self._size)}."
        if not self._release.store.serves_ranges:
            self._warn(
                "no ranges",
                f"{sizes} The server sends only whole shards, so it will send them many times. "
                "Raise cache_size, or serve the release with Range support.",
            )
        elif not windows:
            self._warn(
                "no window",
                f"{sizes} The rest is fetched sample by sample, again in every epoch. "
                "Raise cache_size, or pass window= to the sampler to fetch whole blocks once an epoch.",
            )
        elif plan.rows.size < len(plan.columns) / 2:
            self._warn(
                "sparse plan",
                f"{sizes} The plan uses less than half of the blocks that it fetches, so over the epochs each byte is "
                'fetched many times for one use. Pass cover="samples" or more batches, or leave window out.',
            )

    def _send_schedule(self) -> None:
        if not self._child:
            self._folder = self._folder or self._make_folder()
            self._child = Child(fetcher.serve)
            self._child.send((self._release, self._fields, self._folder, self._size, bool(self._temporary)))
        self._child.send(self._schedule)

    def _make_folder(self) -> str:
        if self._settings.folder:
            return str(self._settings.folder)
        self._temporary = TemporaryFolder("window")
        return str(self._temporary.path)

    def _receive(self, child: Child, schedule: Schedule) -> None:
        try:
            message = child.connection.recv()
        except (EOFError, OSError):
            message = f"The process that fills the cache {child.fate()}"
        if isinstance(message, str):
            child.close()
            self._child, self._deaths = None, self._deaths + 1
            if self._deaths <= _RESTARTS:
                _log.warning(f"{message}. It is being started again.")
                rest = schedule.lasts >= self._done
                arrays = schedule.units[rest], schedule.firsts[rest], schedule.lasts[rest]
                self._schedule = replace(schedule, units=arrays[0], firsts=arrays[1], lasts=arrays[2], start=self._done)
                self._send_schedule()
            else:
                _log.warning(f"{message}. This epoch goes on without it, which is slower.")
                self._ready = math.inf
            return
        self._costs.add_traffic(message.traffic)
        if message.refusal and not self._admitted:
            raise ShardfeedError(message.refusal)
        if message.refusal:  # a newcomer has come between two of our epochs
            self._warn("crowded", f"{message.refusal} This job goes on more slowly.")
        self._admitted = True
        if message.failure and message.number == schedule.number:
            self._failure = message.failure
        if message.warning:
            self._warn("cannot write", message.warning)
        if message.number == schedule.number:
            self._ready = max(self._ready, message.ready)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _log.warning(message)
