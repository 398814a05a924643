"""The loader: which epoch and step come next, and the machinery that delivers them."""

import dataclasses
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import torch

from shardfeed.kinds.image import Image
from shardfeed.kinds.table import fields_of
from shardfeed.pipelines.data.dataset import Dataset
from shardfeed.pipelines.device.delivery import Delivery, checked_device
from shardfeed.pipelines.engine.stage import Stage, named
from shardfeed.pipelines.schedule.agreement import Agreement, loader_name
from shardfeed.pipelines.schedule.cache_client import CacheClient
from shardfeed.pipelines.schedule.dispatcher import Dispatcher
from shardfeed.pipelines.schedule.key_log import KeyLog
from shardfeed.pipelines.schedule.planner import Planner, Share
from shardfeed.pipelines.schedule.pool import InlinePool, Pool, ProcessPool
from shardfeed.pipelines.schedule.position import Pass, Position
from shardfeed.pipelines.schedule.ranks import find_ranks, local_ranks, next_rank
from shardfeed.pipelines.schedule.replacer import Replacer
from shardfeed.pipelines.schedule.sampler_handle import SamplerHandle
from shardfeed.pipelines.schedule.state import STEPS, check_fingerprint, check_steps, make_state, read_state
from shardfeed.pipelines.schedule.tasks import Tasks
from shardfeed.pipelines.stages.decode import DecodeAll
from shardfeed.pipelines.workers.runner import Runner, Stages
from shardfeed.pipelines.workers.stats import Costs
from shardfeed.samplers.custom.sampler import CustomSampler
from shardfeed.samplers.plan import PLAN_VERSION, Plan, Sampler, UsersSteps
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

    A pass uses `data`, `sampler` and `stages` as they are when it starts. Between passes they may be changed, or
    assigned to the attributes of those names. Lists of rows, a torch `BatchSampler` or a function stand for a
    `CustomSampler` of them.

    `workers` processes (0: none, for debugging) each prepare up to `prefetch` batches ahead. By default the node's
    cores are shared among its ranks. `rank` and `world_size` default to torch.distributed's, then the environment's.

    A sample that stays unreadable raises. With `on_error="replace"` another of its identity takes its place, for up
    to `max_replaced` different samples. With `log_keys`, each rank notes the keys it delivers in that folder.
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`
    _planner: Planner
    _pool: Pool | None
    _dispatcher: Dispatcher | None
    _announced: str | None  # how the trainer has said that the next epoch is about to start
    _just_planned: Share | None  # by `len`, between `iter` and the first batch

    def __init__(
        self,
        data: Dataset,
        sampler: Sampler | Iterable[Any] | Callable[[int], Iterable[Any]],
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
        self.data, self.sampler = data, sampler
        check_choice("on_error", on_error, ("raise", "replace"))
        self._seed = check_integer("seed", seed, minimum=0)
        self._workers = None if workers is None else check_integer("workers", workers, minimum=0)
        self._prefetch = check_integer("prefetch", prefetch)
        self._given_ranks = rank, world_size
        self._key_log = None if log_keys is None else KeyLog(log_keys)
        limit = check_integer("max_replaced", max_replaced, minimum=0)
        self._replacer = Replacer(data._view, self._seed, limit) if on_error == "replace" else None
        self._device, self._columns = checked_device(device), field_names(columns, ())
        self.stages: Sequence[Stage] = [DecodeAll()] if stages is None else list(named(stages).values())
        self._position, self._plan_version, self._name = Position(), PLAN_VERSION, loader_name()
        self._set_up()
        self._stages.fields(data.fields, 0)
        if not self._planner.users_steps or getattr(self._sampler, "is_fixed", False):
            self._prepare_for(self._planner.share(0))  # so that what does not fit fails here

    def __len__(self) -> int:
        """The steps of an epoch: the same on every rank, and but for a `CustomSampler`, in every epoch."""
        planner = self._current_planner()
        sampler, current = planner.sampler, self._position.current
        if current:
            return current.steps
        if not isinstance(sampler, UsersSteps):
            return len((planner.known() or planner.share(self.epoch)).plan)
        if (length := sampler.known_length()) is not None:
            return length
        if self._announced:  # the user's function may run, since its epoch is about to start
            self._users_share(self.epoch)
        return len((planner.known() or planner.share(self.epoch)).plan)

    def __iter__(self) -> Iterator[Batch]:
        self._announced, self._just_planned = "by iter", None
        return self._pass()

    def _pass(self) -> Iterator[Batch]:
        began, position = time.perf_counter(), self._position
        self._abandon_pass()
        rank, _ = find_ranks(*self._given_ranks, for_certain=True)
        if position.peeks == _PEEKS_BEFORE_WARNING:
            _log.warning("next(iter(loader)) gives the same batch every time. For further ones, keep one iterator.")
        share = self._start(position.next_start[0])
        this_pass = position.begin(len(share.plan))
        exiting = sys.is_finalizing  # by then this module's names may be gone
        try:
            for batch in self._batches(share, this_pass):
                self._agreement.check(position.step - this_pass.start, last=position.step + 1 == this_pass.steps)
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
    def data(self) -> Dataset:
        return self._data

    @data.setter
    def data(self, data: Dataset) -> None:
        if not isinstance(data, Dataset):
            raise ShardfeedError(f"data must be a Dataset, such as sf.Dataset(path), not {type(data).__name__}.")
        self._data = data

    @property
    def sampler(self) -> Any:
        """The sampler's settings, and the `set_epoch` that trainers look for here."""
        return SamplerHandle(self)

    @sampler.setter
    def sampler(self, given: Any) -> None:
        given = given._loader._sampler if isinstance(given, SamplerHandle) else given
        self._sampler: Sampler = (
            given if isinstance(given, Sampler) and not isinstance(given, type) else CustomSampler(given)
        )

    @property
    def plan(self) -> Plan:
        """The current epoch's plan. Its `coverage` says how much of the data the epoch shows."""
        return self._current_planner().share(self.epoch).plan

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch's. Naming the current epoch keeps a restored position."""
        if not self._position.stay_for(epoch := check_integer("epoch", epoch, minimum=0)):
            self._move(epoch, 0)
        self._announced, self._just_planned = "by set_epoch", None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch. It is small, JSON-able, and the same on all ranks."""
        planner, step = self._planner if self._position.step else self._current_planner(), self._position.step
        fingerprint = self._fingerprint(planner)
        if step and (share := planner.known(self.epoch)) and (digest := _digest_of(share)):
            fingerprint[STEPS] = digest
        return make_state(self.epoch, step, self._plan_version, fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass deliver what was left of the saved one, without reading the rest."""
        epoch, step, saved = read_state(state)
        sampler: Any = self._sampler
        if "streams" in saved and "streams" in sampler.settings(1) and sampler.streams is None:
            sampler = dataclasses.replace(sampler, streams=saved["streams"])
        planner, version = self._planner, state["plan_version"]
        if not planner.serves(self._data._view, sampler, version) or planner.users_steps:
            planner = self._new_planner(sampler, version)
        steps = saved.pop(STEPS, None)
        current = read_state(make_state(0, 0, version, self._fingerprint(planner, plan_epoch=epoch)))[2]
        check_fingerprint(saved, current)
        if step:
            share = planner.share(epoch)
            check_steps(steps, _digest_of(share))
            if step > len(share.plan):
                raise ShardfeedError(f"The state is at step {step}, but an epoch has {len(share.plan)}. It is damaged.")
        self._move(epoch, step)
        self._sampler, self._plan_version, self._planner = sampler, version, planner
        self._announced = self._just_planned = None

    def stats(self) -> dict[str, Any]:
        """What this rank's loading has cost so far. The entry "bottleneck" says in a sentence what limits it."""
        self._cache.ready(0, wait=False)  # takes in the latest counts of the process that fills the cache
        return self._costs.summary(self._release.store.remote)

    def close(self) -> None:
        """End the worker processes now, and not when the loader is dropped. A new pass starts new ones."""
        if self._pool:
            self._pool.close()
        self._cache.close()
        self._pool = self._dispatcher = self._position.current = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | dict.fromkeys(
            ["_pool", "_dispatcher", "_planner", "_cache", "_delivery", "_just_planned", "_prepared"]
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._set_up()

    def _set_up(self) -> None:
        """All that belongs to this process, and that a copy or a fork must make anew."""
        self._process = os.getpid()
        self._costs, self._agreement = Costs(), Agreement(self._name)
        self._pool = self._dispatcher = self._position.current = self._announced = self._just_planned = None
        self._prepared: Planner | None = None
        self._use_release()
        self._use_stages()
        self._planner = self._new_planner(self._sampler, self._plan_version)

    def _use_release(self) -> None:
        self._release, self._cache_settings = self._data._view.release, self._data._cache
        self._cache = CacheClient(self._release, self._cache_settings, self._costs)

    def _use_stages(self) -> None:
        self._stages = Stages(self.stages, self._seed, normalize_later=self._device.type == "cuda")
        self._delivery = Delivery(self._device, self._stages.final_normalize)

    def _new_planner(self, sampler: Sampler, version: int) -> Planner:
        view = self._data._view
        if unknown := [name for name in self._columns if name not in view]:
            raise ShardfeedError(f"columns names {unknown[0]!r}, but the index has {listed(view.names, 30)}.")
        return Planner(view, sampler, self._stages, self._seed, version, partial(find_ranks, *self._given_ranks))

    def _current_planner(self) -> Planner:
        """Of the pass that is under way, or else for the data and the sampler as they are now."""
        if not self._position.current and not self._planner.serves(self._data._view, self._sampler, self._plan_version):
            self._planner = self._new_planner(self._sampler, self._plan_version)
        return self._planner

    def _users_share(self, epoch: int) -> Share:
        """Asks the user's code anew, but only once for `list(loader)`, which asks for the length too."""
        if not (self._just_planned and self._just_planned is self._planner.known(epoch)):
            self._planner.forget()
        share = self._planner.share(epoch)
        self._just_planned, self._announced = share if self._announced == "by iter" else self._just_planned, None
        return share

    def _start(self, epoch: int) -> Share:
        """Take up the data, the sampler and the stages as they are now."""
        data, resumed = self._data, self._position.next_start[1] > 0
        begun = resumed and self._planner.known(epoch)
        if data._view.release is not self._release or data._cache is not self._cache_settings:
            self.close()
            self._use_release()
        planner = self._current_planner()
        if planner.users_steps:
            self._users_share(epoch)
        self._announced = self._just_planned = None

        before, delivery = self._stages.final_normalize, self._delivery
        self._use_stages()
        self._delivery = delivery if before == self._stages.final_normalize else self._delivery
        self._pool = self._pool or self._new_pool()
        if self._pool.use(Runner(self._stages, data.fields, self._release.reader(), data._max_record_size)):
            planner.use(self._stages)
        share = planner.share(epoch)
        if begun:
            check_steps(_digest_of(begun), _digest_of(share))
        self._prepare_for(share)
        facts = {} if share.plan.per_rank else self._fingerprint(planner) | {STEPS: share.plan.digest}
        self._agreement.post(epoch, facts | {"the number of steps": len(share.plan)}, next_rank(*share[2:4]))
        return share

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

    def _prepare_for(self, share: Share) -> None:
        self._cache.use(list(share.fields))
        self._cache.check(share)
        if self._prepared is self._planner:
            return
        self._prepared, view = self._planner, self._planner.view
        if decoded := self._data._decoded:
            decoded.check_room(view, fields_of({name: view.kinds[name] for name in share.fields}, Image))
        for reason, count in share.plan.left_out.items():
            _log.warning(
                f"{type(self._sampler).__name__} never shows {count:,} of {len(view):,} samples: those {reason}."
            )

    def _batches(self, share: Share, this_pass: Pass) -> Iterator[Batch]:
        if this_pass.start == this_pass.steps:
            return iter(())
        view, pool = self._planner.view, self._pool
        assert pool
        if self._dispatcher is None or self._dispatcher.view is not view:
            pool.discard()
            if self._replacer:
                self._replacer.use(view)
            tasks = Tasks(view, self._columns, self._cache, self._data._decoded)
            self._dispatcher = Dispatcher(view, tasks, pool, self._cache, self._replacer, self._costs)
        plan_from = this_pass.steps // 2 if self._dispatcher.pool.capacity > 1 else this_pass.steps

        def following(step: int) -> Share | None:
            return self._planner.following(share) if step >= plan_from else None

        return self._delivery(self._dispatcher.batches(share, this_pass.start, following))

    def _new_pool(self) -> Pool:
        workers = self._workers
        if workers is None:
            workers = min(max(usable_cores() // local_ranks(), 1), _MOST_DEFAULT_WORKERS)
        return ProcessPool(workers, self._prefetch, self._costs) if workers else InlinePool()

    def _fingerprint(self, planner: Planner, plan_epoch: int | None = None) -> dict[str, Any]:
        view = planner.view
        if view.added and not planner.users_steps and not planner.known():
            planner.share(self.epoch if plan_epoch is None else plan_epoch)  # which shows the columns that it uses
        return {
            "release": view.release.manifest.release_id,
            "view": view.fingerprint,
            "seed": self._seed,
            "sampler": type(planner.sampler).__name__,
            **planner.settings(find_ranks(*self._given_ranks)[1]),
            **view.used_columns(),
        }


def _digest_of(share: Share) -> str | None:
    return f"rank {share.rank}: {share.plan.digest}" if share.plan.per_rank else share.plan.digest
