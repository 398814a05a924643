from collections.abc import Mapping
from dataclasses import dataclass

from ...shards.errors import DataError, ShardfeedError, listed
from ...shards.fields import METADATA
from ...shards.members import decode_member
from ..batch import Batch, Fields, field_names
from ..deferred import DeferredImages, undecodable
from ..draws import Draws

ENCODED = "encoded "  # before a field's kind, until it is decoded
_OPTIONAL_KINDS = ("text", "json", "bytes")  # they stay lists, which can hold None


@dataclass(frozen=True)
class Decode:
    """Turn members into values: images into RGB, the other kinds into arrays, text or JSON.

    Only the members of `fields` are read from storage. The default is every field but "json", the sample's KEY.json.
    """

    fields: Fields = None

    def chosen(self, kinds: Mapping[str, str]) -> list[str]:
        """Which of these fields to read."""
        names = field_names(self.fields, [name for name in kinds if name != METADATA])
        if unknown := [name for name in names if name not in kinds]:
            raise ShardfeedError(f"Decode asks for the field {unknown[0]!r}, but the release has {listed(kinds)}.")
        return names

    def __call__(self, batch: Batch, random: Draws) -> Batch:
        for name in self.chosen(batch.kinds):
            if not batch.kinds[name].startswith(ENCODED):
                continue
            kind = batch.kinds[name] = batch.kinds[name].removeprefix(ENCODED)
            values, keys = batch[name], batch.get(f"{name}_key", batch["key"])
            if kind not in _OPTIONAL_KINDS and None in values:
                raise ShardfeedError(
                    f"Sample {keys[values.index(None)]} has no {name!r}. Leave that field out of Decode(fields=...), "
                    f'or such samples out of the data: data.select(data.index["{name}_size"].is_valid()).'
                )
            if kind == "image":
                batch[name] = DeferredImages(name, values, keys, batch.stage, batch.costs.seconds)
                continue
            for sample, data in enumerate(values):
                try:
                    values[sample] = None if data is None else decode_member(kind, data)
                except DataError as error:
                    raise undecodable(name, keys, sample, error) from None
        return batch
