"""Stacking a batch's lists into arrays, in memory that the caller provides."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfeed.kinds.image import Image
from shardfeed.kinds.table import KINDS
from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.pixels.lazy import LazyPictures
from shardfeed.pipelines.pixels.native import FLOATS
from shardfeed.pipelines.stages.normalize import Normalize
from shardfeed.shards.errors import ShardfeedError

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


def collate(batch: Batch, normalizers: Mapping[str, Normalize], allocate: Allocate) -> Batch:
    """The batch with its lists of arrays and numbers stacked. `normalizers` write their fields as floats."""
    entries: dict[str, Any] = {}
    for name, values in batch.items():
        if name not in batch.layout.hidden:
            stack = partial(_stacked, name, batch, normalizers.get(name), allocate)
            by_kind = name in batch.kinds and not isinstance(values, LazyPictures)
            made = KINDS[batch.kinds[name]].collate(name, values, stack) if by_kind else {name: stack(values)}
            for other in made.keys() - {name} if len(made) > 1 else ():
                batch.check_free(other, f"The field {name!r}")
            entries |= made
    batch = batch.with_entries(entries)
    batch.joined = {name: list(map(len, values)) for name, values in entries.items() if _can_be_joined(values)}
    for name, lengths in batch.joined.items():
        first = entries[name][0]
        batch[name] = np.concatenate(entries[name], out=allocate((sum(lengths), *first.shape[1:]), first.dtype))
    batch.sizes, batch.original_sizes, batch.supplied = {}, [], frozenset()
    return batch


def _can_be_joined(values: Any) -> bool:
    """As boxes can. One array costs the trainer, and a copy to its device, far less than hundreds."""
    if (
        not isinstance(values, list)
        or not values
        or not all(isinstance(each, np.ndarray) and each.ndim for each in values)
    ):
        return False
    return values[0].dtype.kind in "biufc" and len({(each.dtype, each.shape[1:]) for each in values}) == 1


def _stacked(name: str, batch: Batch, normalize: Normalize | None, allocate: Allocate, values: Any) -> Any:
    """As one array, or as they are if they are not arrays or numbers."""
    if isinstance(values, np.ndarray) and not values.dtype.hasobject:
        if name in batch.fields_of(Image) and (normalize or batch.channels_first):
            return _stack(name, list(values), batch, normalize, allocate)
        np.copyto(out := allocate(values.shape, values.dtype), values)
        return out
    items = values if isinstance(values, list) else []
    if items and all(isinstance(item, int | float | np.number | np.bool_) for item in items):
        return np.array(items)
    arrays = bool(items) and all(isinstance(item, np.ndarray) for item in items)
    # A field must stack. What a stage has added may stay a list, if its shapes differ.
    if isinstance(values, LazyPictures) or (arrays and (name in batch.kinds or len({a.shape for a in items}) == 1)):
        return _stack(name, values, batch, normalize, allocate)
    return values


def _stack(
    name: str, items: list[NDArray[Any]] | LazyPictures, batch: Batch, normalize: Normalize | None, allocate: Allocate
) -> NDArray[Any]:
    out, start, shape = np.empty(0), 0, tuple[int, ...]()
    planar = batch.channels_first and name in batch.fields_of(Image)
    for some in items.handfuls() if isinstance(items, LazyPictures) else (item[None] for item in items):
        if start == 0:
            mixed = {each.dtype for each in items} if isinstance(items, list) else {some.dtype}
            dtype = FLOATS[normalize.dtype] if normalize else np.result_type(*mixed)
            shape = some.shape[1:]
            out = allocate((len(items), shape[-1], *shape[:-1]) if planar else (len(items), *shape), dtype)
        elif some.shape[1:] != shape:
            keys = batch["key"] if len(batch.get("key", ())) == len(items) else range(len(items))
            remedy = "sf.Resize((height, width))" if name in batch.fields_of(Image) else "a stage to pad or crop them"
            first, other = ("×".join(map(str, each)) for each in (shape, some.shape[1:]))
            raise ShardfeedError(
                f"The field {name!r} cannot be stacked, because its sizes differ: sample {keys[0]} is {first} "
                f"and sample {keys[start]} is {other}. Add {remedy} to the stages."
            )
        if normalize:
            (normalize.write_planes if planar else normalize.write)(some, out[start : start + len(some)])
        else:
            out[start : start + len(some)] = np.moveaxis(some, -1, 1) if planar else some
        start += len(some)
    return out
