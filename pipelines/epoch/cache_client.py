"""The trainer's side of the cache: which to use, and waiting for the process that fills it."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shardfeed.pipelines.distributed.launchers import local_ranks
from shardfeed.pipelines.distributed.share import Share
from shardfeed.pipelines.workers.stats import Costs
from shardfeed.pipelines.workers.watchdog import Watchdog
from shardfeed.samplers.plan import Plan
from shardfeed.samplers.randomness import Integers
from shardfeed.samplers.streamed.plan import streams_of
from shardfeed.shards.cache import fetcher
from shardfeed.shards.cache.ledger import BYTES_AN_ENTRY, LEDGER_BYTES
from shardfeed.shards.cache.schedule import Failure, Schedule, Visits, visits
from shardfeed.shards.cache.settings import CacheSettings
from shardfeed.shards.cache.units import Units
from shardfeed.shards.errors import ShardfeedError, log
from shardfeed.shards.index.found import Found
from shardfeed.shards.reader import Members
from shardfeed.shards.release import Release
from shardfeed.shards.storage.retry import GaveUpError
from shardfeed.shards.system.children import Child
from shardfeed.shards.system.sizes import format_size
from shardfeed.shards.system.temporary import TemporaryFolder, temporary_folder

from .default_cache import DefaultCache

# Read-ahead beyond the window: enough to hide a bucket's latency, if the cache has the room.
_AHEAD_BLOCKS = 16
_STEPS_AT_ONCE = 256
_PIECES_EARLY = 32  # a piece may be fetched early by its stay divided by this
_RESTARTS = 3
_FRESH = 5.0  # seconds


class CacheClient:
    """Serves one loader, pass after pass."""

    def __init__(self, release: Release, settings: CacheSettings | None, costs: Costs, watchdog: Watchdog) -> None:
        """Without `settings`, nothing is cached, not even a window."""
        self._allowed = settings is not None
        self._settings = settings or CacheSettings(None, None)
        self._release, self._costs, self._watchdog = release, costs, watchdog
        self._admitted = False  # whether the cache has had room for our windows
        self._failure: Failure | None = None
        self._fields: list[str] = []
        self._units, self._visits = Units(release, []), list[Visits]()
        self._default = DefaultCache(self._units)
        self._unasked: Share | None = None  # of a pass that may take the default cache
        self._may_only_look = False  # the trainer has yet to ask for a second batch, so nothing is fetched for it
        self._warned: set[str] = set()
        self._passes = self._deaths = 0
        self._child: Child | None = None
        self._folder: str | None = None  # while a pass uses the cache
        self._temporary: TemporaryFolder | None = None
        self._size = self._done = 0
        self._schedule: Schedule | None = None
        self._complete = False
        self._ready: float = math.inf

    def use(self, fields: list[str], piece: int | None) -> None:
        """Cache these fields from now on. Progressive training reads others from some epoch on."""
        if fields != self._fields:
            self.close()
        if (fields, piece) != (self._fields, self._units.piece):
            self._fields, self._units = fields, Units(self._release, fields, piece)
            self._default = DefaultCache(self._units)

    def check(self, share: Share) -> None:
        size = self._settings.size
        if self._wanted(share.plan) and size and (needed := sum(self._windows(share).values())) > size:
            raise ShardfeedError(
                f"This rank's window and read-ahead need {format_size(needed)}, but cache_size is {format_size(size)}. "
                "Raise cache_size, or lower window."
            )

    def begin(self, share: Share, start: int, depth: int) -> None:
        """If the pass uses the cache, each stretch's `visits` must then be given to `expect`."""
        self._passes += 1
        self._deaths = 0
        self._failure = self._schedule = None
        self._ready = math.inf
        self._done, self._visits, self._complete = start, [], False
        self._unasked = None
        self._may_only_look = False
        if not self._wanted(share.plan):
            if self._allowed and self._settings.by_default and self._fields and self._release.store.remote:
                self._unasked = share
                self._schedule = Schedule(self._passes, start, depth, {}, _AHEAD_BLOCKS * self._block_size)
            return
        windows, block = self._windows(share), self._block_size
        ahead = _AHEAD_BLOCKS * block if windows else math.inf
        self._size = self._settings.size or self._temporary_size(sum(windows.values()) + ahead)
        if windows:  # ranks that share the cache must leave each other room
            ahead = min(ahead, max((self._size / local_ranks() - sum(windows.values())), 0) + 2 * block)
        self._schedule = Schedule(self._passes, start, depth, windows, ahead)
        self._ready = start
        self._send_schedule()

    def visits(self, plan: Plan, steps: range, rows: Callable[[int], Integers]) -> Visits | None:
        """`rows(step)` are the release's rows that this rank reads in a step. Any thread may call this."""
        if not (schedule := self._schedule):
            return None
        units, by_step = self._units, list[Integers]()
        for first in range(0, len(steps), _STEPS_AT_ONCE):
            some = [rows(step) for step in steps[first : first + _STEPS_AT_ONCE]]
            found = units.of(self._release.find(np.concatenate(some)))
            by_step += map(np.unique, np.split(found, np.cumsum(list(map(len, some)))[:-1]))
        stay = plan.window.steps if plan.window and schedule.windows else math.inf
        visited, firsts, lasts = visits(by_step, steps.start, stay)
        end = steps.stop if steps.stop < len(plan) else math.inf
        if math.isfinite(end) and math.isfinite(stay):  # the next stretch may go on with those that came late
            lasts = np.where(firsts + stay >= end, np.minimum(firsts + int(stay), len(plan) - 1), lasts)
        if not (units.piece and math.isfinite(stay)):
            return Visits.single(units.listed(visited), firsts, lasts, end)
        firsts -= (firsts - steps.start) % max(int(stay / _PIECES_EARLY), 1)
        order = np.lexsort((lasts, firsts))  # pieces that come and go at about the same time are visited together
        return Visits.single(units.listed(visited[order]), firsts[order], lasts[order], end).joined(self._block_size)

    def expect(self, plan: Plan, stretch: Visits | None) -> None:
        if not (stretch and self._schedule):
            return
        if not self._visits:
            self._look_at_first(plan, stretch, self._schedule)
        if not self._schedule:
            return
        self._visits = [*(each for each in self._visits if each.lasts.max(initial=-1) >= self._done), stretch]
        self._send_visits([stretch])

    def located(self, members: Members, field: str, found: Found) -> Members:
        if not self._schedule or not self._folder or field not in self._fields:
            return members
        return replace(members, cached=self._units.places(self._folder, field, found))

    def holds_all(self, fields: list[str]) -> bool:
        """Return whether this pass leaves all of these fields in the cache."""
        return bool(self._schedule) and self._complete and fields == self._fields

    def ready(self, step: int, wait: bool) -> bool:
        """Return whether the cache has all for this step that it is going to have."""
        while self._child and self._schedule:
            waiting = wait and step >= self._ready
            if waiting and self._may_only_look:
                self._may_only_look = False
                self._send_visits(self._visits)
            if self._child.has_sent(self._watchdog.tick * waiting):
                self._receive(self._child, self._schedule)
            elif not waiting:
                break
            # The workers would only spend the store's budget a second time, unless it has had time to recover.
            failure = self._failure
            if waiting and failure and failure.step <= step and time.monotonic() - failure.when < _FRESH:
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
        self.stop()
        self._default.drop()

    def stop(self) -> None:
        """Fetch no more. The default cache keeps its files, for the next pass after a `break`."""
        if self._child:
            self._child.close()
        if self._temporary:
            self._temporary.remove()
        self._child = self._temporary = self._folder = self._schedule = None

    @property
    def _block_size(self) -> int:
        return self._units.sizes.block + BYTES_AN_ENTRY * len(self._fields)

    def _wanted(self, plan: Plan) -> bool:
        store = self._release.store
        asked = self._settings.folder or self._settings.size
        needed = store.remote and (plan.window or not store.serves_ranges)
        return bool(self._allowed and self._fields and (asked or needed))

    def _windows(self, share: Share) -> dict[str, int]:
        """Return the bytes that each of this rank's streams keeps in the cache, under names that other ranks share."""
        plan = share.plan
        if not plan.window or not self._release.store.serves_ranges:
            return {}
        used, stored = self._units.sizes.total, sum(shard.total_size for shard in self._release.manifest.shards)
        window = min(plan.window.size * used // stored, used // plan.window.streams)
        ours = streams_of(share.rank, share.world_size, plan.window.streams)
        name = f"{self._release.manifest.release_id} {self._fields} {plan.name}"
        return {f"{name} {stream}": window + 3 * self._block_size + LEDGER_BYTES // len(ours) for stream in ours}

    def _temporary_size(self, wanted: float) -> int:
        everything = self._units.sizes.total + self._units.sizes.units * BYTES_AN_ENTRY * len(self._fields)
        room = shutil.disk_usage(temporary_folder()).free // 2 // local_ranks()
        if math.isfinite(wanted) and min(wanted, everything) > 2 * room:
            raise ShardfeedError(
                f"The window needs {format_size(wanted)}, but {tempfile.gettempdir()} has {format_size(2 * room)} free "
                "for each rank. Pass cache= with a folder on a larger disk, or lower window."
            )
        return int(wanted if math.isfinite(wanted) else min(everything + LEDGER_BYTES, room))

    def _look_at_first(self, plan: Plan, stretch: Visits, schedule: Schedule) -> None:
        """Judge the whole pass by its first stretch."""
        units, needed = stretch.units, 0
        for field, sizes in units.sizes.items():
            distinct = np.unique(units.shard_numbers[field].astype(np.int64) << 32 | units.firsts, return_index=True)[1]
            needed += int(sizes[distinct].sum())
        if math.isfinite(stretch.end):
            needed = min(int(needed * len(plan) / (stretch.end - schedule.start)), self._units.sizes.total)
        if self._unasked:
            self._take_default(self._unasked, stretch, schedule, needed)
        else:
            self._advise(plan, needed, schedule.windows)
        self._complete = math.isinf(stretch.end) and needed == self._units.sizes.total < 0.9 * self._size

    def _take_default(self, share: Share, stretch: Visits, schedule: Schedule, needed: int) -> None:
        self._default.consider(share, stretch, needed)
        if not self._default.folder:
            self._schedule = None
            return
        self._size = self._default.size
        self._folder = self._folder or str(self._default.folder.path)
        self._may_only_look = not self._child
        self._ready = schedule.start + 1 if self._may_only_look else schedule.start  # that batch is read directly
        self._send_schedule()

    def _advise(self, plan: Plan, needed: int, windows: dict[str, int]) -> None:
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
        elif plan.places < len(plan.columns) / 2:
            self._warn(
                "sparse plan",
                f"{sizes} The plan uses less than half of the blocks that it fetches, so over the epochs each byte is "
                'fetched many times for one use. Pass cover="samples" or more batches, or leave window out.',
            )

    def _send_schedule(self) -> None:
        if not self._child:
            self._folder = self._folder or self._make_folder()
            self._child = Child(fetcher.serve)
            self._child.send((self._release.store, self._folder, self._size, not self._settings.folder))
        self._child.send(self._schedule)
        self._send_visits(self._visits)

    def _send_visits(self, stretches: list[Visits]) -> None:
        if self._child and not self._may_only_look:
            for stretch in stretches:
                self._child.send(stretch)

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
            self._child = None
            self._deaths += 1
            if self._deaths <= _RESTARTS:
                log.warning(f"{message}. It is being started again.")
                self._schedule = replace(schedule, start=self._done)
                self._send_schedule()
            else:
                log.warning(f"{message}. This epoch goes on without it, which is slower.")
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
            log.warning(message)
