"""Applying a geometric stage's moves to every field that shows the same picture."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfeed.kinds.boxes import move_boxes
from shardfeed.pipelines.batch import Batch, Fields, field_names
from shardfeed.pipelines.pixels.lazy import DeferredImages
from shardfeed.pipelines.pixels.moves import Array, Move, Moves, Size, move_extrinsics, move_intrinsics, moved
from shardfeed.shards.errors import ShardfeedError, check_integer, listed
from shardfeed.shards.format.fields import PICTURE_KINDS

Choose = Callable[[int, Size], Moves]  # the moves for a sample whose picture has this size

POINTS = "points"  # the kind of what `Unproject` adds
# These have no size of their own. They belong to the first picture.
_FOLLOWERS: dict[str, Callable[[Array, Move, Size], Array]] = {
    "boxes": move_boxes,
    "intrinsics": move_intrinsics,
    "extrinsics": move_extrinsics,
}
SPATIAL = (*PICTURE_KINDS, *_FOLLOWERS)


def move(batch: Batch, choose: Choose, fields: Fields = None, where: NDArray[np.bool_] | None = None) -> Batch:
    if fields is None and POINTS in batch.kinds.values():
        raise ShardfeedError(f"{batch.stage} would move the pixels from under their points. Put it before Unproject.")
    before, (pictures, followers) = list(picture_sizes(batch, fields)), _chosen(batch, fields)
    samples = range(len(before)) if where is None else np.flatnonzero(where).tolist()
    for name in followers:
        values, follow, after = _as_list(batch, name), _FOLLOWERS[batch.kinds[name]], list(before)
        for sample in samples:
            for each in choose(sample, before[sample]):
                values[sample], after[sample] = follow(values[sample], each, after[sample]), each.size(after[sample])
        batch.sizes = batch.sizes | {name: after}
    for name in pictures:
        own = _sizes(batch, name)
        chosen = {sample: choose(sample, own[sample]) for sample in samples}
        if isinstance(batch[name], DeferredImages):
            batch[name].add_moves(batch.stage, chosen)
            continue
        values = _as_list(batch, name)
        for batch.current, moves in chosen.items():
            for each in moves:
                values[batch.current] = moved(values[batch.current], batch.kinds[name], each)
        batch.current = None
    return batch


def picture_sizes(batch: Batch, fields: Fields = None) -> list[Size]:
    """Of each sample's first picture, as the stages so far have left it. For boxes alone, of the one not read."""
    pictures, followers = _chosen(batch, fields)
    if pictures:
        return _sizes(batch, pictures[0])
    if (known := batch.sizes.get(followers[0])) and min(known)[0] > 0:
        return known
    raise ShardfeedError(f"{listed(followers)} can only follow an image. Decode one too, and name it in fields=.")


def smallest_sizes(batch: Batch, fields: Fields = None) -> list[Size]:
    """Of each sample's smallest picture, whose pixels' edges are those of its aligned ones too."""
    sizes = [_sizes(batch, name) for name in _chosen(batch, fields)[0]] or [picture_sizes(batch, fields)]
    return [min(each) for each in zip(*sizes, strict=True)]


def target_size(batch: Batch, given: int | Size | None) -> Size:
    if (size := batch.planned_size if given is None else checked_size("size", given)) is None:
        raise ShardfeedError(
            f"{batch.stage} has no size, and the sampler plans none. Give it one, or use a sampler that does."
        )
    return size


def checked_size(name: str, size: Any) -> Size:
    """(height, width), from that or from the side of a square."""
    if not isinstance(size, tuple | list):
        size = (size, size)
    if len(size) != 2:
        raise ShardfeedError(f"{name} must be a number or (height, width), not {size!r}.")
    return check_integer(name, size[0]), check_integer(name, size[1])


def _chosen(batch: Batch, fields: Fields) -> tuple[list[str], list[str]]:
    """The chosen fields that have pixels, images first, and those that follow them."""
    spatial = [name for name, kind in batch.kinds.items() if name in batch and kind in SPATIAL]
    if not spatial:
        batch.image_fields()  # which says what to do
    names = field_names(fields, spatial)
    if unknown := [name for name in names if name not in spatial]:
        raise ShardfeedError(f"There is no image field {unknown[0]!r}. The batch has {listed(spatial)}.")
    pictures = [name for kind in PICTURE_KINDS for name in names if batch.kinds[name] == kind]
    return pictures, [name for name in names if name not in pictures]


def _sizes(batch: Batch, name: str) -> list[Size]:
    values, axes = batch[name], slice(1, 3) if batch.kinds[name] == "events" else slice(2)
    return values.sizes if isinstance(values, DeferredImages) else [value.shape[axes] for value in values]


def _as_list(batch: Batch, name: str) -> list[Array]:
    values: list[Array] = batch[name] if isinstance(batch[name], list) else list(batch[name])
    batch[name] = values
    return values
