"""The process that fills the cache ahead of one loader, and lets go of what that loader is done with."""

import heapq
import math
import pickle
import queue
import sqlite3
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.shards.release import Release
from shardfeed.shards.storage.outage import Outage
from shardfeed.shards.storage.retry import GaveUpError
from shardfeed.shards.storage.store import Traffic
from shardfeed.shards.system import children, status
from shardfeed.shards.system.sizes import format_size

from .ledger import Ledger
from .schedule import Failure, Progress, Schedule
from .units import Entry, Units

_DOWNLOADS = 8
_POLL_SECONDS = 0.01


def serve(connection: Connection) -> None:
    """Receive the set-up, then for each pass a schedule and, again and again, how many steps are done."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    children.listen(connection, inbox)
    release, fields, folder, size, temporary = pickle.loads(inbox.get())
    Outage.quiet, store = True, release.store
    status.describe[0] = lambda: status.Activity(
        f"fetching from {store.where()}", store.traffic.bytes, str(Outage.latest or "")
    )
    if temporary:
        children.temporary_folders.append(folder)
    try:
        Fetcher(release, fields, Ledger(Path(folder), size), size, inbox, connection).run()
    except (OSError, sqlite3.Error) as error:
        shared = isinstance(error, PermissionError) or "readonly" in str(error)
        hint = ". Users who share a cache need one group, and umask 002" * shared
        connection.send(f"The cache in {folder} cannot be used ({error}){hint}")


@dataclass
class _Pass:
    schedule: Schedule
    done: int  # the steps below are finished
    admitted: int = 0  # the visits below have been seen to
    unsettled: dict[int, float] = field(default_factory=dict)  # visits that are on their way, and since when
    others: set[int] = field(default_factory=set)  # those of them that another task or process is fetching
    pinned: list[tuple[int, int]] = field(default_factory=list)  # a heap of last step and visit
    crowded_out: deque[int] = field(default_factory=deque)
    reported: float = -1


class Fetcher:
    def __init__(
        self, release: Release, fields: list[str], ledger: Ledger, size: int, inbox: Any, connection: Connection
    ) -> None:
        self._store, self._units, self._ledger, self._size = release.store, Units(release, fields), ledger, size
        self._inbox, self._connection = inbox, connection
        # A whole shard's members are held in memory on their way, so there are few of those at a time.
        self._parallel = (_DOWNLOADS if self._store.serves_ranges else 2) if self._store.remote else 1
        self._threads = ThreadPoolExecutor(self._parallel)
        self._downloads = 0
        self._bytes_before = np.zeros(1)
        self._sent = Traffic()

    def run(self) -> None:
        current = self._begin(pickle.loads(self._inbox.get()))
        while True:
            self._advance(current)
            self._report(current)
            try:
                event = self._inbox.get(timeout=_POLL_SECONDS if current.others else None)
            except queue.Empty:
                continue
            message = pickle.loads(event) if isinstance(event, bytes) else event
            if isinstance(message, Schedule):
                current = self._begin(message)
            elif isinstance(message, int):
                current.done = message
            else:
                self._finish(*message)

    def _begin(self, schedule: Schedule) -> _Pass:
        current = _Pass(schedule, schedule.start)
        needed = self._ledger.begin(schedule.windows)
        if schedule.windows and needed > self._size:
            refusal = (
                f"The windows of the ranks and jobs that share this cache need {format_size(needed)}, but cache_size "
                f"is {format_size(self._size)}. Raise cache_size, or lower window."
            )
            self._report(current, refusal=refusal)
        # Without a window, whatever is cached will be used all through the pass: better to keep it than to swap it.
        names = [entry.name for unit in schedule.units.tolist() for entry in self._units.entries(unit)]
        self._ledger.expect(names, pin=not schedule.windows)
        self._bytes_before = np.cumsum([0, *self._units.sizes[schedule.units]])
        return current

    def _advance(self, current: _Pass) -> None:
        schedule = current.schedule
        finished = []
        while current.pinned and current.pinned[0][0] < current.done:
            finished += self._entries(current, heapq.heappop(current.pinned)[1])
        if finished:
            self._ledger.release(finished)
        if schedule.windows and current.done > schedule.lasts.max(initial=0):
            self._ledger.begin({})

        for visit in list(current.others):
            # A writer that is stopped, not dead, must not stop us too.
            late = time.monotonic() - current.unsettled[visit] > 3 * self._store.retry.timeout
            if late or not self._ledger.being_written(self._entries(current, visit)):
                current.others.remove(visit)
                del current.unsettled[visit]
                if not late:
                    self._admit(current, visit, again=True)

        while finished and current.crowded_out:
            visit = current.crowded_out[0]
            if schedule.lasts[visit] > current.done + schedule.depth and not self._admit(current, visit):
                break
            current.crowded_out.popleft()

        urgent = int(np.searchsorted(schedule.firsts, current.done + schedule.depth, side="right"))
        while (visit := current.admitted) < len(schedule.units) and self._downloads < self._parallel:
            if visit >= urgent and self._bytes_before[visit + 1] - self._bytes_before[urgent] > schedule.ahead:
                break
            if not self._admit(current, visit):
                if current.pinned and current.pinned[0][0] < schedule.firsts[visit]:
                    break  # room will come free in time
                if schedule.windows:
                    if visit >= urgent:
                        break  # another rank may yet make room
                    current.crowded_out.append(visit)
            current.admitted += 1

    def _admit(self, current: _Pass, visit: int, again: bool = False) -> bool:
        entries = self._entries(current, visit)
        absent = self._ledger.admit(entries)
        if absent is None:
            return False
        if not again:
            heapq.heappush(current.pinned, (int(current.schedule.lasts[visit]), visit))
        if absent:
            self._downloads += 1
            current.unsettled[visit] = time.monotonic()
            download = self._threads.submit(self._download, int(current.schedule.units[visit]), absent)
            download.add_done_callback(lambda download: self._inbox.put((current, visit, absent, download)))
        elif self._ledger.being_written(entries):
            current.unsettled[visit] = time.monotonic()
            current.others.add(visit)
        return True

    def _download(self, unit: int, entries: list[Entry]) -> None:
        spans = [self._units.spans(unit, entry.field) for entry in entries]
        found = iter(self._store.read_spans([span for some in spans for span in some]))
        for entry, some in zip(entries, spans, strict=True):
            # Readers check each member, and mend what came wrong or short. All that matters here is their places.
            members = zip(islice(found, len(some)), some, strict=True)
            self._ledger.write(entry, (data.ljust(span[2], b"\0") for data, span in members))

    def _finish(self, owner: _Pass, visit: int, entries: list[Entry], download: Future[None]) -> None:
        """The workers will meet any other fault of the store's again, and report it at the step that it belongs to."""
        self._downloads -= 1
        self._ledger.settle(entries, written=download.exception() is None)
        del owner.unsettled[visit]
        if isinstance(error := download.exception(), GaveUpError):
            self._report(owner, failure=Failure(int(owner.schedule.firsts[visit]), str(error), time.monotonic()))
        elif isinstance(error, OSError):
            self._report(
                owner, warning=f"A block could not be cached: {error.strerror}. Lower cache_size, or make room."
            )

    def _report(
        self, current: _Pass, warning: str | None = None, refusal: str | None = None, failure: Failure | None = None
    ) -> None:
        firsts = current.schedule.firsts
        waiting = min(current.unsettled, default=current.admitted)
        ready = max(current.reported, int(firsts[waiting]) if waiting < len(firsts) else math.inf)
        if ready > current.reported or warning or refusal or failure:
            now, current.reported = replace(self._store.traffic), ready
            self._connection.send(
                Progress(current.schedule.number, ready, now.since(self._sent), warning, refusal, failure)
            )
            self._sent = now

    def _entries(self, current: _Pass, visit: int) -> list[Entry]:
        return self._units.entries(int(current.schedule.units[visit]))
