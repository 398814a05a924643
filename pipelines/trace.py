"""Which stage and sample a worker is at, so that an error can name them, and how long each stage has taken."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter


class StageFailure(Exception):
    """A stage, or work that it put off, raised this exception's `__cause__`."""

    def __init__(self, stage: str, sample: int | None) -> None:
        self.stage, self.sample = stage, sample


@dataclass
class Trace:
    seconds: defaultdict[str, float] = field(default_factory=partial(defaultdict, float))  # by stage
    stage: str = ""
    sample: int | None = None


_CURRENT: ContextVar[Trace] = ContextVar("trace")


def current_trace() -> Trace:
    """Outside `tracing`, as when a test calls a stage, one that nobody reads."""
    return _CURRENT.get(None) or Trace()


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _CURRENT.set(trace)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def each_sample(samples: Iterable[int]) -> Iterator[int]:
    """An error that is raised while the caller works on one of these will name it."""
    trace = current_trace()
    for sample in samples:
        trace.sample = sample
        yield sample
    trace.sample = None


@contextmanager
def timed(name: str) -> Iterator[None]:
    """Charge `name` with the block's time, less what lazy work inside it has charged to other stages."""
    seconds = current_trace().seconds
    began, charged = perf_counter(), sum(seconds.values())
    yield
    own = perf_counter() - began - (sum(seconds.values()) - charged)
    seconds[name] += own
