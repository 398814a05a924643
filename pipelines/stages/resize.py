from dataclasses import KW_ONLY

from shardfeed.kinds.kind import Size
from shardfeed.pipelines.batch import Batch, Fields
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.geometry import check_same_region, checked_size, move, report_crop, target_size
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.pipelines.pixels.moves import Moves, Scale, centre_crop
from shardfeed.pipelines.pixels.native import INTERPOLATIONS
from shardfeed.shards.codecs.resampling import size_with_short_side
from shardfeed.shards.errors import check_choice, check_integer


@fused_stage
class Resize:
    """Resize to (height, width), or so that the shorter side has the length `size`. With Pillow's pixels.

    Without a size: to the shape that the sampler planned, after a centre crop to its aspect, so nothing is stretched.
    With `report`, the batch gets "original_size" and "crop_offset", as SDXL takes them.
    """

    size: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    fields: Fields = None
    _: KW_ONLY
    report: bool = False

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if self.size is not None:
            check = checked_size if isinstance(self.size, tuple | list) else check_integer
            object.__setattr__(self, "size", check("size", self.size))

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        def moves(sample: int, size: Size) -> Moves:
            if self.size is None:
                return fitted(size, target_size(batch, None), self.interpolation)
            target = size_with_short_side(*size, self.size) if isinstance(self.size, int) else self.size
            return [Scale(*target, self.interpolation)]

        if self.size is None:
            check_same_region(batch, moves, self.fields)
        if self.report:
            report_crop(batch, moves, self.fields)
        return move(batch, moves, self.fields)


@fused_stage
class Fit:
    """Crop the centre to the aspect of `size`, a square's side or (height, width), and resize to it.

    With `report`, the batch gets "original_size" and "crop_offset", as SDXL takes them.
    """

    size: int | tuple[int, int]
    interpolation: str = "lanczos"
    fields: Fields = None
    _: KW_ONLY
    report: bool = False

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        checked_size("size", self.size)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        target = checked_size("size", self.size)

        def moves(sample: int, size: Size) -> Moves:
            return fitted(size, target, self.interpolation)

        check_same_region(batch, moves, self.fields)
        if self.report:
            report_crop(batch, moves, self.fields)
        return move(batch, moves, self.fields)


def fitted(size: Size, target: Size, interpolation: str) -> Moves:
    scale = min(size[0] / target[0], size[1] / target[1])
    height, width = (max(round(side * scale), 1) for side in target)
    return [centre_crop(size, height, width), Scale(*target, interpolation)]
