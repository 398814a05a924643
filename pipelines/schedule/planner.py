"""Each epoch's plan for one rank. The next one is made in the background, while this one's second half runs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfeed.pipelines.data.view import View
from shardfeed.pipelines.workers.runner import Stages
from shardfeed.samplers.plan import Plan, Sampler, Step
from shardfeed.shards.errors import ShardfeedError, listed


class Share(NamedTuple):
    """One rank's share of one epoch."""

    plan: Plan
    epoch: int
    rank: int
    world_size: int
    fields: list[str]  # to read

    def step(self, number: int) -> Step:
        return self.plan.step(number, self.rank, self.world_size)


@dataclass
class Planner:
    view: View
    sampler: Sampler
    stages: Stages
    seed: int
    ranks: Callable[[], tuple[int, int]]  # asked anew each time: frameworks start torch.distributed late
    _shares: dict[int, Share] = field(default_factory=dict)  # by epoch
    _thread: threading.Thread | None = None
    _begun: int | None = None  # the epoch that the thread was started for

    def steps(self, epoch: int) -> int:
        known = [share for share in list(self._shares.values()) if self._is_ours(share)]
        return len((known[0] if known else self.share(epoch)).plan)

    def share(self, epoch: int) -> Share:
        if not self._is_ours(self._shares.get(epoch)) and self._thread:
            self._thread.join()
        if not self._is_ours(self._shares.get(epoch)):
            self._shares, self._begun = {}, None  # frees the old plan before the new one is made
            self._plan(epoch, *self.ranks())
        self._shares.pop(epoch - 1, None)
        return self._shares[epoch]

    def following(self, share: Share) -> Share | None:
        """The next epoch's share if it is ready. The first call for it starts the work."""
        epoch = share.epoch + 1
        if epoch not in self._shares and epoch != self._begun:

            def plan() -> None:
                with suppress(Exception):  # it comes again when that epoch is asked for
                    self._plan(epoch, share.rank, share.world_size)

            # No daemon: one that is inside NumPy's C++ when Python exits aborts the process.
            self._thread, self._begun = threading.Thread(target=plan, name="shardfeed-plan", daemon=False), epoch
            self._thread.start()
        return self._shares.get(epoch)

    def _is_ours(self, share: Share | None) -> bool:
        return share is not None and (share.rank, share.world_size) == self.ranks()

    def _plan(self, epoch: int, rank: int, world_size: int) -> None:
        fields = self.stages.fields(self.view.kinds, epoch)
        plan = self.sampler.plan(self.view, self.seed, epoch, world_size)
        if unknown := [name for name in plan.field_rows if name not in fields]:
            raise ShardfeedError(f"The sampler names the field {unknown[0]!r}, but the stages decode {listed(fields)}.")
        self._shares[epoch] = Share(plan, epoch, rank, world_size, fields)
