"""The loader: which epoch and step come next, and the machinery that delivers them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch

from ..samplers.plan import Plan, Sampler
from ..shards.cores import usable_cores
from ..shards.errors import ShardfeedError, check_integer
from .batch import Batch
from .dataset import Dataset
from .devices import Delivery, checked_device
from .feed import Feed
from .pipeline import Pipeline, Stage
from .pools import InlinePool, Pool, ProcessPool
from .ranks import find_ranks, local_ranks
from .stages.decode import Decode
from .state import check_fingerprint, make_state, read_state

_MOST_DEFAULT_WORKERS = 16


class Loader:
    """Batches of `data` in the order that `sampler` plans, each put through `stages` (by default just `Decode`).

    A batch depends only on the release, sampler, stages, seed, epoch and step. A finished pass advances the epoch.
    After a `break`, the next pass begins the same epoch again.

    `workers` processes (0: none, for debugging) each prepare up to `prefetch` batches ahead. By default the node's
    cores are shared among its ranks. `rank` and `world_size` default to torch.distributed's, then the environment's.
    """

    def __init__(
        self,
        data: Dataset,
        sampler: Sampler,
        stages: Sequence[Stage] | None = None,
        *,
        seed: int = 0,
        workers: int | None = None,
        prefetch: int = 3,
        device: str | int | torch.device = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise ShardfeedError(f"data must be a Dataset, such as sf.Dataset(path), not {type(data).__name__}.")
        if isinstance(sampler, type) or not isinstance(sampler, Sampler):
            raise ShardfeedError(f"sampler must be one such as sf.ShuffleSampler(batch_size=64), not {sampler!r}.")
        self._view, self._sampler = data._view, sampler
        self._seed = check_integer("seed", seed, minimum=0)
        self._workers = None if workers is None else check_integer("workers", workers, minimum=0)
        self._prefetch = check_integer("prefetch", prefetch)
        self._given_ranks = rank, world_size
        device = checked_device(device)
        self._pipeline = Pipeline(
            [Decode()] if stages is None else stages,
            data.fields,
            self._view.release.reader(),
            self._seed,
            normalize_later=device.type == "cuda",
        )
        self._delivery = Delivery(device, self._pipeline.final_normalize)

        self._epoch = self._step = 0
        self._restored = False  # whether the next pass starts at `_step`
        self._planned: Feed | None = None
        self._pool: Pool | None = None
        self._pool_owner = os.getpid()
        self._pass: object | None = None  # stands for the pass that is under way
        self._feed()  # so that a sampler that does not fit the data fails here

    def __len__(self) -> int:
        """The steps of an epoch: the same in every epoch and on every rank."""
        return len((self._planned if self._plans_for_these_ranks() and self._planned else self._feed()).plan)

    def __iter__(self) -> Iterator[Batch]:
        self._abandon_pass()
        if not self._restored:
            # The last pass may have delivered everything without being asked for more, as under `zip`.
            self._epoch, self._step = self._epoch + (self._step == len(self)), 0
        self._restored = False
        feed = self._feed()
        self._pass = this_pass = object()
        try:
            if self._step < len(feed.plan):
                for batch in self._delivery(feed.batches(self._running_pool(), self._step)):
                    self._step += 1
                    yield batch
                    if self._pass is not this_pass:
                        raise ShardfeedError(
                            "This pass was ended by a newer one, or by set_epoch, load_state_dict or close. "
                            "A loader serves one pass at a time: make a second Loader for another."
                        )
            self._epoch, self._step, self._pass = self._epoch + 1, 0, None
        finally:
            if self._pass is this_pass:
                self._abandon_pass()

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def plan(self) -> Plan:
        """The current epoch's plan. Its `coverage` says how much of the data the epoch shows."""
        return self._feed().plan

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch's. Naming the current epoch keeps a restored position."""
        if check_integer("epoch", epoch, minimum=0) != self._epoch:
            self._move(int(epoch), 0, restored=False)
        elif self._step == len(self) and not self._restored:
            self._move(self._epoch, 0, restored=False)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch. It is small, JSON-able, and the same on all ranks."""
        return make_state(self._epoch, self._step, self._fingerprint())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass deliver what was left of the saved one, without reading the rest."""
        epoch, step, saved = read_state(state)
        check_fingerprint(saved, read_state(self.state_dict())[2])
        if step > len(self):
            raise ShardfeedError(f"The state is at step {step}, but an epoch has only {len(self)}. It is damaged.")
        self._move(epoch, step, restored=True)

    def close(self) -> None:
        """End the worker processes now, and not when the loader is dropped. A new pass starts new ones."""
        if self._pool:
            self._pool.close()
        self._pool = self._pass = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None, "_pass": None, "_planned": None}

    def _move(self, epoch: int, step: int, restored: bool) -> None:
        self._abandon_pass()
        self._epoch, self._step, self._restored = epoch, step, restored

    def _abandon_pass(self) -> None:
        """Workers outlive a pass only if they have nothing left to do."""
        if self._pass is not None and self._planned and self._step < len(self._planned.plan):
            self.close()
        self._pass = None

    def _plans_for_these_ranks(self) -> bool:
        # Asked anew each time, because frameworks start torch.distributed after the user has made the loader.
        planned = self._planned
        return planned is not None and (planned.rank, planned.world_size) == find_ranks(*self._given_ranks)

    def _feed(self) -> Feed:
        if not (self._planned and self._planned.epoch == self._epoch and self._plans_for_these_ranks()):
            self._planned = None  # frees the old plan before the new one is made
            rank, world_size = find_ranks(*self._given_ranks)
            plan = self._sampler.plan(self._view, self._seed, self._epoch, world_size)
            self._planned = Feed(self._view, list(self._pipeline.kinds), plan, self._epoch, rank, world_size)
        return self._planned

    def _running_pool(self) -> Pool:
        if self._pool is None or self._pool_owner != os.getpid():
            workers = self._workers
            if workers is None:
                workers = min(max(usable_cores() // local_ranks(), 1), _MOST_DEFAULT_WORKERS)
            self._pool = ProcessPool(self._pipeline, workers, self._prefetch) if workers else InlinePool(self._pipeline)
            self._pool_owner = os.getpid()
        return self._pool

    def _fingerprint(self) -> dict[str, Any]:
        return {
            "release": self._view.release.manifest.release_id,
            "view": self._view.fingerprint,
            "seed": self._seed,
            "sampler": type(self._sampler).__name__,
            **self._sampler.settings(find_ranks(*self._given_ranks)[1]),
        }
