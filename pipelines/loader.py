"""The loader: which epoch and step come next, and the machinery that delivers them."""

import dataclasses
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import torch

from shardfeed.kinds.image import Image
from shardfeed.kinds.table import fields_of
from shardfeed.pipelines.data.dataset import Dataset
from shardfeed.pipelines.device.delivery import Delivery, checked_device
from shardfeed.pipelines.engine.stage import Stage
from shardfeed.pipelines.schedule.cache_client import CacheClient
from shardfeed.pipelines.schedule.dispatcher import Dispatcher
from shardfeed.pipelines.schedule.key_log import KeyLog
from shardfeed.pipelines.schedule.planner import Planner, Share
from shardfeed.pipelines.schedule.pool import InlinePool, Pool, ProcessPool
from shardfeed.pipelines.schedule.position import Pass, Position
from shardfeed.pipelines.schedule.ranks import find_ranks, local_ranks
from shardfeed.pipelines.schedule.replacer import Replacer
from shardfeed.pipelines.schedule.sampler_handle import SamplerWithEpoch
from shardfeed.pipelines.schedule.state import check_fingerprint, make_state, read_state
from shardfeed.pipelines.schedule.tasks import Tasks
from shardfeed.pipelines.stages.decode import DecodeAll
from shardfeed.pipelines.workers.runner import Runner, Stages
from shardfeed.pipelines.workers.stats import Costs
from shardfeed.samplers.plan import Plan, Sampler
from shardfeed.shards.errors import ShardfeedError, check_choice, check_integer, listed
from shardfeed.shards.system.cores import usable_cores

from .batch import Batch, field_names

_MOST_DEFAULT_WORKERS = 16
_PEEKS_BEFORE_WARNING = 3
_log = logging.getLogger("shardfeed")


class Loader:
    """Batches of `data` in the order that `sampler` plans, each put through `stages` (by default just `Decode`).

    A batch depends only on the release, sampler, stages, seed, epoch and step. Each pass is a new epoch, also after a
    `break`. Only a look at one batch, as by `next(iter(loader))`, leaves the next pass as it was. `columns` names
    further columns of the index to put into each batch.

    `workers` processes (0: none, for debugging) each prepare up to `prefetch` batches ahead. By default the node's
    cores are shared among its ranks. `rank` and `world_size` default to torch.distributed's, then the environment's.

    A sample that stays unreadable raises. With `on_error="replace"` another of its identity takes its place, for up
    to `max_replaced` different samples. With `log_keys`, each rank notes the keys it delivers in that folder.
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`
    _dispatcher: Dispatcher | None

    def __init__(
        self,
        data: Dataset,
        sampler: Sampler,
        stages: Sequence[Stage] | None = None,
        *,
        columns: str | Sequence[str] = (),
        seed: int = 0,
        workers: int | None = None,
        prefetch: int = 3,
        device: str | int | torch.device = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
        on_error: Literal["raise", "replace"] = "raise",
        max_replaced: int = 100,
        log_keys: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise ShardfeedError(f"data must be a Dataset, such as sf.Dataset(path), not {type(data).__name__}.")
        if isinstance(sampler, type) or not isinstance(sampler, Sampler):
            raise ShardfeedError(f"sampler must be one such as sf.ShuffleSampler(batch_size=64), not {sampler!r}.")
        check_choice("on_error", on_error, ("raise", "replace"))
        self._view, self._cache_settings, self._decoded, self._sampler = data._view, data._cache, data._decoded, sampler
        self._seed = check_integer("seed", seed, minimum=0)
        self._workers = None if workers is None else check_integer("workers", workers, minimum=0)
        self._prefetch = check_integer("prefetch", prefetch)
        self._given_ranks = rank, world_size
        self._key_log = None if log_keys is None else KeyLog(log_keys)
        limit = check_integer("max_replaced", max_replaced, minimum=0)
        self._replacer = Replacer(self._view, self._seed, limit) if on_error == "replace" else None
        self._device = checked_device(device)
        stages = [DecodeAll()] if stages is None else stages
        self._stages = Stages(stages, self._seed, normalize_later=self._device.type == "cuda")
        self._runner = Runner(self._stages, data.fields, self._view.release.reader(), data._max_record_size)
        self._columns = field_names(columns, ())
        if unknown := [name for name in self._columns if name not in self._view.release.index.table.column_names]:
            raise ShardfeedError(
                f"columns names {unknown[0]!r}, but the index has {listed(data.index.column_names, 30)}."
            )
        self._position = Position()
        self._set_up()
        self._use_cache_for(share := self._planner.share(0))  # so that what does not fit fails here
        if self._decoded:
            self._decoded.check_room(self._view, fields_of({name: data.fields[name] for name in share.fields}, Image))
        for reason, count in share.plan.left_out.items():
            _log.warning(f"{type(sampler).__name__} never shows {count:,} of {len(data):,} samples: those {reason}.")

    def __len__(self) -> int:
        """The steps of an epoch: the same in every epoch and on every rank."""
        return self._planner.steps(self.epoch)

    def __iter__(self) -> Iterator[Batch]:
        began, position = time.perf_counter(), self._position
        self._abandon_pass()
        rank, _ = find_ranks(*self._given_ranks, for_certain=True)
        if position.peeks == _PEEKS_BEFORE_WARNING:
            _log.warning("next(iter(loader)) gives the same batch every time. For further ones, keep one iterator.")
        this_pass = position.begin(self._planner.steps(position.next_start[0]))
        exiting = sys.is_finalizing  # by then this module's names may be gone
        try:
            for batch in self._batches(this_pass):
                waited, began = time.perf_counter() - began, time.perf_counter()
                if position.step == this_pass.start:
                    self._costs.start_up += waited
                else:
                    self._costs.waited += waited
                position.advance(this_pass)
                if self._key_log:
                    self._key_log.add(batch, rank)
                yield batch
                if position.current is not this_pass:
                    raise ShardfeedError(
                        "This pass was ended by a newer one, or by set_epoch, load_state_dict or close. "
                        "A loader serves one pass at a time: make a second Loader for another."
                    )
                self._costs.elsewhere += time.perf_counter() - began
                began = time.perf_counter()
            position.move(this_pass.epoch + 1, 0)
        except Exception:
            if position.current is this_pass:
                position.fail(this_pass)
            raise
        finally:
            if position.current is this_pass and not exiting():
                self._abandon_pass()

    @property
    def epoch(self) -> int:
        return self._position.epoch

    @property
    def sampler(self) -> SamplerWithEpoch:
        """The sampler's settings, and the `set_epoch` that trainers look for here."""
        return SamplerWithEpoch(self._sampler, self.set_epoch)

    @property
    def plan(self) -> Plan:
        """The current epoch's plan. Its `coverage` says how much of the data the epoch shows."""
        return self._planner.share(self.epoch).plan

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch's. Naming the current epoch keeps a restored position."""
        if not self._position.stay_for(epoch := check_integer("epoch", epoch, minimum=0)):
            self._move(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch. It is small, JSON-able, and the same on all ranks."""
        return self._state(self._sampler)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass deliver what was left of the saved one, without reading the rest."""
        epoch, step, saved = read_state(state)
        sampler: Any = self._sampler
        if "streams" in saved and "streams" in sampler.settings(1) and sampler.streams is None:
            sampler = dataclasses.replace(sampler, streams=saved["streams"])
        check_fingerprint(saved, read_state(self._state(sampler))[2])
        if sampler is not self._sampler:
            self._abandon_pass()
            self._sampler = sampler
            self._planner = self._new_planner()
        self._move(epoch, 0)
        if step > len(self):
            raise ShardfeedError(f"The state is at step {step}, but an epoch has only {len(self)}. It is damaged.")
        self._move(epoch, step)

    def stats(self) -> dict[str, Any]:
        """What this rank's loading has cost so far. The entry "bottleneck" says in a sentence what limits it."""
        self._cache.ready(0, wait=False)  # takes in the latest counts of the process that fills the cache
        return self._costs.summary(self._view.release.store.remote)

    def close(self) -> None:
        """End the worker processes now, and not when the loader is dropped. A new pass starts new ones."""
        if self._dispatcher:
            self._dispatcher.pool.close()
        self._cache.close()
        self._dispatcher = self._position.current = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | dict.fromkeys(["_dispatcher", "_planner", "_cache", "_delivery"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._set_up()

    def _set_up(self) -> None:
        """All that belongs to this process, and that a copy or a fork must make anew."""
        self._process = os.getpid()
        self._costs = Costs()
        self._cache = CacheClient(self._view.release, self._cache_settings, self._costs)
        self._delivery = Delivery(self._device, self._stages.final_normalize)
        self._planner = self._new_planner()
        self._dispatcher = self._position.current = None

    def _new_planner(self) -> Planner:
        ranks = partial(find_ranks, *self._given_ranks)
        return Planner(self._view, self._sampler, self._stages, self._seed, ranks)

    def _move(self, epoch: int, step: int) -> None:
        self._abandon_pass()
        self._position.move(epoch, step)

    def _abandon_pass(self) -> None:
        """Workers outlive a pass only if it has come to its end."""
        if self._process != os.getpid():
            self._set_up()
        if self._position.in_mid_pass:
            self.close()
        self._position.current = None

    def _use_cache_for(self, share: Share) -> None:
        self._cache.use(share.fields)
        self._cache.check(share)

    def _batches(self, this_pass: Pass) -> Iterator[Batch]:
        if this_pass.start == this_pass.steps:
            return iter(())
        self._use_cache_for(share := self._planner.share(this_pass.epoch))
        if self._dispatcher is None:
            tasks = Tasks(self._view, self._columns, self._cache, self._decoded)
            self._dispatcher = Dispatcher(self._view, tasks, self._pool(), self._cache, self._replacer, self._costs)
        plan_from = this_pass.steps // 2 if self._dispatcher.pool.capacity > 1 else this_pass.steps

        def following(step: int) -> Share | None:
            return self._planner.following(share) if step >= plan_from else None

        return self._delivery(self._dispatcher.batches(share, this_pass.start, following))

    def _pool(self) -> Pool:
        workers = self._workers
        if workers is None:
            workers = min(max(usable_cores() // local_ranks(), 1), _MOST_DEFAULT_WORKERS)
        if workers == 0:
            return InlinePool(self._runner)
        return ProcessPool(self._runner, workers, self._prefetch, self._costs)

    def _state(self, sampler: Sampler) -> dict[str, Any]:
        fingerprint = {
            "release": self._view.release.manifest.release_id,
            "view": self._view.fingerprint,
            "seed": self._seed,
            "sampler": type(sampler).__name__,
            **sampler.settings(find_ranks(*self._given_ranks)[1]),
        }
        return make_state(self.epoch, self._position.step, fingerprint)
