from dataclasses import dataclass

from ...shards.errors import ShardfeedError, check_choice, check_integer
from ...shards.resampling import INTERPOLATIONS, resize, size_with_short_side
from ..batch import Batch, Fields, Image
from ..draws import Draws


@dataclass(frozen=True)
class Resize:
    """Resize to (height, width), or so that the shorter side has the length `size`. Antialiased, as Pillow does it."""

    size: int | tuple[int, int]
    interpolation: str = "bilinear"
    fields: Fields = None

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if isinstance(self.size, tuple | list):
            if len(self.size) != 2:
                raise ShardfeedError(f"size must be a number or (height, width), not {self.size!r}.")
            object.__setattr__(self, "size", tuple(check_integer("size", side) for side in self.size))
        else:
            object.__setattr__(self, "size", check_integer("size", self.size))

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        return batch.update_images(self._resized, self.fields)

    def _resized(self, image: Image, sample: int) -> Image:
        height, width = image.shape[:2]
        size = size_with_short_side(height, width, self.size) if isinstance(self.size, int) else self.size
        return resize(image, *size, self.interpolation)
