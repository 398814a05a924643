"""Boxes, in their several forms. They are delivered in the form in which they are stored.

Plain rows begin with x, y, width and height, counted from the pixels' edges. Other rows have a declared form. An event
camera's are records with named columns, and count from the pixels' centres, as the detectors that read them do: x + w
is the last pixel inside.
"""

from typing import Any

import numpy as np

from shardfeed.shards.errors import DataError

from .kind import Array, Kind, Move, Size, Spatial, Stack, described, is_numeric

# In the order of a batch's columns. `t` is apart from them there, so that it can stay an integer.
_COLUMNS = ("x", "y", "w", "h", "class_id", "class_confidence", "objectness")
BOX_RECORD = np.dtype([("t", "<i8"), *((name, "<f4") for name in _COLUMNS), ("track_id", "<i8")])
LAYOUTS = ("xywh", "xyxy", "cxcywh")


class Boxes(Spatial):
    name = "boxes"
    known_by_name = True
    optional = True
    usual_names = ("box", "boxes", "bbox", "bboxes")

    def __init__(self, layout: str = "xywh", fractions: bool = False) -> None:
        self.layout = layout
        self.fractions = fractions
        self._is_plain = layout == "xywh" and not fractions
        self.name = "boxes" if self._is_plain else f"boxes:{layout}" + ":fractions" * fractions

    def forms(self) -> list[Kind]:
        return [Boxes(layout, fractions) for layout in LAYOUTS for fractions in (False, True)]

    def decode(self, data: bytes, limit: int) -> Any:
        """One box may be a plain row, and none an empty list."""
        boxes = super().decode(data, limit)
        return boxes.reshape(-1, len(boxes) or 4) if is_numeric(boxes) and boxes.ndim == 1 else boxes

    def check(self, value: Any) -> None:
        super().check(value)
        records = isinstance(value, np.ndarray) and value.ndim == 1 and {"t", *_COLUMNS} <= {*(value.dtype.names or ())}
        if not (records and self._is_plain) and not (is_numeric(value) and value.ndim == 2 and value.shape[1] >= 4):
            raise DataError(f"boxes must be rows that begin with four coordinates, not {described(value)}")

    def as_plain(self, value: Array, size: Size) -> Array:
        """Return the boxes with x, y, width and height in the pixels of a picture of `size`."""
        if self._is_plain:
            return value
        plain = value.astype(np.float64)
        if self.layout == "xyxy":
            plain[:, 2:4] -= plain[:, :2]
        elif self.layout == "cxcywh":
            plain[:, :2] -= plain[:, 2:4] / 2
        if self.fractions:
            plain[:, :4] *= 2 * size[::-1]
        return plain

    def from_plain(self, plain: Array, size: Size, like: Array) -> Array:
        if self._is_plain:
            return plain
        own = plain.astype(np.float64)
        if self.fractions:
            own[:, :4] /= 2 * size[::-1]
        if self.layout == "xyxy":
            own[:, 2:4] += own[:, :2]
        elif self.layout == "cxcywh":
            own[:, :2] += own[:, 2:4] / 2
        return own.astype(np.result_type(like, np.float32))

    def move(self, value: Array, move: Move, size: Size) -> Array:
        """Return boxes that enclose the moved corners, clipped to the picture. That may leave one no area."""
        return self.from_plain(_moved(self.as_plain(value, size), move, size), move.size(size), value)

    def has_area(self, value: Any) -> Any:
        """Return a boolean for each box, of an array or a tensor."""
        if is_records(value):
            return (value["w"] > 0) & (value["h"] > 0)
        left, top = (value[:, 0], value[:, 1]) if self.layout == "xyxy" else (0, 0)
        return (value[:, 2] > left) & (value[:, 3] > top)

    def places(self, value: Array, size: Size) -> Array:
        return np.concatenate(corners_of(self.as_plain(value, size)))

    def padding(self, example: Any, size: Size | None) -> Any:
        return np.empty((0, 4), np.float32) if example is None else example[:0]

    def collate(self, name: str, values: Any, stack: Stack) -> dict[str, Any]:
        """Keep lists, since their numbers differ. Records become rows of floats, and integer times beside them."""
        if not any(boxes.dtype.names for boxes in values):
            return {name: values}
        return {name: list(map(_as_rows, values)), f"{name}_t": [boxes["t"].copy() for boxes in values]}


def is_records(boxes: Any) -> bool:
    return isinstance(boxes, np.ndarray) and boxes.dtype.names is not None


def corners_of(boxes: Array) -> tuple[Array, Array]:
    """Return the top left and bottom right of plain rows or records, as (x, y) among the pixels' centres."""
    rows = _as_rows(boxes)[:, :4].astype(np.float64)
    near = rows[:, :2] - _edge(boxes)
    return near, near + rows[:, 2:]


def _moved(value: Array, move: Move, size: Size) -> Array:
    moved = value.copy() if value.dtype.names else value.astype(np.result_type(value, np.float32))
    if not len(value):
        return moved
    near, far = corners_of(value)
    edge = _edge(value)
    pixels = move.matrices(size)[0]
    corners = np.stack([np.where(far_side, far, near) for far_side in ([0, 0], [0, 1], [1, 0], [1, 1])])
    limit = np.array(move.size(size)[::-1]) - 1 + 2 * edge
    corners = (corners @ pixels[:2, :2].T + pixels[:2, 2] + edge).clip(0, limit)
    rows = np.hstack([corners.min(axis=0), np.ptp(corners, axis=0)])
    if value.dtype.names:
        moved["x"], moved["y"], moved["w"], moved["h"] = rows.T
    else:
        moved[:, :4] = rows
    return moved


def _as_rows(boxes: Array) -> Array:
    if not boxes.dtype.names:
        return boxes
    if not len(boxes):
        return np.empty((0, len(_COLUMNS)), np.float32)
    return np.stack([boxes[name] for name in _COLUMNS], -1).astype(np.float32)


def _edge(boxes: Array) -> float:
    return 0 if boxes.dtype.names else 0.5
