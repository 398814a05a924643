"""Running shard tasks: in this process, or in a pool of fresh ones."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from ..shards.errors import ShardfeedError
from ..shards.processes import WORKER_ENVIRONMENT, exit_with

T = TypeVar("T")

Jobs = Iterable[tuple[int, Callable[[], T]]]  # a shard's number, and what to do for it

_RESTARTS = 3


def run_locally(jobs: Jobs[T], workers: int) -> Iterator[tuple[int, T]]:
    """Results as they come. Only a few jobs are taken from `jobs` at a time, since each holds its entries."""
    if workers <= 1:
        yield from ((number, job()) for number, job in jobs)
        return

    from loky import BrokenProcessPool, ProcessPoolExecutor

    waiting = iter(jobs)
    unfinished: dict[int, Callable[[], T]] = {}
    for _ in range(_RESTARTS + 1):
        pool = ProcessPoolExecutor(workers, initializer=_start, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT)
        try:
            running: dict[Future[Any], int] = {pool.submit(job): number for number, job in unfinished.items()}
            while True:
                while len(running) <= workers and (taken := next(waiting, None)):
                    number, unfinished[taken[0]] = taken
                    running[pool.submit(unfinished[number])] = number
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result, number = future.result(), running.pop(future)
                    del unfinished[number]
                    yield number, result
        except BrokenProcessPool:
            continue
        finally:
            pool.shutdown(kill_workers=bool(unfinished))
    raise ShardfeedError(
        f"Worker processes died {_RESTARTS + 1} times, last while writing shard {min(unfinished)}. If memory ran out, "
        "lower --workers. Finished shards are kept: run this again to go on."
    )


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the pool
    exit_with(parent)
