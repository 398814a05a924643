from dataclasses import dataclass

import cv2

from ...shards.errors import check_number
from ..batch import Batch, Fields, Image
from ..draws import Draws


@dataclass(frozen=True)
class RandomFlip:
    """Mirror each image left to right with probability `p`."""

    p: float = 0.5
    fields: Fields = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        where = random.chance(self.p)
        return batch.update_images(lambda image, _: _mirrored(image), self.fields, where)


def _mirrored(image: Image) -> Image:
    return cv2.flip(image, 1).reshape(image.shape)
