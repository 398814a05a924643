"""Every row once, in stored order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..shards.errors import check_integer
from .plan import Columns, Plan


@dataclass(frozen=True)
class SequentialSampler:
    """Each sample once across all ranks, in the index's order, for evaluation.

    The last step is filled with repeats, which `batch["valid"]` marks False. `first=n` stops after n samples.
    """

    batch_size: int
    first: int | None = None

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size)
        if self.first is not None:
            check_integer("first", self.first)

    def settings(self, world_size: int) -> dict[str, Any]:
        return {"global batch size": self.batch_size * world_size, "first": self.first}

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        count = min(len(columns), self.first or len(columns))
        width = self.batch_size * world_size
        rows = np.arange(-(-count // width) * width)
        rows[count:] = count - 1
        return Plan(columns, rows.reshape(-1, width), valid_count=count)
