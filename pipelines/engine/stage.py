"""What a stage is, how it is named, and how it is called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.trace import StageFailure, current_trace
from shardfeed.shards.errors import ShardfeedError

from .draws import Draws

Stage = Callable[[Batch, Draws], Batch]

_S = TypeVar("_S")


@dataclass_transform(frozen_default=True)
def fused_stage(cls: type[_S]) -> type[_S]:
    """Make a frozen dataclass of a stage that can work on images which are not decoded yet.

    Such a stage changes pictures only through `batch.update_images` and `geometry.move`.
    """
    cls.fused = True  # type: ignore[attr-defined]
    return dataclass(frozen=True)(cls)


def is_fused(stage: Stage) -> bool:
    """A user's subclass does not inherit this, since its own code expects plain lists."""
    return bool(vars(type(stage)).get("fused"))


def apply(name: str, stage: Stage, batch: Batch, random: Draws) -> Batch:
    if not is_fused(stage):
        batch.realise()
    trace = current_trace()
    trace.stage, trace.sample = name, None
    try:
        result = stage(batch, random)
    except (ShardfeedError, StageFailure):
        raise
    except Exception as error:
        raise StageFailure(name, trace.sample) from error
    if not isinstance(result, dict):
        raise ShardfeedError(f"The stage {name} returned {type(result).__name__}. A stage must return the batch.")
    return result if isinstance(result, Batch) else batch.with_entries(result)


def named(stages: Sequence[Stage]) -> dict[str, Stage]:
    """The stages, checked, under the names that key their draws.

    A name is a stage's own and its occurrence, not its place, so that a new stage leaves the others' draws alone.
    """
    if not isinstance(stages, Sequence) or isinstance(stages, str):
        raise ShardfeedError(f"stages must be a list, such as [sf.Decode(), sf.RandomFlip()], not {stages!r}.")
    names: list[str] = []
    result = {}
    for stage in stages:
        if isinstance(stage, type):
            raise ShardfeedError(f"stages holds the class {stage.__name__}. Write {stage.__name__}() to make a stage.")
        if not callable(stage):
            raise ShardfeedError(f"stages holds {stage!r}, but a stage is a callable (batch, random) -> batch.")
        if type(stage).__module__.startswith("torchvision"):
            raise ShardfeedError(f"{type(stage).__name__} works on one image. Wrap it as sf.Map(transform).")
        names.append(name := getattr(stage, "__name__", type(stage).__name__))
        result[name if names.count(name) == 1 else f"{name} #{names.count(name)}"] = stage
    return result
