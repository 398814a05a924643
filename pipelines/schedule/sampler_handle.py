"""How a trainer tells a loader the epoch."""

from collections.abc import Callable
from typing import Any

from shardfeed.samplers.plan import Sampler


class SamplerWithEpoch:
    """What `loader.sampler` is. Lightning, like most DDP scripts, calls `set_epoch` there and never on the loader.

    The sampler itself cannot take the call: it is frozen, and loaders may share it.
    """

    def __init__(self, sampler: Sampler, set_epoch: Callable[[int], None]) -> None:
        self._sampler, self.set_epoch = sampler, set_epoch

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sampler, name)

    def __repr__(self) -> str:
        return repr(self._sampler)
