"""Going through one of torch's batch samplers so that an epoch gives the same steps whenever it is asked for.

Many samplers shuffle their own lists in place, or draw from a generator that goes on from pass to pass. So a copy is
gone through, with its generators seeded by the epoch.
"""

import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardfeed.samplers.randomness import derive

_WRAPPED = ("sampler", "batch_sampler")
_NOT_COPIED = ("data_source", "dataset", "data", "model")


def steps_of(sampler: Iterable[Any], epoch: int) -> list[Any]:
    originals = list(_chain(sampler))
    for each in originals:
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)
    shared = {id(value): value for each in originals for name, value in _state(each).items() if name in _NOT_COPIED}
    shared |= {id(module): module for module in (random, np.random)}
    try:
        copies = list(_chain(copy.deepcopy(sampler, shared)))
    except (TypeError, RuntimeError):  # it holds a file or the like; a state's digest still shows if it does not repeat
        return [copy.copy(step) for step in sampler]
    for each in copies:
        for value in _state(each).values():
            _reseed(value, epoch)
    steps = [copy.copy(step) for step in copies[0]]  # some samplers yield one list again and again
    # A sampler that counts its own passes must go on counting.
    for original, used in zip(originals, copies, strict=True):
        _state(original).update({name: value for name, value in _state(used).items() if type(value) is int})
    return steps


def _chain(sampler: Any) -> Iterator[Any]:
    yield sampler
    for name in _WRAPPED:
        if (inner := _state(sampler).get(name)) is not None:
            yield from _chain(inner)


def _state(sampler: Any) -> dict[str, Any]:
    return getattr(sampler, "__dict__", {})


def _reseed(generator: Any, epoch: int) -> None:
    """From its own next draw, so that the seed which the user gave it still counts."""
    if isinstance(generator, random.Random | np.random.RandomState):
        generator.seed(derive(str(generator.random()), epoch) >> 32)
    elif isinstance(generator, np.random.Generator):
        kind = type(generator.bit_generator)
        generator.bit_generator.state = kind(derive(str(generator.random()), epoch)).state
    elif type(generator).__name__ == "Generator" and hasattr(generator, "manual_seed"):
        generator.manual_seed(derive(generator.initial_seed(), epoch))
