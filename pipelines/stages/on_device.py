from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from shardfeed.pipelines.batch import Batch, Fields, field_names
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.samplers.global_seeds import globals_restored, seed_globals
from shardfeed.shards.errors import ShardfeedError, listed


@fused_stage
class OnDevice:
    """Apply a torchvision or kornia transform to the whole batch, on the loader's device. Such stages come last.

    The global generators are seeded for the step, and alike for each field, so aligned images stay aligned. Masks and
    boxes are not transformed, unless `together` hands them over.

    Args:
        transform: Takes and returns an image field as one tensor [N, C, H, W].
        fields: The entries to transform. The default is all image fields.
        together: Call the transform once, with all of `fields` as its arguments. It must return as many values.

    Raises:
        ShardfeedError: If `transform` cannot be called, or a stage that runs in the workers comes after this one.

    Example:
        >>> from torchvision.transforms import v2
        >>> stages = [*sf.face_recipe(), sf.OnDevice(v2.MixUp(num_classes=40), ["image", "label"], together=True)]
    """

    transform: Callable[..., Any]
    fields: Fields = None
    _: KW_ONLY
    together: bool = False
    runs_in_workers: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.transform) or isinstance(self.transform, type):
            raise ShardfeedError(f"OnDevice needs a function or a transform, not {self.transform!r}.")

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        raise ShardfeedError("OnDevice works only at the end of a Loader's stages, and not inside another stage.")

    def on_device(self, batch: Batch, seed: Callable[[], int]) -> None:
        names = field_names(self.fields, ()) if self.together and self.fields else batch.image_fields(self.fields)
        if unknown := [name for name in names if not hasattr(batch.get(name), "device")]:
            raise ShardfeedError(f"OnDevice names {unknown[0]!r}, which is no tensor. The batch has {listed(batch)}.")
        for group in [names] if self.together else [[name] for name in names]:
            shape = batch.layout.shape  # transforms know of one leading dimension only
            given = [batch[name].flatten(0, 1) if shape else batch[name] for name in group]
            with _seeded(seed(), given[0].device):
                results = self.transform(*given)
            results = results if isinstance(results, tuple | list) else [results]
            if len(results) != len(group) or not all(hasattr(result, "device") for result in results):
                raise TypeError(f"the transform must return a tensor for each of {listed(group)}")
            for name, result in zip(group, results, strict=True):
                batch[name] = result.unflatten(0, shape) if shape else result


@contextmanager
def _seeded(seed: int, device: Any) -> Iterator[None]:
    import torch

    with ExitStack() as stack:
        stack.enter_context(globals_restored())
        seed_globals(seed)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if device.type not in ("cpu", "meta"):
            module = torch.get_device_module(device)
            stack.callback(module.set_rng_state, module.get_rng_state(device), device)
            module.manual_seed(seed)
        yield
