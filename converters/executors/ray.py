"""Running shard tasks on a Ray cluster."""

import logging
import pickle
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from shardfeed.shards.errors import ShardfeedError
from shardfeed.shards.system.children import Failure

from .local import DEATHS_A_SHARD, Executor, Jobs, dying_workers, pickled_job

T = TypeVar("T")


@contextmanager
def on_ray(address: str | None, workers: int | None) -> Iterator[Executor]:
    """Use the caller's connection if there is one. Else connect to `address`, or as `ray.init` does without one."""
    try:
        import ray
    except ImportError:
        raise ShardfeedError("--executor ray needs Ray. Install shardfeed with the extra [ray].") from None
    if ours := not ray.is_initialized():
        options: dict[str, Any] = {} if address else {"include_dashboard": False}
        try:
            _knock(address or "")
            ray.init(address, logging_level=logging.ERROR, **options)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise ShardfeedError(f"Cannot use Ray ({reason}). Check --ray-address, and `ray status`.") from None
    try:
        yield lambda jobs, count: _run(ray, jobs, workers)
    finally:
        if ours:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself waits for many minutes on an address where nothing listens."""
    if match := re.fullmatch(r"(?:ray://)?\[?([^/\]]+)\]?:(\d{1,5})", address):
        socket.create_connection((match[1], int(match[2])), timeout=20).close()


def _run(ray: Any, jobs: Jobs[T], workers: int | None) -> Iterator[tuple[int, T]]:
    remote = ray.remote(max_retries=DEATHS_A_SHARD - 1)(_do)
    waiting = iter(jobs)
    running: dict[Any, int] = {}
    try:
        while True:
            # More than the cluster can take at once, so that an autoscaler sees the demand.
            most = workers or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2
            while len(running) < most and (taken := next(waiting, None)):
                running[remote.remote(pickled_job(taken[1]))] = taken[0]
            if not running:
                return
            for reference in ray.wait(list(running), timeout=5)[0]:
                number = running.pop(reference)
                try:
                    answer = ray.get(reference)
                except ray.exceptions.RayTaskError as error:
                    raise ShardfeedError(
                        f"A Ray worker cannot run shard {number} ({error.cause!r}). "
                        "Install the same shardfeed on every node."
                    ) from None
                except ray.exceptions.RayError as error:
                    raise dying_workers(number, f"ended with {type(error).__name__}") from None
                if isinstance(answer, Failure):
                    raise answer.rebuilt()
                yield number, answer
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


def _do(job: bytes) -> Any:
    try:
        return pickle.loads(job)()
    except Exception as error:
        return Failure.of(error)
