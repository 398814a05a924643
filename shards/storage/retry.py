"""Trying again, with backoff, after faults that may pass."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ..errors import ShardfeedError, check_integer, check_number

T = TypeVar("T")

_LONGEST_DELAY = 10.0
_log = logging.getLogger("shardfeed")
_jitter = random.SystemRandom()  # leaves the user's random state alone, and differs between ranks


class StorageError(ShardfeedError):
    """A file could not be read or written."""


class MissingError(StorageError):
    """There is no such file."""


class PassingError(StorageError):
    """A fault that another attempt may not meet."""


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
        time.sleep(min(self.delay * 2 ** min(failures - 1, 30), longest) * _jitter.uniform(0.5, 1))

    def after(self, failures: int, error: PassingError) -> None:
        """Wait before the next attempt, or raise if none is left."""
        if failures >= self.attempts:
            raise StorageError(
                f"{error} Gave up after {failures} attempt{'s' * (failures > 1)}. "
                "Check the storage, or raise attempts= to ride out longer faults."
            ) from None
        _log.info("%s Trying again (%d of %d attempts failed).", error, failures, self.attempts)
        self.wait(failures)

    def run(self, action: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return action()
            except PassingError as error:
                failures += 1
                self.after(failures, error)
