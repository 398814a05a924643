"""Stacking a batch's lists into arrays, in memory that the caller provides."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.kinds.images import Images
from shardfeed.kinds.kind import Array
from shardfeed.pipelines.pixels.native import FLOATS, write
from shardfeed.pipelines.pixels.operations import NO_ENDING, Ending, only_mirrors
from shardfeed.pipelines.pixels.sources import StoredPictures
from shardfeed.pipelines.stages.batch import StageBatch
from shardfeed.pipelines.stages.field import Field
from shardfeed.pipelines.stages.joined import Allocate, join_anew, joined
from shardfeed.pipelines.stages.normalize import Normalize
from shardfeed.pipelines.stages.per_box import entries_per_box
from shardfeed.pipelines.stages.picture_lists import as_picture_lists, batch_of_pictures
from shardfeed.pipelines.trace import StageFailure, current_trace, in_samples
from shardfeed.shards.errors import ShardfeedError

__all__ = ["Allocate", "collate"]


def collate(batch: StageBatch, normalizers: Mapping[str, Normalize], allocate: Allocate) -> dict[str, Field]:
    """Return the trainer's fields, with lists of arrays and numbers stacked. `normalizers` write theirs as floats."""
    shown = {name: field for name, field in batch.fields.items() if name not in batch.layout.hidden}
    for field in shown.values():
        if field.listed and not isinstance(field.kind, Image):
            field.as_list()
    stackers = {name: _Stacker(name, batch, normalizers.get(name), allocate) for name in shown}
    lazy = [(stackers[name], field) for name, field in shown.items() if field.source and not _has_lists(field)]
    count = len(lazy[0][1].pending) if lazy else 0
    done = set[int]()
    for sample in range(count):  # sample by sample, since branches share each decoding
        for stacker, field in () if sample in done else lazy:
            stacker.put(sample, count, *field.unfinished(sample))
        if sample == 0 and len(lazy) == 1:
            done = stacker.put_plain_images(field)
    fields: dict[str, Field] = {}
    for name, field in shown.items():
        if _has_lists(field):
            fields[name] = _collated_lists(batch, name, normalizers.get(name), allocate)
            continue
        stacker = stackers[name]
        if field.source:
            entries = {name: stacker.result()}
        elif field.kind:
            entries = field.kind.collate(name, field.values, stacker.stack)
        else:
            entries = {name: stacker.stack(field.values)}
        for entry, values in entries.items():
            if entry != name:
                batch.check_free(entry, f"The field {name!r}")
            own = Field(values, field.kind, *field.facts()) if entry == name else Field(values)
            if entry == name and stacker.as_list and stacker.as_list.lengths:
                own.lengths, own.shapes = stacker.as_list.lengths, stacker.as_list.shapes
            fields |= joined(entry, own, allocate)
    return fields


def _has_lists(field: Field) -> bool:
    return isinstance(field.kind, Images)


def _collated_lists(batch: StageBatch, name: str, normalize: Normalize | None, allocate: Allocate) -> Field:
    """Return a field of images with all pictures end to end, which the trainer's process parts by sample."""
    if (lists := as_picture_lists(field := batch.fields[name])) is None:
        if normalize:
            raise ShardfeedError(f"Normalize needs {name!r} as lists of pictures. Put it before what changes those.")
        field.kind = None
        return Field(_Stacker(name, batch, None, allocate).stack(field.values))
    if not lists.owners:
        return Field([[] for _ in lists.counts], Image())
    inner = batch_of_pictures(batch, name, lists)
    inner.fields = {name: lists.pictures}
    lists.pictures.listed = True
    with in_samples(lists.owners):
        pictures = collate(inner, {name: normalize} if normalize else {}, allocate)[name]
    pictures.counts = lists.counts
    return pictures


@dataclass
class _Stacker:
    """Writes one field's samples into one array, which it makes once the first sample shows its shape."""

    name: str
    batch: StageBatch
    normalize: Normalize | None
    allocate: Allocate
    _constants: Array | None = None  # of `normalize`, for samples of the next attribute's type
    _type_of_constants: np.dtype[Any] | None = None

    def __post_init__(self) -> None:
        self._is_image = isinstance(self.batch.fields[self.name].kind, Image)
        self._dtype = FLOATS[self.normalize.dtype] if self.normalize else None  # None stands for the first sample's
        is_listed = self._is_image and self.batch.fields[self.name].listed
        self.as_list = Field(None) if is_listed else None  # with the images end to end

    def result(self) -> Any:
        return self.as_list.values if self.as_list else self.out

    def stack(self, values: Any) -> Any:
        """Return the values as one array, or as they are if they are not arrays or numbers."""
        if isinstance(values, np.ndarray) and not values.dtype.hasobject:
            np.copyto(out := self.allocate(values.shape, values.dtype), values)
            return out
        items = values if isinstance(values, list) else []
        if items and all(isinstance(item, int | float | np.number | np.bool_) for item in items):
            return np.array(items)
        if not items or not all(isinstance(item, np.ndarray) for item in items):
            return values
        if self.batch.fields[self.name].listed and not self._is_image:
            return values
        # What has no kind may stay a list if its shapes differ, and so may what has a value for each box.
        may_differ = len({item.shape for item in items}) > 1
        if may_differ and (not self.batch.fields[self.name].kind or self.name in entries_per_box(self.batch)):
            return values
        if not self.normalize:
            self._dtype = np.result_type(*{item.dtype for item in items})
        for sample, item in enumerate(items):
            self.put(sample, len(items), item, NO_ENDING)
        return self.result()

    def put(self, sample: int, count: int, array: Array, ending: Ending) -> None:
        """Write the next of `count` samples, and carry out its ending on the way."""
        resizing, mirrored, stage = ending
        is_planar = self._is_image and self.batch.channels_first
        shape = array.shape
        if resizing:
            shape = (*resizing.size, *shape[2:])
            began = perf_counter()
        if sample == 0:
            self._shape = shape
            self.out = self._allocated(count, shape, array.dtype if self._dtype is None else self._dtype, is_planar)
        elif shape != self._shape and not self.as_list:
            raise self._unequal(shape, sample)
        try:
            if self._is_image and array.ndim == 4:
                self._put_clip(array, self.out[sample], is_planar)
            elif is_planar:
                if resizing or mirrored:
                    array = write(array, np.empty(shape, array.dtype), None, resizing, mirrored)
                if self.normalize:
                    self.normalize.write_planes(array, self.out[sample])
                else:
                    self.out[sample][...] = np.moveaxis(array, -1, 0)
            elif self._is_image:
                if self.normalize and array.dtype is not self._type_of_constants:
                    self._constants = self.normalize.constants(shape[-1], array.dtype.char == "B")
                    self._type_of_constants = array.dtype
                write(array, self.out[sample], self._constants, resizing, mirrored)
            else:
                self.out[sample] = array
        except (TypeError, ValueError) as error:
            raise StageFailure(stage or current_trace().stage, sample) from error
        if resizing:  # which takes longer than all else that was done with it
            current_trace().seconds[stage] += perf_counter() - began

    def put_plain_images(self, field: Field) -> set[int]:
        """After the first sample, write those that are at most to be mirrored, and return which they were.

        For small images, the way through `Field.unfinished` and `put` takes a twentieth of all time.
        """
        is_plain = type(field.kind) is Image and not self.as_list and not self.batch.channels_first
        if not is_plain or type(field.source) is not StoredPictures:
            return set()
        size, pending = self._shape[:2], field.pending
        samples = [n for n in range(1, len(pending)) if field.sizes[n] == size and only_mirrors(pending[n])]
        done = set()
        for sample, pixels in field.source.plain_images(samples, size):
            write(pixels, self.out[sample], self._constants, None, bool(pending[sample]))
            done.add(sample)
        return done

    def _put_clip(self, clip: Array, out: Array, is_planar: bool) -> None:
        if not self.normalize:
            out[...] = np.moveaxis(clip, -1, 1) if is_planar else clip
            return
        for frame, place in zip(clip, out, strict=True):
            (self.normalize.write_planes if is_planar else self.normalize.write)(frame, place)

    def _allocated(self, count: int, first: tuple[int, ...], dtype: np.dtype[Any], is_planar: bool) -> Any:
        """Return an array for all samples, or a list of arrays. `first` is the shape of the first sample."""
        shapes = self._shapes(first) if self.as_list else [first]
        shapes = [(*shape[:-3], shape[-1], *shape[-3:-1]) for shape in shapes] if is_planar else shapes
        if self.as_list:
            return join_anew(self.as_list, shapes, dtype, self.allocate)
        return self.allocate((count, *shapes[0]), dtype)

    def _shapes(self, first: tuple[int, ...]) -> list[tuple[int, ...]]:
        field = self.batch.fields[self.name]
        if not field.source:
            return [np.atleast_3d(each).shape for each in field.values]
        return [(*first[:-3], *size, first[-1]) for size in field.sizes]

    def _unequal(self, shape: tuple[int, ...], sample: int) -> ShardfeedError:
        keys = self.batch["key"] if len(self.batch.get("key", ())) == len(self.out) else range(len(self.out))
        remedy = (
            "sf.Resize((height, width)), sf.PadToLargest() or sf.AsList()"
            if self._is_image
            else "a stage to pad or crop them"
        )
        if self._is_image and shape[:-3] != self._shape[:-3]:
            remedy = "sf.Decode(frames=16), with the length of a clip, in place of sf.Decode()"
        why = ""
        if not self._is_image and self.batch.planned_size == shape[-2:] == self._shape[-2:]:
            why = " The sampler could not tell these shapes apart from the index."
        first, other = ("×".join(map(str, each)) for each in (self._shape, shape))
        return ShardfeedError(
            f"The field {self.name!r} cannot be stacked, because its sizes differ: sample {keys[0]} is {first} "
            f"and sample {keys[sample]} is {other}.{why} Add {remedy} to the stages."
        )
