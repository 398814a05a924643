import inspect
import logging
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from PIL import Image as Pillow

from shardfeed.kinds.kind import Array
from shardfeed.pipelines.batch import Batch, Fields
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.samplers.global_seeds import globals_restored, seed_globals
from shardfeed.shards.errors import ShardfeedError, check_choice

Form = Literal["numpy", "pil", "tensor"]
_FORMS = {"numpy": "a NumPy array", "pil": "a Pillow image", "tensor": "a tensor"}
_log = logging.getLogger("shardfeed")


@fused_stage
class Map:
    """Apply a function or a torchvision transform to each image. Masks, boxes and points are not transformed.

    Python's, NumPy's and torch's global generators are seeded for each sample, so the result is reproducible. A library
    with a generator of its own, such as albumentations, needs a stage that seeds it from `Draws.seeds`.

    Args:
        function: Takes one image, and returns one as a NumPy array, a Pillow image or a tensor.
        fields: The name of a field, or a list of names, to apply the stage to. By default it applies to all.
        takes: What the function is given: "numpy" (height × width × channels), "pil", or "tensor" (channels first). By
            default torchvision's transforms get "pil", other torch modules "tensor", and all else "numpy". So timm's
            transforms, and a lambda that calls one of torchvision's, need `takes="pil"`.

    Raises:
        ShardfeedError: If `function` cannot be called.
        StageError: While iterating, if it raises or returns no image.

    Example:
        >>> from PIL import ImageOps
        >>> stages = [sf.Decode(), sf.Map(ImageOps.equalize, takes="pil"), sf.Normalize()]
    """

    function: Callable[[Any], Any]
    fields: Fields = None
    takes: Form | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ShardfeedError(f"Map needs a function or a transform, not {self.function!r}.")
        check_choice("takes", self.takes, (None, "numpy", "pil", "tensor"))
        if self.takes == "numpy" and _is_v2_transform(self.function):
            _log.warning(f'{type(self.function).__name__} hands NumPy arrays back unchanged. Pass takes="pil" to Map.')

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        seeds, form = random.seeds().tolist(), self.takes or _usual_form(self.function)
        untouched: list[bool] = []

        def mapped(image: Array, sample: int) -> Array:
            given = _as_form(image, form)
            seed_globals(seeds[sample])
            try:
                result = self.function(given)
            except (TypeError, AttributeError) as error:
                error.add_note(
                    f'Map gave it {_FORMS[form]}. If it needs another form, pass takes="numpy", "pil" or "tensor".'
                )
                raise
            untouched.append(result is given)
            return _as_array(result)

        batch.realise()  # the function may change sizes, and must run while the generators are ours
        with globals_restored():
            batch.update_images(mapped, self.fields)
        if (
            form == "numpy"
            and batch.step == 0
            and all(untouched)
            and any(map(_is_v2_transform, _used_by(self.function)))
        ):
            _log.warning('Map\'s function uses a torchvision transform, which ignores NumPy arrays. Pass takes="pil".')
        return batch


def _is_v2_transform(value: object) -> bool:
    return str(getattr(value, "__module__", None) or getattr(value, "__name__", "")).startswith(
        "torchvision.transforms.v2"
    )


def _used_by(function: object) -> list[object]:
    if not inspect.isfunction(function):
        return []
    names = inspect.getclosurevars(function)
    return [*names.nonlocals.values(), *names.globals.values()]


def _usual_form(function: object) -> Form:
    # torchvision's v2 transforms hand arrays back untouched, without a word.
    parts = [function, *(function.modules() if hasattr(function, "modules") else ())]
    modules = {kind.__module__ for part in parts for kind in type(part).__mro__} | {getattr(function, "__module__", "")}
    packages = {str(module).partition(".")[0] for module in modules}
    return "pil" if "torchvision" in packages else "tensor" if "torch" in packages else "numpy"


def _as_form(image: Array, form: Form) -> Any:
    if form == "numpy":
        return image
    if form == "pil" and image.dtype == np.uint8:  # Pillow has no float colour images
        return Pillow.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    import torch

    return torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)


def _as_array(result: Any) -> Array:
    if isinstance(result, Pillow.Image):
        result = np.array(result)
    elif hasattr(result, "detach"):
        result = (result.movedim(0, -1) if result.ndim == 3 else result).detach().numpy()
    if not isinstance(result, np.ndarray) or result.ndim not in (2, 3):
        found = f"the shape {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
        raise TypeError(f"the function must return one image, as an array, Pillow image or tensor, not {found}")
    return np.require(np.atleast_3d(result), requirements=["C", "W"])
