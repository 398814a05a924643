"""The batch: what stages work on, and what the trainer gets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfeed.pipelines.pixels.lazy import Change, DeferredImages
from shardfeed.pipelines.pixels.lazy import Image as Image
from shardfeed.pipelines.pixels.moves import Size
from shardfeed.pipelines.workers.stats import Costs
from shardfeed.samplers.plan import Layout
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE

Fields = str | Sequence[str] | None  # None stands for all that apply

_NO_LAYOUT = Layout(np.empty(0, int), np.empty(0, int))


class Batch(dict[str, Any]):
    """A dict with an entry for each field, and for `key`, `identity` and `label`.

    In a stage, an image field is a list of NumPy arrays, height × width × channels. The trainer gets tensors.
    Scenes and lanes reach the trainer with two leading dimensions, but a stage sees their samples in one flat list.
    """

    def __init__(self, *args: Any, **entries: Any) -> None:
        super().__init__(*args, **entries)
        self.kinds: dict[str, str] = {}  # of the fields that have been decoded
        self.epoch = self.step = 0
        self.layout = _NO_LAYOUT
        self.sizes: dict[str, list[Size]] = {}  # of pictures before decoding, and of those that boxes belong to
        self.costs = Costs()
        self.max_record_size = DEFAULT_MAX_RECORD_SIZE
        # What is being worked on, so that an error can name it.
        self.stage = ""
        self.current: int | None = None

    @property
    def planned_size(self) -> Size | None:
        """(height, width), if the sampler planned one for this step."""
        return self.layout.size

    def realise(self) -> None:
        """Do the work that the ready-made stages have put off, so that image fields are plain lists."""
        for name, value in self.items():
            if isinstance(value, DeferredImages):
                self[name] = [image if image.flags.writeable else image.copy() for image in value]

    def note(self, name: str, values: NDArray[Any]) -> None:
        """Tell the trainer what a stage drew for each lane. `values` has one a sample. Other batches get nothing."""
        if self.layout.lasting and self.layout.shape:
            self[name] = np.ascontiguousarray(values[:: self.layout.shape[1]])
            self.layout = self.layout._replace(of_groups=self.layout.of_groups | {name})

    def image_fields(self, fields: Fields = None) -> list[str]:
        present = [name for name, kind in self.kinds.items() if kind == "image" and name in self]
        if not present:
            raise ShardfeedError("The batch has no decoded images. Put sf.Decode() before the stages that need them.")
        names = field_names(fields, present)
        if unknown := [name for name in names if name not in present]:
            raise ShardfeedError(f"There is no image field {unknown[0]!r}. The batch has {listed(present)}.")
        return names

    def images(self, fields: Fields = None, where: NDArray[np.bool_] | None = None) -> Iterator[Image]:
        """Each image of the chosen fields and samples, to be changed in place."""
        return (images[sample] for name in self.image_fields(fields) for images, sample in self._places(name, where))

    def update_images(self, change: Change, fields: Fields = None, where: NDArray[np.bool_] | None = None) -> "Batch":
        """Replace each image of the chosen fields and samples by `change(image, sample)`."""
        for name in self.image_fields(fields):
            if isinstance(self[name], DeferredImages):
                self[name].add(self.stage, change, where)
            else:
                for images, sample in self._places(name, where):
                    images[sample] = change(images[sample], sample)
        return self

    def to(self, *args: Any, **options: Any) -> "Batch":
        """As `Tensor.to`, for every tensor. A dtype applies to floating-point tensors only, as in `Module.to`."""

        def moved(tensor: Any) -> Any:
            if tensor.is_floating_point():
                return tensor.to(*args, **options)
            device = tensor.new_empty(0).to(*args, **options).device
            return tensor.to(device, non_blocking=options.get("non_blocking", False))

        return self.map_tensors(moved)

    def cpu(self) -> "Batch":
        return self.map_tensors(lambda tensor: tensor.cpu())

    def detach(self) -> "Batch":
        return self.map_tensors(lambda tensor: tensor.detach())

    def requires_grad_(self, requires_grad: bool = True) -> "Batch":
        """Set the flag on every floating-point tensor."""
        self.map_tensors(lambda tensor: tensor.is_floating_point() and tensor.requires_grad_(requires_grad))
        return self

    def map_tensors(self, change: Callable[[Any], Any]) -> "Batch":
        from torch import Tensor

        return self.with_entries({name: _map_tensors(change, value, Tensor) for name, value in self.items()})

    def with_entries(self, entries: dict[str, Any]) -> "Batch":
        """A batch of the same step with other entries."""
        batch = Batch(entries)
        batch.kinds, batch.epoch, batch.step, batch.costs = dict(self.kinds), self.epoch, self.step, self.costs
        batch.layout, batch.sizes, batch.max_record_size = self.layout, self.sizes, self.max_record_size
        return batch

    def _places(self, name: str, where: NDArray[np.bool_] | None) -> Iterator[tuple[list[Image], int]]:
        if not isinstance(self[name], list):  # they are deferred, or a stage has stacked them
            self[name] = list(self[name])
        images = self[name]
        for self.current in range(len(images)) if where is None else np.flatnonzero(where).tolist():
            yield images, self.current
        self.current = None


def field_names(fields: Fields, default: Sequence[str]) -> list[str]:
    return list(default if fields is None else [fields] if isinstance(fields, str) else dict.fromkeys(fields))


def _map_tensors(change: Callable[[Any], Any], value: Any, tensor: type) -> Any:
    if isinstance(value, list):
        return [_map_tensors(change, item, tensor) for item in value]
    return change(value) if isinstance(value, tensor) else value
