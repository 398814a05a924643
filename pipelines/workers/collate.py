"""Stacking a batch's lists into arrays, in memory that the caller provides."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfeed.kinds.boxes import as_rows
from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.pixels.lazy import DeferredImages
from shardfeed.pipelines.pixels.native import FLOATS
from shardfeed.pipelines.stages.normalize import Normalize
from shardfeed.samplers.plan import ANCHOR
from shardfeed.shards.errors import ShardfeedError

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


def collate(batch: Batch, normalizers: Mapping[str, Normalize], allocate: Allocate) -> Batch:
    """The batch with its lists of arrays and numbers stacked. `normalizers` write their fields as floats."""
    entries: dict[str, Any] = {}
    for name, value in batch.items():
        kind = batch.kinds.get(name)
        if kind == "boxes":
            entries |= {} if name.startswith(ANCHOR) else _boxes(name, value)
            continue
        if isinstance(value, DeferredImages):
            value = _stack(name, value, batch, normalizers.get(name), allocate)
        elif kind == "image":
            value = _stack(name, [np.atleast_3d(image) for image in value], batch, normalizers.get(name), allocate)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            value, given = allocate(value.shape, value.dtype), value
            value[...] = given
        elif isinstance(value, list) and value:
            if all(isinstance(item, np.ndarray) for item in value):
                if kind or len({item.shape for item in value}) == 1:
                    value = _stack(name, value, batch, None, allocate)
            elif kind != "json" and all(isinstance(item, int | float | np.number | np.bool_) for item in value):
                value = np.array(value)
        entries[name] = value
    batch = batch.with_entries(entries)
    batch.sizes = {}
    return batch


def _boxes(name: str, boxes: list[NDArray[Any]]) -> dict[str, list[NDArray[Any]]]:
    """They stay lists, since their numbers differ. Records become rows of floats, and integer times beside them."""
    if not any(each.dtype.names for each in boxes):
        return {name: boxes}
    return {name: list(map(as_rows, boxes)), f"{name}_t": [each["t"].copy() for each in boxes]}


def _stack(
    name: str, items: list[NDArray[Any]] | DeferredImages, batch: Batch, normalize: Normalize | None, allocate: Allocate
) -> NDArray[Any]:
    out, start = np.empty(0), 0
    for some in items.handfuls() if isinstance(items, DeferredImages) else (item[None] for item in items):
        if start == 0:
            mixed = {each.dtype for each in items} if isinstance(items, list) else {some.dtype}
            dtype = FLOATS[normalize.dtype] if normalize else np.result_type(*mixed)
            out = allocate((len(items), *some.shape[1:]), dtype)
        elif some.shape[1:] != out.shape[1:]:
            keys = batch["key"] if len(batch.get("key", ())) == len(items) else range(len(items))
            remedy = "sf.Resize((height, width))" if batch.kinds[name] == "image" else "a stage that pads or crops them"
            first, other = ("×".join(map(str, each.shape[1:])) for each in (out, some))
            raise ShardfeedError(
                f"The field {name!r} cannot be stacked, because its sizes differ: sample {keys[0]} is {first} "
                f"and sample {keys[start]} is {other}. Add {remedy} to the stages."
            )
        if normalize:
            normalize.write(some, out[start : start + len(some)])
        else:
            out[start : start + len(some)] = some
        start += len(some)
    return out
