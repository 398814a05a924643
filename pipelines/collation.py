"""Stacking a batch's lists into arrays, in memory that the caller provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..shards.errors import ShardfeedError
from .batch import Batch

Write = Callable[[Any, NDArray[Any]], object]  # puts an item into its place in the stack


@dataclass(frozen=True)
class Stack:
    """An array that is yet to be written."""

    items: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    write: Write | None = None  # in place of a plain copy

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def into(self, out: NDArray[Any]) -> NDArray[Any]:
        if self.write:
            for item, place in zip(self.items, out, strict=True):
                self.write(item, place)
        elif isinstance(self.items, list):
            np.stack(self.items, out=out)
        else:
            out[...] = self.items
        return out


def collate(batch: Batch, float_writers: Mapping[str, Write]) -> Batch:
    """The batch with a `Stack` for each list of arrays. `float_writers` write their fields' stacks as float32."""
    entries: dict[str, Any] = {}
    for name, value in batch.items():
        kind = batch.kinds.get(name)
        if kind == "image":
            value = [np.atleast_3d(image) for image in value]
        if isinstance(value, list) and value:
            if all(isinstance(item, np.ndarray) and item.ndim for item in value):
                if kind or len({item.shape for item in value}) == 1:
                    value = _stack(name, value, batch, float_writers.get(name))
            elif kind != "json" and all(isinstance(item, int | float | np.number | np.bool_) for item in value):
                value = np.array(value)
        entries[name] = value
    return batch.with_entries(entries)


def _stack(name: str, items: list[NDArray[Any]], batch: Batch, float_writer: Write | None) -> Stack:
    shape = items[0].shape
    for sample, item in enumerate(items):
        if item.shape != shape:
            keys = batch["key"] if len(batch.get("key", ())) == len(items) else range(len(items))
            remedy = "sf.Resize((height, width))" if batch.kinds[name] == "image" else "a stage that pads or crops them"
            raise ShardfeedError(
                f"The field {name!r} cannot be stacked, because its sizes differ: sample {keys[0]} is "
                f"{'×'.join(map(str, shape))} and sample {keys[sample]} is {'×'.join(map(str, item.shape))}. "
                f"Add {remedy} to the stages."
            )
    if float_writer:
        return Stack(items, (len(items), *shape), np.dtype(np.float32), float_writer)
    return Stack(items, (len(items), *shape), np.result_type(*{item.dtype for item in items}))
