"""The operations that fused stages leave pending for a picture, and carrying them out. They are plain data.

Stage by stage, a batch's images would go in and out of the CPU's cache once a stage. Put off, each image runs through
all fused stages, and into its place in the batch, while it is still in the cache. And a crop that comes first is known
before decoding, so that only its region is decoded.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from shardfeed.kinds.image import Image
from shardfeed.kinds.kind import Array, Move, Picture
from shardfeed.kinds.video import Video
from shardfeed.pipelines.trace import StageFailure, current_trace
from shardfeed.shards.errors import ShardfeedError

from .moves import Crop, Mirror, Scale
from .native import Resizing, resized


class Change(NamedTuple):
    """The call `function(image, setting)`, which returns an image of the same shape and type."""

    function: Callable[[Array, Any], Array]
    setting: Any


class Operation(NamedTuple):
    """A move or a change, and the stage that is charged with its time and its errors."""

    stage: str
    action: Move | Change | Resizing  # the last takes the place of a `Scale` where a JPEG is decoded smaller


# What `native.write` does on the way into the batch: a resize, a mirror, and the name of the stage that resizes.
Ending = tuple[Resizing | None, bool, str]
NO_ENDING: Ending = None, False, ""


def carry_out(operations: list[Operation], kind: Picture, picture: Array, sample: int) -> Array:
    """Return the picture after these operations."""
    if operations and isinstance(kind, Video):
        return np.stack([carry_out(operations, Image(), frame, sample) for frame in picture])
    seconds = current_trace().seconds
    for stage, action in operations:
        began = perf_counter()
        try:
            if isinstance(action, Change):
                picture = _changed(picture, action)
            elif isinstance(action, Resizing):
                picture = resized(picture, action)
            else:
                picture = kind.move(picture, action, kind.size_of(picture))
        except ShardfeedError:
            raise
        except Exception as error:
            raise StageFailure(stage, sample) from error
        seconds[stage] += perf_counter() - began
    return picture


def split_ending(operations: list[Operation]) -> tuple[list[Operation], Ending]:
    """Split off the ending: a resize, a crop within its result, and a mirror, or the first or the last of these."""
    if mirrored := type(operations[-1].action) is Mirror:
        operations = operations[:-1]
    match operations:
        case [*earlier, (stage, Scale() | Resizing() as scale)]:
            return earlier, (Resizing(*scale), mirrored, stage)
        case [*earlier, (stage, Scale() | Resizing() as scale), (_, Crop() as crop)] if crop.lies_within(scale[:2]):
            return earlier, (Resizing(*scale)._replace(kept=crop), mirrored, stage)
    return operations, (None, mirrored, "")


def only_mirrors(operations: list[Operation]) -> bool:
    """Say whether they are one mirror, or none at all."""
    return not operations or (len(operations) == 1 and type(operations[0].action) is Mirror)


def _changed(image: Array, change: Change) -> Array:
    changed = change.function(image, change.setting)
    if changed.shape != image.shape or changed.dtype != image.dtype:
        raise ValueError("a fused stage must keep an image's shape and type; use sf.geometry.move, or a plain stage")
    return changed
