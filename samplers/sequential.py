"""Every row once, in a fixed order."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from shardfeed.shards.errors import check_choice, check_integer

from .plan import Columns, Plan
from .randomness import Integers


@dataclass(frozen=True)
class SequentialSampler:
    """Each sample once across all ranks, for evaluation: in stored order, or with `order="source"` in the source's.

    The last step is filled with repeats, which `batch["valid"]` marks False. `first=n` stops after n samples.
    """

    batch_size: int
    first: int | None = None
    _: KW_ONLY
    order: Literal["stored", "source"] = "stored"

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size)
        check_choice("order", self.order, ("stored", "source"))
        if self.first is not None:
            check_integer("first", self.first)

    def settings(self, world_size: int) -> dict[str, Any]:
        return {"global batch size": self.batch_size * world_size, "first": self.first, "order": self.order}

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        count = min(len(columns), self.first or len(columns))
        width = self.batch_size * world_size
        rows: Integers = np.arange(-(-count // width) * width)
        rows[count:] = count - 1
        if self.order == "source":
            rows = columns.source_order()[rows]
        return Plan(columns, rows.reshape(-1, width), valid_count=count)
