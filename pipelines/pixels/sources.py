"""Where the pixels of a field come from once they are needed: from its members, or from other fields."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from time import perf_counter
from typing import Any

import numpy as np

from shardfeed.kinds.kind import Array, Size
from shardfeed.pipelines.trace import StageFailure, current_trace, timed
from shardfeed.shards.codecs import jpeg
from shardfeed.shards.codecs.orientation import reversed_axes
from shardfeed.shards.errors import ShardfeedError

from .decoder import Decoder
from .moves import Crop, Mirror, Scale
from .native import Resizing
from .operations import Operation

Started = tuple[Array, list[Operation]]  # a sample's pixels, and the operations that are still to do

_SHRINKS = (8, 4, 2)  # what a JPEG's sides can be divided by while it is decoded
# The resize that follows must still shrink by so much, so that its own filter decides the pixels.
_LEFT_TO_RESIZE = 1.5


class Computed:
    """Arrays that are computed one at a time, when they are needed. Only the last is kept, for those who share it.

    Args:
        function: Is called with one sample's value of each input, and returns an array.
        *inputs: Whatever gives a value for `input[sample]`, such as a list, a `Field` or another `Computed`.
            It counts as it is now, whatever later stages do to it.

    Example:
        >>> @sf.fused_stage
        ... class AddNegative:
        ...     def __call__(self, batch, random):
        ...         negatives = sf.Computed(lambda image: 255 - image, batch.fields["image"])
        ...         batch.add("negative", None, kind="image")
        ...         batch.fields["negative"].make_lazy(negatives, batch.fields["image"].picture_sizes())
        ...         return batch
        >>> stages = [sf.Decode(), AddNegative(), sf.RandomCrop(64)]
    """

    def __init__(self, function: Callable[..., Array], *inputs: Any) -> None:
        self.function = function
        self.inputs = [each if isinstance(each, Computed) else copy(each) for each in inputs]
        self._stage = current_trace().stage
        self._last: dict[int, Array] = {}

    def __getitem__(self, sample: int) -> Array:
        if sample not in self._last:
            try:
                with timed(self._stage):
                    self._last = {sample: self.function(*(each[sample] for each in self.inputs))}
            except (ShardfeedError, StageFailure):
                raise
            except Exception as error:
                raise StageFailure(self._stage, sample) from error
        return self._last[sample]

    def start(self, sample: int, operations: list[Operation], final_size: Size) -> Started:
        return self[sample], operations


class StoredPictures:
    """Pictures of which only the region is decoded that their first moves keep.

    With `reduce`, a JPEG that is then resized to far fewer pixels is decoded at a smaller size.
    """

    def __init__(self, decoder: Decoder, sizes: list[Size], reduce: bool) -> None:
        self._decoder = decoder
        self._sizes = sizes
        self._reduce = reduce
        self._stage = current_trace().stage
        self._seconds = current_trace().seconds
        self.copies = 0  # of the field, which have their own operations and share each decoding
        self._shared: dict[int, dict[int, Array | None]] = {}  # for the last sample, all its pixels by their shrink

    def start(self, sample: int, operations: list[Operation], final_size: Size) -> Started:
        """Decode a sample. Pixels that copies share cannot be written to."""
        began = perf_counter()
        started = self._decode(sample, operations, final_size)
        self._seconds[self._stage] += perf_counter() - began
        return started

    def plain_images(self, samples: Iterable[int], size: Size) -> Iterator[tuple[int, Array]]:
        """Yield the pixels of those images that are ordinary JPEGs of this size, or that a decoded cache has.

        It is `start` without its choices. Each array is overwritten by the next.
        """
        decoder, seconds, stage = self._decoder, self._seconds, self._stage
        if self.copies or decoder.backwards is not None or decoder.encoded.turns is not None or not jpeg.compiled:
            return
        pixels = np.empty((*size, 3), np.uint8)
        whole = (*size, 0, 0, *size)
        for sample in samples:
            began = perf_counter()
            data = decoder.members[sample]
            if type(data) is bytes and jpeg.compiled.decode(data, pixels, *whole):
                data = pixels
            seconds[stage] += perf_counter() - began
            if type(data) is np.ndarray and data.shape == pixels.shape:
                yield sample, data

    def _decode(self, sample: int, operations: list[Operation], final_size: Size) -> Started:
        data = self._decoder.members[sample]
        if type(data) is np.ndarray and not self.copies and self._decoder.backwards is None:  # from a decoded cache
            return data, operations
        if data is None:  # padding stays zero
            return self._decoder.value(sample, final_size), []
        if type(data) is bytes:
            size = self._sizes[sample]
            crop = first if operations and type(first := operations[0].action) is Crop else None
            rest = operations[1:] if crop else operations
            if crop is None or crop.lies_within(size):
                if self._reduce and (shrunk := self._shrunk(sample, crop or Crop(0, 0, *size), rest)):
                    return shrunk
                if (pixels := self._region(sample, crop or (0, 0, *size), 1)) is not None:
                    return pixels, rest
        # Pixels that were never bytes cannot be decoded anew for a copy that is yet to be made.
        is_shared = self.copies > (1 if type(data) is bytes else 0)
        return self._whole(sample, 0) if is_shared else self._decoder.value(sample), operations

    def _shrunk(self, sample: int, crop: Crop, operations: list[Operation]) -> Started | None:
        """Decode the crop at a fraction of its size, if a resize follows, with at most a mirror before it."""
        place = int(len(operations) > 1 and type(operations[0].action) is Mirror)
        if not operations or type(scale := operations[place].action) is not Scale or scale.interpolation == "nearest":
            return None
        most = min(crop.height / scale.height, crop.width / scale.width) / _LEFT_TO_RESIZE
        if not (shrink := next((each for each in _SHRINKS if each <= most), 0)):
            return None
        if (turn := self._decoder.turn(sample)) > 1:
            # A side is rounded up at its stored end, and a turn can bring that to the front.
            down, across = (-np.array(self._sizes[sample]) % shrink * reversed_axes(turn)).tolist()
            crop = crop._replace(top=crop.top + down, left=crop.left + across)
        top, left = crop.top // shrink, crop.left // shrink
        bottom, right = (crop.top + crop.height) / shrink - top, (crop.left + crop.width) / shrink - left
        if (pixels := self._region(sample, (top, left, math.ceil(bottom), math.ceil(right)), shrink)) is None:
            return None
        box = crop.top / shrink - top, bottom, crop.left / shrink - left, right
        resize = Operation(operations[place].stage, Resizing(*scale, box))
        return pixels, [resize, *operations[:place], *operations[place + 1 :]]

    def _region(self, sample: int, region: tuple[int, ...], shrink: int) -> Array | None:
        if self.copies < 2:
            return self._decoder.region(sample, self._sizes[sample], region, shrink)
        whole = self._whole(sample, shrink)
        return None if whole is None else Crop(*region).image(whole)

    def _whole(self, sample: int, shrink: int) -> Any:
        """Decode it by the kind's short cut, which may give None; or with a `shrink` of 0, by its ordinary decoder."""
        known = self._shared.get(sample, {})
        self._shared = {sample: known}
        if shrink not in known:
            height, width = size = self._sizes[sample]
            if shrink:
                pixels = self._decoder.region(sample, size, (0, 0, -(-height // shrink), -(-width // shrink)), shrink)
            else:
                pixels = self._decoder.value(sample)[...]
            if pixels is not None:
                pixels.flags.writeable = False
            known[shrink] = pixels
        return known[shrink]
