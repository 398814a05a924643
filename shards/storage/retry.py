"""Trying again, with backoff, after transient faults."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from shardfeed.shards.errors import ShardfeedError, check_integer, check_number

T = TypeVar("T")

# In a thread that works for a caller: set once that caller has stopped waiting, as after an error or Ctrl-C.
UNWANTED: ContextVar[threading.Event] = ContextVar("unwanted")

_LONGEST_DELAY = 10.0
_log = logging.getLogger("shardfeed")
_jitter = random.SystemRandom()  # leaves the user's random state alone, and differs between ranks


class StorageError(ShardfeedError):
    """A file could not be read or written."""


class MissingError(StorageError):
    """There is no such file."""


class NoRoomError(StorageError):
    """The disk or the quota is full."""


class TransientError(StorageError):
    """A fault that another attempt may not meet."""


class GaveUpError(StorageError):
    """Every attempt met a fault. From `read_spans`, `spans` has the places of those that failed, with the reasons."""

    def __init__(self, message: str, spans: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.spans = spans or {}


@dataclass(frozen=True)
class Retry:
    """The wait between attempts starts near `delay` seconds and doubles. `timeout` seconds of silence fail one."""

    attempts: int = 8
    delay: float = 0.1
    timeout: float = 20.0

    def __post_init__(self) -> None:
        check_integer("attempts", self.attempts)
        check_number("retry_delay", self.delay, 0)
        check_number("timeout", self.timeout, 0.01)

    def wait(self, failures: int) -> None:
        longest = max(self.delay, _LONGEST_DELAY)
        seconds = min(self.delay * 2 ** min(failures - 1, 30), longest) * _jitter.uniform(0.5, 1)
        if (unwanted := UNWANTED.get(None)) is None:
            time.sleep(seconds)
        elif unwanted.wait(seconds):
            raise StorageError("The request is no longer wanted.")

    def run(self, action: Callable[[], T], again: type[ShardfeedError] = TransientError) -> T:
        """The only retry loop. Call `action` until it does not raise `again`, or no attempt is left."""
        failures = 0
        while True:
            try:
                return action()
            except again as error:
                failures += 1
                if failures < self.attempts:
                    _log.info("%s Trying again (%d of %d attempts failed).", error, failures, self.attempts)
                elif isinstance(error, TransientError):
                    raise GaveUpError(
                        f"{error} Gave up after {failures} attempt{'s' * (failures > 1)}. "
                        "Check the storage, or raise attempts= to ride out longer faults."
                    ) from None
                else:
                    raise
            self.wait(failures)
