"""Signs that a field would load with another meaning than it has. They stop a conversion unless it is declared.

One sample seldom proves that: a photograph may be dark, and a box tiny. So such a doubt stands only if no other sample
settles it.
"""

import numpy as np

from shardfeed.converters.notes import doubt, is_settled, settle
from shardfeed.kinds.boxes import Boxes, is_records
from shardfeed.kinds.kind import Array, Size
from shardfeed.kinds.points import Points
from shardfeed.shards.codecs.image_info import ImageInfo
from shardfeed.shards.errors import AmbiguityError, DataError, quoted

NARROW = 1 / 4  # of the range of 16 bits, which leaves fewer than 64 of an image's 256 levels
_MOST_FRACTION = 1.5  # a box or a point may lie somewhat outside
_OTHER_LAYOUTS = ("xyxy", "cxcywh")
_SLACK = 1.5  # pixels, for sources that count from 1


def weigh_image(key: str, field: str, info: ImageInfo, beside_others: bool) -> None:
    """Raise, note or settle the doubts about an image file that would load as a photograph."""
    if info.sixteen_bits and info.plane and beside_others and field != "image":
        raise AmbiguityError(
            f"The {field!r} of {quoted(key)} is 16-bit grey, and as an image would keep only its top 8 bits. Pass "
            f"--kind {field}=depth, --kind {field}=mask or --kind {field}=raster to keep its values, or "
            f"--kind {field}=image."
        )
    if info.sixteen_bits and info.span >= NARROW:
        settle(f"narrow {field}")
    elif info.sixteen_bits and info.span:
        doubt(
            f"narrow {field}",
            f"The {field!r} of {quoted(key)} has 16 bits, but uses {info.span:.1%} of their range, as 12-bit scans and "
            "flow do. An image keeps the top 8 bits, and would be nearly black or flat. Pass "
            f"--kind {field}=raster to keep the values, or --kind {field}=image to take the top 8 bits.",
        )
    if beside_others and field != "image" and info.palette:
        doubt(
            f"palette {field}",
            f"The {field!r} of {quoted(key)} has a palette, as masks do. Pass --kind {field}=mask to keep its class "
            f"numbers, or --kind {field}=image for its colours, which resizing blends.",
        )
    elif field != "image":
        settle(f"palette {field}")
    if beside_others and field != "image" and info.few_levels > 1:
        doubt(
            f"levels {field}",
            f"The {field!r} of {quoted(key)} has only {info.few_levels} grey levels, as masks do. Pass "
            f"--kind {field}=mask to keep its class numbers, or --kind {field}=image if resizing may blend them.",
        )
    elif field != "image" and not info.few_levels:  # a blank picture tells nothing
        settle(f"levels {field}")


def weigh_places(key: str, field: str, kind: Boxes | Points, value: Array, sizes: list[Size], explicit: bool) -> None:
    """Note or settle the doubts about the unit and the layout of a sample's boxes or points.

    `sizes` are those that their picture may have. `explicit` is whether the boxes' layout has been spelt out.
    """
    if is_settled(f"places {field}") or is_records(value) or not len(value):
        return
    numbers = np.nan_to_num(value[:, : 4 if isinstance(kind, Boxes) else 2].astype(np.float64))
    where, topics = f"The {field!r} of {quoted(key)}", ["unit"]
    if isinstance(kind, Boxes) and value.shape[1] > 4:
        _weigh_first_column(where, field, value)
        topics.append("class first")
    _weigh_fractions(where, field, kind, numbers)
    if isinstance(kind, Boxes) and kind.layout == "xyxy":
        _check_corners(field, kind, numbers)
        return
    if kind.name == Boxes.name and not explicit:
        if len(sizes) == 1:
            _weigh_layout(where, field, numbers, sizes[0])
        topics += _OTHER_LAYOUTS
    if all(is_settled(f"{topic} {field}") for topic in topics):
        settle(f"places {field}")


def _weigh_first_column(where: str, field: str, value: Array) -> None:
    rest = value[:, 1:5].astype(np.float64)
    if (value[:, 0] % 1).any() or rest.max() > _MOST_FRACTION:
        settle(f"class first {field}")
    elif (rest[:, 3] % 1).any():
        doubt(
            f"class first {field}",
            f"{where} seems to begin with a class, as YOLO's rows do, but boxes must begin with their coordinates. "
            f"Move the class behind them, or pass --kind {field}=array to load the rows as they are.",
        )


def _weigh_fractions(where: str, field: str, kind: Boxes | Points, numbers: Array) -> None:
    small = np.abs(numbers).max() <= _MOST_FRACTION
    if small == kind.fractions:
        if numbers.any():
            settle(f"unit {field}")
    elif kind.fractions:
        doubt(
            f"unit {field}",
            f"{where} has values up to {numbers.max():g}, so they are pixels, and not fractions of the picture. "
            f"Pass --kind {field}={kind.name.removesuffix(':fractions')}.",
        )
    elif (numbers % 1).any():
        forms = [kind.name] if kind.name != Boxes.name else [f"boxes:{each}" for each in _layouts_of(numbers, (1, 1))]
        remedies = " or ".join(f"--kind {field}={form}:fractions" for form in forms)
        doubt(
            f"unit {field}",
            f"{where} has no value above {numbers.max():.2g}, so they are fractions of the picture, and not pixels. "
            f"Pass {remedies}.",
        )


def _check_corners(field: str, kind: Boxes, numbers: Array) -> None:
    if (numbers[:, 2:] < numbers[:, :2]).any():
        raise DataError(
            f"a box ends before it begins, so it is not xyxy; if it has a width and a height, pass --kind {field}="
            + kind.name.replace("xyxy", "xywh")
        )


def _weigh_layout(where: str, field: str, numbers: Array, size: Size) -> None:
    fitting = _layouts_of(numbers, size)
    for layout in _OTHER_LAYOUTS:
        if layout not in fitting:
            settle(f"{layout} {field}")
        elif "xywh" not in fitting:
            remedies = " or ".join(f"--kind {field}=boxes:{each}" for each in fitting)
            doubt(
                f"{layout} {field}",
                f"{where} would reach past its picture as x, y, width and height, but fits as "
                f"{' or '.join(fitting)}. Pass {remedies}, or --kind {field}=boxes:xywh if it does reach past.",
            )


def _layouts_of(numbers: Array, size: Size) -> list[str]:
    """Return the layouts in which the boxes lie within the picture, or all layouts if none fits."""
    first, second, limit = numbers[:, :2], numbers[:, 2:], np.array(size[::-1])
    corners = {
        "xywh": (first, first + second),
        "xyxy": (first, second),
        "cxcywh": (first - second / 2, first + second / 2),
    }
    slack = min(_SLACK, 0.05 * min(size))
    fitting = [
        layout
        for layout, (near, far) in corners.items()
        if ((near >= -slack) & (near <= far) & (far <= limit + slack)).all()
    ]
    return fitting or list(corners)
