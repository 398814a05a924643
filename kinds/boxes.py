"""Boxes, in their two forms.

Plain rows begin with x, y, width and height, counted from the pixels' edges. An event camera's are records with named
parts, and count from the pixels' centres, as the detectors that read them do: x + w is the last pixel inside.
"""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from shardfeed.pipelines.pixels.moves import Array, Move, Size

from .events import BOX_COLUMNS


def corners_of(boxes: Array) -> tuple[Array, Array]:
    """Top left and bottom right, as (x, y) among the pixels' centres."""
    rows = as_rows(boxes)[:, :4].astype(np.float64)
    near = rows[:, :2] - _edge(boxes)
    return near, near + rows[:, 2:]


def as_rows(boxes: Array) -> Array:
    if not boxes.dtype.names:
        return boxes
    if not len(boxes):
        return np.empty((0, len(BOX_COLUMNS)), np.float32)
    return np.array(structured_to_unstructured(boxes[list(BOX_COLUMNS)], np.float32))


def move_boxes(boxes: Array, move: Move, size: Size) -> Array:
    """Each encloses its moved corners, is clipped to the picture, and is dropped if nothing is left."""
    moved = boxes.copy() if boxes.dtype.names else boxes.astype(np.result_type(boxes, np.float32))
    if not len(boxes):
        return moved
    (near, far), edge, pixels = corners_of(boxes), _edge(boxes), move.matrices(size)[0]
    corners = np.stack([np.where(far_side, far, near) for far_side in ([0, 0], [0, 1], [1, 0], [1, 1])])
    limit = np.array(move.size(size)[::-1]) - 1 + 2 * edge
    corners = (corners @ pixels[:2, :2].T + pixels[:2, 2] + edge).clip(0, limit)
    rows = np.hstack([corners.min(axis=0), np.ptp(corners, axis=0)])
    if boxes.dtype.names:
        moved["x"], moved["y"], moved["w"], moved["h"] = rows.T
    else:
        moved[:, :4] = rows
    return np.asarray(moved[(rows[:, 2:] > 0).all(axis=1)])


def _edge(boxes: Array) -> float:
    return 0 if boxes.dtype.names else 0.5
