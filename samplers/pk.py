"""P identities × K samples."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from ..shards.errors import ShardfeedError, check_choice, check_integer
from .plan import Columns, Plan
from .randomness import Integers, derive
from .rotation import taking_part
from .spreading import most_steps, spread
from .tuples import Pools, counting_within


@dataclass(frozen=True)
class PKSampler:
    """`p` identities a rank, each with `k` adjacent samples.

    An epoch shows each identity once (`cover="identities"`) or each sample about once (`cover="samples"`).
    No identity has two tuples in a global step; `distinct="rank"` asks that only of each rank's batch.
    The fields named in `other_sample_for` show another sample of the same identity than the remaining fields.
    """

    p: int
    k: int
    cover: Literal["identities", "samples"] = "identities"
    _: KW_ONLY
    distinct: Literal["global", "rank"] = "global"
    other_sample_for: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        check_integer("p", self.p)
        check_integer("k", self.k)
        check_choice("cover", self.cover, ("identities", "samples"))
        check_choice("distinct", self.distinct, ("global", "rank"))
        others = self.other_sample_for
        object.__setattr__(self, "other_sample_for", (others,) if isinstance(others, str) else tuple(others))

    def settings(self, world_size: int) -> dict[str, Any]:
        return {
            "global batch size": self.p * self.k * world_size,
            "k": self.k,
            "cover": self.cover,
            "distinct among": self.p * (world_size if self.distinct == "global" else 1),
            "other_sample_for": sorted(self.other_sample_for),
        }

    def plan(self, columns: Columns, seed: int, epoch: int, world_size: int) -> Plan:
        labels = self._labels(columns)
        sizes = np.bincount(labels)
        tuples = -(-sizes // self.k)
        # An identity appears at most once in a part: the global step, or with distinct="rank" a rank's batch.
        parts_a_step = 1 if self.distinct == "global" else world_size
        width = self.p * world_size // parts_a_step
        self._check_enough(int(np.count_nonzero(sizes)), width, world_size, columns.name)

        offered = tuples if self.cover == "samples" else np.minimum(tuples, 1)
        while not (steps := most_steps(offered, width) // parts_a_step):
            offered = offered + (sizes > 0)  # too few for one step on all ranks, so they serve several
        parts = steps * parts_a_step
        offered = np.minimum(offered, parts)

        # An identity with more tuples than it may give goes on from where it stopped, and is reshuffled when through.
        epochs_a_round = np.maximum(-(-tuples // np.maximum(offered, 1)), 1)
        pools = Pools.shuffled(labels, sizes, derive(seed, "pools"), epoch // epochs_a_round)
        owners, numbers = counting_within(offered)
        numbers = numbers + (epoch % epochs_a_round * offered)[owners]

        taking = taking_part(len(owners), parts * width, seed, epoch)
        owners, numbers = owners[taking], numbers[taking]
        grid = spread(owners, parts, width, derive(seed, epoch, "spread")).reshape(steps, -1)
        return self._cut(columns, pools, owners[grid], numbers[grid])

    def _cut(self, columns: Columns, pools: Pools, owners: Integers, numbers: Integers) -> Plan:
        rows = pools.cut(owners, numbers, self.k).reshape(len(owners), -1)
        others = {}
        if self.other_sample_for:
            other_rows = pools.cut(owners, numbers, self.k, others=True).reshape(rows.shape)
            others = dict.fromkeys(self.other_sample_for, other_rows)
        return Plan(columns, rows, group_size=self.k, field_rows=others)

    @staticmethod
    def _labels(columns: Columns) -> Integers:
        labels = columns["label"]
        if missing := np.count_nonzero(labels < 0):
            raise ShardfeedError(
                f"PKSampler needs identities, but {missing:,} of the {len(labels):,} samples of {columns.name} have "
                'none. Use ShuffleSampler, or leave them out with data.select(data.index["identity"].is_valid()).'
            )
        return labels

    def _check_enough(self, identities: int, width: int, world_size: int, name: str) -> None:
        if identities >= width:
            return
        ranks = width // self.p
        remedies = [f"lower p to {identities // ranks} or less"] if identities >= ranks else []
        if ranks > 1:
            remedies.append('pass distinct="rank" to let ranks share identities')
        remedy = ", or ".join(remedies)
        raise ShardfeedError(
            f"p={self.p} on {world_size} rank{'s' * (world_size > 1)} needs {width:,} identities a step, but {name} "
            f"has {identities:,}. {remedy[0].upper()}{remedy[1:]}."
        )
