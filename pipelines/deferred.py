"""Images whose decoding and changes are put off until someone needs the pixels.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Deferred, each image runs through
all the ready-made stages, and into its place in the batch, while it is still in the cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from ..shards import images
from ..shards.errors import DataError, ShardfeedError
from ..shards.reader import Unreadable, UnreadableError

Image = NDArray[Any]
Change = Callable[[Image, int], Image]


class StageFailure(Exception):
    """A stage, or a change that it deferred, raised this exception's `__cause__`."""

    def __init__(self, stage: str, sample: int | None) -> None:
        self.stage, self.sample = stage, sample


@dataclass
class DeferredImages:
    name: str
    encoded: list[bytes]
    keys: list[str]
    stage: str  # the one that decodes
    seconds: dict[str, float]  # where each stage's time is added up
    _changes: list[tuple[str, Change, list[bool]]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.encoded)

    def add(self, stage: str, change: Change, where: NDArray[Any] | None) -> None:
        self._changes.append((stage, change, [True] * len(self) if where is None else where.tolist()))

    def __iter__(self) -> Iterator[Image]:
        seconds = self.seconds
        for sample, data in enumerate(self.encoded):
            began = perf_counter()
            try:
                image = images.decode(data)
            except DataError as error:
                raise undecodable(self.name, self.keys, sample, error) from None
            seconds[self.stage] -= began - (began := perf_counter())
            for stage, change, where in self._changes:
                if where[sample]:
                    try:
                        image = change(image, sample)
                    except ShardfeedError:
                        raise
                    except Exception as error:
                        raise StageFailure(stage, sample) from error
                    seconds[stage] -= began - (began := perf_counter())
            yield image


def undecodable(name: str, keys: list[str], sample: int, error: DataError) -> UnreadableError:
    reason = f"The {name!r} of sample {keys[sample]} cannot be decoded: {error}."
    return UnreadableError([Unreadable(sample, keys[sample], reason)])
