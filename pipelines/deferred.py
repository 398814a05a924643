"""Images whose decoding and changes are put off until someone needs the pixels.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Deferred, each image runs through
all the ready-made stages, and into its place in the batch, while it is still in the cache.
"""

from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..shards.errors import DataError, ShardfeedError
from ..shards.reader import Unreadable, UnreadableError
from .moves import Crop, Move, Moves, Scale, Size
from .native.jpeg import decode_part

Image = NDArray[Any]
Change = Callable[[Image, int], Image]


class StageFailure(Exception):
    """A stage, or a change that it deferred, raised this exception's `__cause__`."""

    def __init__(self, stage: str, sample: int | None) -> None:
        self.stage, self.sample = stage, sample


class DeferredImages:
    """An image is given as bytes, as pixels, or as `None` for black. `seconds` adds up each stage's time."""

    def __init__(
        self,
        name: str,
        encoded: list[bytes | Image | None],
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
            work, size = self._work[sample], self.sizes[sample]
            for move in moves:
                if not (
                    isinstance(move, Crop | Scale) and move.changes_nothing(size)
                ):  # a later crop may then be first
                    work.append((stage, move))
                    size = move.size(size)
            self.sizes[sample] = size

    def __iter__(self) -> Iterator[Image]:
        seconds = self._seconds
        for sample, data in enumerate(self._encoded):
            began, size, works = perf_counter(), self._stored_sizes[sample], self._work[sample]
            if isinstance(data, bytes):
                crop = works[0][1] if works and isinstance(works[0][1], Crop) else None
                try:
                    image, works = decode_part(data, size, crop), works[1:] if crop else works
                except DataError as error:
                    raise undecodable(self._name, self._keys, sample, error) from None
            else:
                image = np.zeros((*size, 3), np.uint8) if data is None else data
            seconds[self._stage] -= began - (began := perf_counter())
            for stage, work in works:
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
