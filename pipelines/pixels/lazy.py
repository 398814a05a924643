"""Images whose decoding and changes are put off until someone needs the pixels.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Deferred, each image runs through
all the ready-made stages, and into its place in the batch, while it is still in the cache. And a crop that comes first
is known before decoding, so that only its part is decoded.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardfeed.kinds import events
from shardfeed.kinds.image import decode_part
from shardfeed.shards.codecs import jpeg
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.reader import Unreadable, UnreadableError

from .moves import Crop, Move, Moves, Scale, Size, moved

Image = NDArray[Any]
Change = Callable[[Image, int], Image]
_Work = list[tuple[str, Move | Change]]  # each with the name of its stage

_HANDFUL_BYTES = 320_000  # stays in a core's own cache


class StageFailure(Exception):
    """A stage, or a change that it deferred, raised this exception's `__cause__`."""

    def __init__(self, stage: str, sample: int | None) -> None:
        self.stage, self.sample = stage, sample


class DeferredImages:
    """An image is given as bytes, as pixels, or as `None` for black. `seconds` adds up each stage's time."""

    kind = "image"

    def __init__(
        self, name: str, encoded: list[Any], sizes: list[Size], keys: list[str], stage: str, seconds: dict[str, float]
    ) -> None:
        self._name, self._encoded, self._keys, self._stage, self._seconds = name, encoded, keys, stage, seconds
        self._stored_sizes = sizes
        self.sizes = list(sizes)  # after the moves so far
        self._work: list[_Work] = [[] for _ in encoded]

    def __len__(self) -> int:
        return len(self._encoded)

    def copy(self) -> Self:
        other = copy.copy(self)
        other.sizes, other._work = list(self.sizes), [list(work) for work in self._work]
        other._encoded = list(map(copy.copy, self._encoded))
        return other

    def add(self, stage: str, change: Change, where: NDArray[Any] | None) -> None:
        """`change` must keep an image's size and type."""
        for sample in range(len(self)) if where is None else np.flatnonzero(where).tolist():
            self._work[sample].append((stage, change))

    def add_moves(self, stage: str, chosen: Mapping[int, Moves]) -> None:
        for sample, moves in chosen.items():
            work, size = self._work[sample], self.sizes[sample]
            for move in moves:
                if not (isinstance(move, (Crop, Scale)) and move.changes_nothing(size)):
                    work.append((stage, move))
                    size = move.size(size)
            self.sizes[sample] = size

    def __iter__(self) -> Iterator[Image]:
        for sample, works in enumerate(self._work):
            began = perf_counter()
            try:
                image, works = self._decode(sample, works)
            except DataError as error:
                raise undecodable(self._name, self._keys, sample, error) from None
            self._seconds[self._stage] += perf_counter() - began
            yield self._worked(image, sample, works)

    def handfuls(self) -> Iterator[Image]:
        """The images, a few stacked at a time. Each stack is valid until the next is asked for.

        Small images of one size take so little time that the calls around each would add a tenth to it.
        """
        height, width = size = self.sizes[0]
        count = _HANDFUL_BYTES // max(3 * height * width, 1)
        if self.kind != "image" or count < 2 or {*self.sizes, *self._stored_sizes} != {size}:
            yield from (image[None] for image in self)
            return
        stack = np.empty((count, *size, 3), np.uint8)
        places = list(stack)
        for start in range(0, len(self), count):
            began, encoded = perf_counter(), self._encoded[start : start + count]
            for sample, (data, place) in enumerate(zip(encoded, places, strict=False), start):
                if not (
                    jpeg.compiled and type(data) is bytes and jpeg.compiled.decode(data, place, *size, 0, 0, *size)
                ):
                    try:
                        place[...] = self._decode(sample, [])[0]
                    except DataError as error:
                        raise undecodable(self._name, self._keys, sample, error) from None
            self._seconds[self._stage] += perf_counter() - began
            for sample, place in enumerate(places[: len(encoded)], start):
                if self._work[sample]:
                    place[...] = self._worked(place, sample, self._work[sample])
            yield stack[: len(encoded)]

    def _worked(self, image: Image, sample: int, works: _Work) -> Image:
        began = perf_counter()
        for stage, work in works:
            try:
                image = moved(image, self.kind, work) if isinstance(work, tuple) else work(image, sample)
            except ShardfeedError:
                raise
            except Exception as error:
                raise StageFailure(stage, sample) from error
            self._seconds[stage] -= began - (began := perf_counter())
        return image

    def _decode(self, sample: int, works: _Work) -> tuple[Image, _Work]:
        """The pixels, and the work that is still to do."""
        data, size = self._encoded[sample], self._stored_sizes[sample]
        if not isinstance(data, bytes):
            return np.zeros((*size, 3), np.uint8) if data is None else data, works
        if works and isinstance(crop := works[0][1], Crop):
            return decode_part(data, size, crop), works[1:]
        return decode_part(data, size, None), works


class DeferredEvents(DeferredImages):
    """Frames that are played backwards get their channels reversed, which swaps polarity and the order of bins."""

    kind = "events"
    limit = 0
    blank: NDArray[np.bool_] | None = None
    backwards: NDArray[np.bool_] | None = None
    _zeros: Image | None = None

    def _decode(self, sample: int, works: _Work) -> tuple[Image, _Work]:
        if self.blank is not None and self.blank[sample]:
            if self._zeros is None:  # only a real frame tells the channels, so at least one has been read
                self._zeros = events.decode(next(filter(None, self._encoded)), self.limit)[:, :1, :1] * 0
            return np.zeros((len(self._zeros), *self.sizes[sample]), self._zeros.dtype), []
        frame = events.decode(self._encoded[sample], self.limit)
        return frame[::-1] if self.backwards is not None and self.backwards[sample] else frame, works


def undecodable(name: str, keys: list[str], sample: int, error: DataError) -> UnreadableError:
    reason = f"The {name!r} of sample {keys[sample]} cannot be decoded: {error}."
    return UnreadableError([Unreadable(sample, keys[sample], reason)])
