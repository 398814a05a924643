from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from shardfeed.kinds.kind import Size
from shardfeed.pipelines.batch import Batch, Fields
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.geometry import (
    check_same_region,
    checked_size,
    move,
    report_crop,
    smallest_sizes,
    target_size,
)
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.pipelines.pixels.moves import Crop, Moves, Scale, centre_crop
from shardfeed.shards.codecs.resampling import INTERPOLATIONS
from shardfeed.shards.errors import check_choice, check_range

_TRIES = 10


@fused_stage
class CenterCrop:
    """Cut a square's side or (height, width) from the centre, filling with zeros where the image is smaller.

    An odd margin is split as torchvision does, or with `round_down` so that the smaller part is top and left.
    With `report`, the batch gets "original_size" and "crop_offset", as SDXL takes them.
    """

    size: int | tuple[int, int]
    fields: Fields = None
    _: KW_ONLY
    round_down: bool = False
    report: bool = False

    def __post_init__(self) -> None:
        checked_size("size", self.size)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        target = checked_size("size", self.size)

        def moves(sample: int, size: Size) -> Moves:
            if self.round_down:
                return [centre_crop(size, *target)]
            top, left = (round((a - b) / 2) if a >= b else -((b - a) // 2) for a, b in zip(size, target, strict=True))
            return [Crop(top, left, *target)]

        check_same_region(batch, moves, self.fields)
        if self.report:
            report_crop(batch, moves, self.fields)
        return move(batch, moves, self.fields)


@fused_stage
class RandomResizedCrop:
    """Crop a share of the area from `scale`, with a width over height from `ratio`, as torchvision does, and resize.

    `size` is a square's side or (height, width); without one it is the shape that the sampler planned.
    With `report`, the batch gets "original_size" and "crop_offset", as SDXL takes them.
    """

    size: int | tuple[int, int] | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    fields: Fields = None
    _: KW_ONLY
    report: bool = False

    def __post_init__(self) -> None:
        check_range("scale", self.scale, 0, 1)
        check_range("ratio", self.ratio, 0.001, 1000)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if self.size is not None:
            checked_size("size", self.size)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        scale = Scale(*target_size(batch, self.size), self.interpolation)
        bases = smallest_sizes(batch, self.fields)
        crops = self._crops(np.array(bases).T, random)

        def moves(sample: int, size: Size) -> Moves:
            return [crops[sample].carried(bases[sample], size), scale]

        if self.report:
            report_crop(batch, moves, self.fields)
        return move(batch, moves, self.fields)

    def _crops(self, whole: np.typing.NDArray[np.int64], random: Draws) -> list[Crop]:
        draws = random.uniform_rows(2 * _TRIES + 2)
        areas = whole.prod(axis=0) * (self.scale[0] + draws[:_TRIES] * (self.scale[1] - self.scale[0]))
        ratios = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** draws[_TRIES:-2]
        tries = np.rint(np.sqrt([areas / ratios, areas * ratios])).astype(np.int64)
        fitting: Any = ((tries > 0) & (tries <= whole[:, None])).all(axis=0)
        nearest = np.clip(whole[1] / whole[0], *self.ratio)
        central = np.clip(np.rint([whole[1] / nearest, whole[0] * nearest]), 1, whole).astype(np.int64)
        found = fitting.any(axis=0)
        sides = np.where(found, tries[:, fitting.argmax(axis=0), np.arange(len(found))], central)
        corners = np.where(found, (draws[-2:] * (whole - sides + 1)).astype(np.int64), (whole - sides) // 2)
        return list(map(Crop._make, np.concatenate([corners, sides]).T.tolist()))
