"""What Hugging Face's Accelerate expects of a loader that it has prepared itself. It is never imported from here."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardfeed.samplers.streamed.plan import StreamedPlan

from .planner import Share

_looks = iter(range(20))  # a look takes a tenth of a second, and a scheduler may be made after the first evaluation
_log = logging.getLogger("shardfeed")


class Progress:
    """By these, `accumulate` steps at an epoch's end, and `gather_for_metrics` drops the padding."""

    end_of_dataloader = False
    remainder = -1  # how many samples of the last global step count


@contextmanager
def known_to_accelerate(share: Share) -> Iterator[Progress]:
    progress, state = Progress(), sys.modules.get("accelerate.state")
    if not state or not state.GradientState._shared_state or not state.AcceleratorState._shared_state:
        yield progress
        return
    if share.world_size == state.PartialState().num_processes:
        progress.remainder = _remainder(share)
        if share.world_size > 1:
            _check_schedulers(share.world_size)
    gradients = state.GradientState()
    gradients._add_dataloader(progress)
    try:
        yield progress
    finally:
        if gradients.initialized:  # Hugging Face's Trainer resets it
            gradients._remove_dataloader(progress)


def _remainder(share: Share) -> int:
    """-1 unless the padding is the end of the step, which is all that Accelerate can cut off."""
    if isinstance(plan := share.plan, StreamedPlan):  # which would read all ranks' parts of the index
        width = plan.places // len(plan)
        return -1 if plan.valid_count is None else plan.valid_count % width * (plan.valid_count < plan.places)
    steps = [share.plan.step(len(share.plan) - 1, rank, share.world_size) for rank in range(share.world_size)]
    if any("valid" not in step.extras or step.layout.shape for step in steps):
        return -1
    valid = np.concatenate([step.extras["valid"] for step in steps])
    return int(valid.sum()) % len(valid) if valid[: valid.sum()].all() else -1


def _check_schedulers(ranks: int) -> None:
    """Accelerate keeps no list of them that we could reach, and `prepare` tells a loader nothing."""
    if next(_looks, None) is None:
        return
    kind: Any = sys.modules["accelerate.scheduler"].AcceleratedScheduler
    schedulers = [each for each in gc.get_referrers(kind) if type(each) is kind]
    if any(each.step_with_optimizer and not each.split_batches for each in schedulers):
        list(_looks)  # no further ones
        _log.warning(
            f"Accelerate steps its prepared scheduler {ranks} times for each batch, but len(loader) counts only this "
            f"rank's steps. A schedule of that length will end after 1/{ranks} of the run. To step it once, pass "
            "dataloader_config=DataLoaderConfiguration(split_batches=True) to Accelerator. The batches stay the same."
        )
