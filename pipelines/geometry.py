"""Applying a geometric stage's moves to every field that shows the same picture."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..shards.errors import ShardfeedError, check_integer, listed
from .batch import Batch, Fields, field_names
from .deferred import DeferredImages
from .moves import Array, Move, Moves, Size, move_boxes, move_extrinsics, move_intrinsics

Choose = Callable[[int, Size], Moves]  # the moves for a sample whose picture has this size

POINTS = "points"  # the kind of what `Unproject` adds
_PLANES = ("depth", "mask")
# These have no size of their own. They belong to the first picture.
_FOLLOWERS: dict[str, Callable[[Array, Move, Size], Array]] = {
    "boxes": move_boxes,
    "intrinsics": move_intrinsics,
    "extrinsics": move_extrinsics,
}


def move(batch: Batch, choose: Choose, fields: Fields = None, where: NDArray[np.bool_] | None = None) -> Batch:
    if fields is None and POINTS in batch.kinds.values():
        raise ShardfeedError(f"{batch.stage} would move the pixels from under their points. Put it before Unproject.")
    pictures = picture_fields(batch, fields)
    samples = range(len(batch[pictures[0]])) if where is None else np.flatnonzero(where).tolist()
    for name in field_names(fields, list(batch.kinds)):
        if name in batch and (follow := _FOLLOWERS.get(batch.kinds[name])):
            values, before = _as_list(batch, name), sizes(batch, pictures[0])
            for sample in samples:
                size = before[sample]
                for each in choose(sample, size):
                    values[sample], size = follow(values[sample], each, size), each.size(size)
    for name in pictures:
        before = sizes(batch, name)
        chosen = {sample: choose(sample, before[sample]) for sample in samples}
        if isinstance(batch[name], DeferredImages):
            batch[name].add_moves(batch.stage, chosen)
            continue
        values, is_image = _as_list(batch, name), batch.kinds[name] == "image"
        for batch.current, moves in chosen.items():
            for each in moves:
                values[batch.current] = (each.image if is_image else each.plane)(values[batch.current])
        batch.current = None
    return batch


def picture_fields(batch: Batch, fields: Fields = None) -> list[str]:
    """The chosen fields that have pixels, images first."""
    spatial = [name for name, kind in batch.kinds.items() if name in batch and kind in ("image", *_PLANES, *_FOLLOWERS)]
    names = field_names(fields, spatial)
    pictures = [name for name in names if name in spatial and batch.kinds[name] not in _FOLLOWERS]
    if not spatial:
        batch.image_fields()  # which says what to do
    if unknown := [name for name in names if name not in spatial]:
        raise ShardfeedError(f"There is no image field {unknown[0]!r}. The batch has {listed(spatial)}.")
    if not pictures:
        raise ShardfeedError(f"{listed(names)} can only follow an image. Decode one too, and name it in fields=.")
    return sorted(pictures, key=lambda name: batch.kinds[name] != "image")


def sizes(batch: Batch, name: str) -> list[Size]:
    """Of each sample's picture, as the stages so far have left it."""
    values = batch[name]
    return values.sizes if isinstance(values, DeferredImages) else [value.shape[:2] for value in values]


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


def _as_list(batch: Batch, name: str) -> list[Array]:
    values: list[Array] = batch[name] if isinstance(batch[name], list) else list(batch[name])
    batch[name] = values
    return values
