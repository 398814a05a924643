import cv2

from ...shards.errors import check_number
from ..applying import fused_stage
from ..batch import Batch, Fields, Image
from ..draws import Draws


@fused_stage
class RandomGrayscale:
    """Turn each image grey with probability `p`, keeping three channels."""

    p: float = 0.1
    fields: Fields = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        return batch.update_images(_grey, self.fields, random.chance(self.p))


def _grey(image: Image, sample: int) -> Image:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
