from shardfeed.pipelines.batch import Batch, Fields
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.geometry import move
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.pipelines.pixels.moves import Mirror
from shardfeed.shards.errors import check_number

_MIRROR = (Mirror(),)


@fused_stage
class RandomFlip:
    """Mirror each image left to right with probability `p`. Lanes get "flipped"."""

    p: float = 0.5
    fields: Fields = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        batch.note("flipped", where := random.chance(self.p))
        return move(batch, lambda sample, size: _MIRROR, self.fields, where)
