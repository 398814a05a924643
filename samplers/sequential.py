"""Every row once, in a fixed order."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from shardfeed.samplers.listed import ListedPlan
from shardfeed.shards.errors import ShardfeedError, check_choice, check_integer

from .plan import Columns, Plan
from .randomness import Integers
from .streamed.sequential import StreamedSequence


@dataclass(frozen=True)
class SequentialSampler:
    """Batches for evaluation: each sample exactly once across all ranks, in a fixed order.

    Args:
        batch_size: The samples in each rank's batch.
        first: Stop after so many samples.
        order: "stored" is the order of the shards, which reads fastest. "source" is the order of the converted source.
        pad: Fill the last batch with repeats, for which `batch["valid"]` is False. With False the last batch is short.
            It may then take samples from the batch before, so that every rank has at least one.

    Raises:
        ShardfeedError: If a setting is out of range. With `pad=False`, the loader raises it if there are too few
            samples to give each rank one in every step.

    Example:
        >>> sum(int(batch["valid"].sum()) for batch in sf.Loader(faces, sf.SequentialSampler(64))) == len(faces)
        True
    """

    batch_size: int
    first: int | None = None
    _: KW_ONLY
    order: Literal["stored", "source"] = "stored"
    pad: bool = True

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size)
        check_choice("order", self.order, ("stored", "source"))
        if self.first is not None:
            check_integer("first", self.first)

    def settings(self, world_size: int) -> dict[str, Any]:
        settings = {"global batch size": self.batch_size * world_size, "first": self.first, "order": self.order}
        return settings | ({} if self.pad else {"pad": False})

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        count = min(len(columns), self.first or len(columns))
        width = self.batch_size * world_size
        last = (count - 1) // width * width  # where the last step starts
        taken = 0 if self.pad else max(world_size - (count - last), 0)
        if taken and (last == 0 or width - taken < world_size):
            raise ShardfeedError(
                f"pad=False leaves some of the {world_size} ranks without a sample in the last step of {count:,}. "
                'Leave it out, and drop the padding by batch["valid"].'
            )
        digest = f"the last step has {count - last + taken} samples" if taken else None
        if self.order == "stored" and (by_shard := columns.by_shard):
            return StreamedSequence(columns, by_shard, count, width, last - taken, self.pad, digest)
        rows: Integers = np.minimum(np.arange(last + width), count - 1)
        if self.order == "source":
            rows = columns.source_order()[rows]
        if self.pad:
            return Plan(columns, rows.reshape(-1, width), valid_count=count)
        starts = np.append(np.arange(0, last, width), [last - taken, count])
        return ListedPlan(columns, rows[:count], valid_count=count, starts=starts, digest=digest)
