from collections.abc import Mapping
from dataclasses import KW_ONLY

import numpy as np

from shardfeed.kinds.events import BOXES
from shardfeed.kinds.kind import decode_member
from shardfeed.pipelines.batch import Batch, Fields, field_names
from shardfeed.pipelines.engine.draws import Draws
from shardfeed.pipelines.engine.stage import fused_stage
from shardfeed.pipelines.pixels.lazy import DeferredEvents, DeferredImages, undecodable
from shardfeed.samplers.plan import ANCHOR, WITHHELD
from shardfeed.shards.errors import DataError, ShardfeedError, check_integer, listed
from shardfeed.shards.format.fields import METADATA

ENCODED = "encoded "  # before a field's kind, until it is decoded
_OPTIONAL_KINDS = ("text", "json", "bytes")  # they stay lists, which can hold None


@fused_stage
class Decode:
    """Turn members into values: images into RGB, the other kinds into arrays, text or JSON.

    Only the members of `fields` are read from storage. The default is every field but "json", the sample's KEY.json.

    `resolution=256` reads the field "r256" and calls it "image", beside any `fields` that are named. A mapping such as
    `{0: 64, 10: 128}` gives the resolution from each of those epochs on.
    """

    fields: Fields = None
    _: KW_ONLY
    resolution: int | Mapping[int, int] | None = None

    def __post_init__(self) -> None:
        if self.resolution is not None and 0 not in self._schedule():
            raise ShardfeedError(f"resolution={self.resolution!r} gives none for epoch 0. Add one, as in {{0: 64}}.")

    def chosen(self, kinds: Mapping[str, str], epoch: int) -> list[str]:
        """Which of a release's fields to read."""
        present = sorted(int(name[1:]) for name in kinds if name[0] == "r" and name[1:].isdecimal())
        if absent := [side for side in self._schedule().values() if side not in present]:
            remedy = "Choose one of them" if present else "Convert with --resize to store some"
            raise ShardfeedError(f"There is no resolution {absent[0]}: the release has {listed(present)}. {remedy}.")
        names = self._names(kinds, epoch)
        if unknown := [name for name in names if name not in kinds]:
            raise ShardfeedError(f"Decode asks for the field {unknown[0]!r}, but the release has {listed(kinds)}.")
        return list(names)

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        for stored, name in self._names(batch.kinds, batch.epoch).items():
            if batch.kinds.get(stored, "").startswith(ENCODED):
                for each in (stored, WITHHELD + stored, ANCHOR + stored):
                    if batch.kinds.get(each, "").startswith(ENCODED):
                        _decode(batch, each)
                if name != stored:
                    batch[name], batch.kinds[name] = batch.pop(stored), batch.kinds.pop(stored)
        return batch

    def _schedule(self) -> dict[int, int]:
        given = self.resolution
        pairs = given.items() if isinstance(given, Mapping) else [] if given is None else [(0, given)]
        return {check_integer("An epoch", epoch, 0): check_integer("resolution", side) for epoch, side in pairs}

    def _names(self, kinds: Mapping[str, str], epoch: int) -> dict[str, str]:
        """Each stored field, and its name in the batch."""
        if not (schedule := self._schedule()):
            return {name: name for name in field_names(self.fields, [name for name in kinds if name != METADATA])}
        side = schedule[max(start for start in schedule if start <= epoch)]
        return {name: name for name in field_names(self.fields, ())} | {f"r{side}": "image"}


def _decode(batch: Batch, name: str) -> None:
    kind = batch.kinds[name] = batch.kinds[name].removeprefix(ENCODED)
    values, keys, blank = batch[name], batch.get(f"{name}_key", batch["key"]), batch.layout.blank
    if kind not in _OPTIONAL_KINDS and kind != "boxes":
        for sample, data in enumerate(values):
            if data is None and not (blank is not None and blank[sample]):
                raise ShardfeedError(
                    f"Sample {keys[sample]} has no {name!r}. Leave that field out of Decode(fields=...), "
                    f'or such samples out of the data: data.select(data.index["{name}_size"].is_valid()).'
                )
    if kind == "image":
        batch[name] = DeferredImages(name, values, batch.sizes[name], keys, batch.stage, batch.costs.seconds)
        return
    if kind == "events":
        batch[name] = frames = DeferredEvents(name, values, batch.sizes[name], keys, batch.stage, batch.costs.seconds)
        frames.limit = batch.max_record_size
        if "is_reversed" in batch:
            frames.blank, frames.backwards = (
                blank,
                np.repeat(batch["is_reversed"], len(values) // len(batch["is_reversed"])),
            )
        return
    for sample, data in enumerate(values):
        try:
            values[sample] = None if data is None else decode_member(kind, data, batch.max_record_size)
        except DataError as error:
            raise undecodable(name, keys, sample, error) from None
    if kind == "boxes":
        usual = np.empty(0, BOXES) if batch.layout.lasting else np.empty((0, 4), np.float32)
        none = next((boxes[:0] for boxes in values if boxes is not None), usual)
        batch[name] = [none if boxes is None else boxes for boxes in values]
    elif blank is not None and kind not in _OPTIONAL_KINDS:
        real = next(value for value in values if value is not None)
        batch[name] = [
            np.zeros_like(real)[()] if is_blank else value for value, is_blank in zip(values, blank, strict=True)
        ]
