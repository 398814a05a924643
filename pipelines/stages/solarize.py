from shardfeed.kinds.kind import Array
from shardfeed.pipelines.batch import Batch, Fields
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.pipelines.pixels import colour
from shardfeed.shards.errors import check_number


@fused_stage
class RandomSolarize:
    """With probability `p`, invert the levels from `threshold` on, which is in levels of 255."""

    threshold: float = 128
    p: float = 0.5
    fields: Fields = None

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold, 0, 256)
        check_number("p", self.p, 0, 1)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        def solarized(image: Array, sample: int) -> Array:
            colour.check_bytes(image, "RandomSolarize")
            return colour.solarize(image, self.threshold)

        return batch.update_images(solarized, self.fields, random.chance(self.p))
