"""How a trainer tells a loader the epoch, and changes its sampler's settings."""

import dataclasses
from typing import Any, Protocol


class _Owner(Protocol):
    _sampler: Any

    def set_epoch(self, epoch: int) -> None: ...


class SamplerHandle:
    """What `loader.sampler` is. Lightning, like most DDP scripts, calls `set_epoch` there and never on the loader.

    The sampler itself cannot take the call: it is frozen, and loaders may share it. For the same reason, assigning to
    a setting gives this loader a changed copy, for its next pass.
    """

    _loader: _Owner

    def __init__(self, loader: _Owner) -> None:
        object.__setattr__(self, "_loader", loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader._sampler, name)

    def __setattr__(self, name: str, value: Any) -> None:
        sampler: Any = self._loader._sampler
        settings = [each.name for each in dataclasses.fields(sampler)] if dataclasses.is_dataclass(sampler) else []
        if name not in settings:
            remedy = "Call set_epoch" if name == "epoch" else f"Its settings are {', '.join(settings) or 'its own'}"
            raise AttributeError(f"{type(sampler).__name__} has no setting {name!r} to change here. {remedy}.")
        self._loader._sampler = dataclasses.replace(self._loader._sampler, **{name: value})

    def __repr__(self) -> str:
        return repr(self._loader._sampler)
