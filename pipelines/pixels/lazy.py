"""Pictures whose decoding and changes are put off until someone needs the pixels.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Put off, each image runs through
all fused stages, and into its place in the batch, while it is still in the cache. And a crop that comes first is known
before decoding, so that only its part is decoded.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Self

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.kinds.kind import Array, Move, Picture, Size
from shardfeed.pipelines.trace import StageFailure, current_trace
from shardfeed.shards.errors import ShardfeedError

from .decoder import Decoder
from .moves import Crop, Moves, Scale

Change = Callable[[Array, int], Array]  # from an image and its place in the batch to the changed image
_Work = list[tuple[str, Move | Change]]  # each with the name of its stage

_HANDFUL_BYTES = 320_000  # stays in a core's own cache


class LazyPictures:
    def __init__(self, kind: Picture, decoder: Decoder, sizes: list[Size]) -> None:
        self._kind, self._decoder, self._stored_sizes = kind, decoder, sizes
        self.sizes = list(sizes)  # after the moves so far
        self._work: list[_Work] = [[] for _ in sizes]
        trace = current_trace()
        self._decoding_stage, self._seconds = trace.stage, trace.seconds

    def __len__(self) -> int:
        return len(self.sizes)

    def copy(self) -> Self:
        other = copy.copy(self)
        other.sizes, other._work = list(self.sizes), [list(work) for work in self._work]
        other._decoder = replace(self._decoder, members=list(map(copy.copy, self._decoder.members)))
        return other

    def add(self, change: Change, samples: Iterable[int]) -> None:
        """`change` must keep an image's size and type."""
        work = current_trace().stage, change
        for sample in samples:
            self._work[sample].append(work)

    def add_moves(self, chosen: Mapping[int, Moves]) -> None:
        stage = current_trace().stage
        for sample, moves in chosen.items():
            work, size = self._work[sample], self.sizes[sample]
            for move in moves:
                if not (isinstance(move, (Crop, Scale)) and move.changes_nothing(size)):
                    work.append((stage, move))
                    size = move.size(size)
            self.sizes[sample] = size

    def __iter__(self) -> Iterator[Array]:
        for sample in range(len(self)):
            began = perf_counter()
            picture, works = self._decode(sample)
            self._seconds[self._decoding_stage] += perf_counter() - began
            yield self._worked(picture, sample, works)

    def handfuls(self) -> Iterator[Array]:
        """The pictures, a few stacked at a time. Each stack is valid until the next is asked for.

        Small images of one size take so little time that the calls around each would add a tenth to it.
        """
        height, width = size = self.sizes[0]
        count = _HANDFUL_BYTES // max(3 * height * width, 1)
        if not isinstance(self._kind, Image) or count < 2 or {*self.sizes, *self._stored_sizes} != {size}:
            yield from (picture[None] for picture in self)
            return
        stack, whole = np.empty((count, *size, 3), np.uint8), (0, 0, *size)
        places = list(stack)
        for start in range(0, len(self), count):
            began, members = perf_counter(), self._decoder.members[start : start + count]
            for sample, (data, place) in enumerate(zip(members, places, strict=False), start):
                if type(data) is not bytes or self._kind.decode_part(data, size, whole, place) is None:
                    place[...] = self._decoder.value(sample, size)
            self._seconds[self._decoding_stage] += perf_counter() - began
            for sample, place in enumerate(places[: len(members)], start):
                if self._work[sample]:
                    place[...] = self._worked(place, sample, self._work[sample])
            yield stack[: len(members)]

    def _decode(self, sample: int) -> tuple[Array, _Work]:
        """The pixels, and the work that is still to do."""
        data, size, works = self._decoder.members[sample], self._stored_sizes[sample], self._work[sample]
        if data is None:  # padding stays zero
            return self._decoder.value(sample, self.sizes[sample]), []
        crop = works[0][1] if works and isinstance(works[0][1], Crop) else None
        part = self._kind.decode_part(data, size, crop or (0, 0, *size)) if isinstance(data, bytes) else None
        if part is None:
            return self._decoder.value(sample), works
        return part, works[1:] if crop else works

    def _worked(self, picture: Array, sample: int, works: _Work) -> Array:
        began = perf_counter()
        for stage, work in works:
            try:
                if callable(work):
                    picture = work(picture, sample)
                else:
                    picture = self._kind.move(picture, work, self._kind.size_of(picture))
            except ShardfeedError:
                raise
            except Exception as error:
                raise StageFailure(stage, sample) from error
            ended = perf_counter()
            self._seconds[stage] += ended - began
            began = ended
        return picture
