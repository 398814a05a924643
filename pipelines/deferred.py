"""Images whose decoding and changes are put off until someone needs the pixels.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Deferred, each image runs through
all the ready-made stages, and into its place in the batch, while it is still in the cache.
"""

from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..shards import images
from ..shards.errors import DataError, ShardfeedError
from ..shards.reader import Unreadable, UnreadableError
from .moves import Move, Moves, Size

Image = NDArray[Any]
Change = Callable[[Image, int], Image]


class StageFailure(Exception):
    """A stage, or a change that it deferred, raised this exception's `__cause__`."""

    def __init__(self, stage: str, sample: int | None) -> None:
        self.stage, self.sample = stage, sample


class DeferredImages:
    """`None` for an encoded image stands for a black one. `seconds` is where each stage's time is added up."""

    def __init__(
        self,
        name: str,
        encoded: list[bytes | None],
        sizes: list[Size],
        keys: list[str],
        stage: str,
        seconds: dict[str, float],
    ) -> None:
        self._name, self._encoded, self._keys, self._stage, self._seconds = name, encoded, keys, stage, seconds
        self._stored_sizes = sizes
        self.sizes = list(sizes)  # after the moves so far
        self._work: list[list[tuple[str, Move | Change]]] = [[] for _ in encoded]

    def __len__(self) -> int:
        return len(self._encoded)

    def add(self, stage: str, change: Change, where: NDArray[Any] | None) -> None:
        """`change` must keep an image's size."""
        for sample in range(len(self)) if where is None else np.flatnonzero(where).tolist():
            self._work[sample].append((stage, change))

    def add_moves(self, stage: str, chosen: Mapping[int, Moves]) -> None:
        for sample, moves in chosen.items():
            for move in moves:
                self._work[sample].append((stage, move))
                self.sizes[sample] = move.size(self.sizes[sample])

    def __iter__(self) -> Iterator[Image]:
        seconds = self._seconds
        for sample, data in enumerate(self._encoded):
            began = perf_counter()
            try:
                image = np.zeros((*self._stored_sizes[sample], 3), np.uint8) if data is None else images.decode(data)
            except DataError as error:
                raise undecodable(self._name, self._keys, sample, error) from None
            seconds[self._stage] -= began - (began := perf_counter())
            for stage, work in self._work[sample]:
                try:
                    image = work.image(image) if isinstance(work, tuple) else work(image, sample)
                except ShardfeedError:
                    raise
                except Exception as error:
                    raise StageFailure(stage, sample) from error
                seconds[stage] -= began - (began := perf_counter())
            yield image


def undecodable(name: str, keys: list[str], sample: int, error: DataError) -> UnreadableError:
    reason = f"The {name!r} of sample {keys[sample]} cannot be decoded: {error}."
    return UnreadableError([Unreadable(sample, keys[sample], reason)])
