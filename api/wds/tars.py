"""A planned step's members, as the samples that webdataset would read from the tars."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from shardfeed.converters.sources.tree.names import field_of, key_and_suffix, unpacked_suffix
from shardfeed.kinds.events import Events, events_member
from shardfeed.pipelines.pixels.decoder import Encoded
from shardfeed.pipelines.stages.batch import StageBatch
from shardfeed.shards.codecs import arrays, gzipped, image_info, images
from shardfeed.shards.format.fields import LIST_KIND, Field, member_suffix
from shardfeed.shards.format.picture_lists import named, pictures_in
from shardfeed.shards.format.tar import BLOCK
from shardfeed.shards.reader import MemberReader, Members
from shardfeed.shards.release import Release

from .samples import Sample

COLUMNS = ("shard", "source_key")  # which `samples` needs in the batch
_SIGNATURES = {b"\xff\xd8\xff": "jpg", b"\x89PNG": "png", arrays.MAGIC: "npy", b"PK": "npz"}
_NAME_LENGTH = 100  # at the start of a tar header

_member_suffix = lru_cache(256)(member_suffix)


@dataclass(frozen=True)
class Tars:
    """What a worker must know of a release, to name its samples and members as the tars do."""

    fields: Mapping[str, Field]
    urls: list[str]  # of the shards
    adopted: bool
    suffixes: dict[str, str]  # of the fields that adopted tars may spell in their own way, such as "jpeg"
    firsts: dict[str, Members]  # one member of each field
    reader: MemberReader  # of those

    @classmethod
    def of(cls, release: Release) -> "Tars":
        manifest = release.manifest
        [table] = release.tables([0])
        firsts = {}
        for name in manifest.fields:
            if (has_it := table.array(f"{name}_size") >= 0).any():
                firsts[name] = release.locate(name, release.find(np.array([table.first + has_it.argmax()])))
        return cls(
            fields=manifest.fields,
            urls=[release.store.where(shard.path) for shard in manifest.shards],
            adopted=manifest.adopted,
            suffixes=_own_suffixes(release, firsts) if manifest.adopted else {},
            firsts=firsts,
            reader=release.reader({int(members.shards[0]) for members in firsts.values()}),
        )

    def samples(self, batch: StageBatch, has_classes: bool) -> list[Sample]:
        """Return the samples of a batch that is not decoded yet. If the data has classes, `cls` is the label."""
        keys = batch["source_key" if self.adopted else "key"]
        samples = [{"__key__": key, "__url__": self.urls[n]} for key, n in zip(keys, batch["shard"], strict=True)]
        backwards = batch.layout.backwards
        for entry, field in batch.fields.items():
            if not field.encoded or entry in batch.layout.hidden:
                continue
            for place, data in enumerate(field.values):
                if data is not None:
                    shown = _reversed(field.encoded, data) if backwards is not None and backwards[place] else data
                    samples[place] |= self._members(entry, field.encoded.field, shown)
        for sample, label in zip(samples, batch["label"].tolist(), strict=True):
            if label >= 0 or has_classes:
                sample.pop("cls.gz", None)
                sample["cls"] = b"%d" % label
        return samples

    def names_of(self, fields: Iterable[str]) -> set[str]:
        """Return these fields' names, and those that their members may have."""
        names = set()
        for name in fields:
            field = self.fields[name]
            names |= {name, self.suffixes.get(name, name)}
            names |= {_member_suffix(name, field.kind, extension)[1:] for extension in field.extensions}
        return names

    def stand_in(self, names: list[str]) -> Sample:
        """Return some members of these fields, for a step that is all padding."""
        found = self.reader.read({name: self.firsts[name] for name in names if name in self.firsts})
        members = (self._members(name, name, data) for name, [data] in found.items() if data is not None)
        return {suffix: data for each in members for suffix, data in each.items()}

    def _members(self, entry: str, name: str, data: bytes) -> Sample:
        if self.fields[name].kind == LIST_KIND:
            return {f"{entry}.{suffix}": file for suffix, file in named(pictures_in(data))}
        return {self._suffix(entry, name, data): data}

    def _suffix(self, entry: str, name: str, data: bytes) -> str:
        if entry == name and name in self.suffixes:
            return self.suffixes[name]
        field = self.fields[name]
        return _member_suffix(entry, field.kind, _extension(data, field.extensions))[1:]


def entries_of(batch: StageBatch, names: list[str]) -> list[Sample]:
    """Return each sample's values of these entries, as `__NAME__`, which webdataset's decoders leave alone."""
    layout = batch.layout
    samples: list[Sample] = [{} for _ in layout.places]
    for name in names:
        values: Any = batch[name]
        if isinstance(values, np.ndarray):
            values = values.tolist() if values.ndim == 1 else list(values)
        if batch.fields[name].of_groups and layout.shape:
            values = [value for value in values for _ in range(layout.shape[1])]
        if isinstance(values, list) and len(values) == len(samples):
            dunder = f"__{name}__"
            for sample, value in zip(samples, values, strict=True):
                sample[dunder] = value
    return samples


def _own_suffixes(release: Release, firsts: dict[str, Members]) -> dict[str, str]:
    """Return the suffix of each field's first member, where that can name all of the field's.

    It can for images of any format, since webdataset decodes those by their content.
    """
    fields, shards = release.manifest.fields, release.manifest.shards
    firsts = {name: each for name, each in firsts.items() if each.shards[0] < len(shards)}  # no other tar is adopted
    spans = [(shards[each.shards[0]].path, int(each.offsets[0]) - BLOCK, _NAME_LENGTH) for each in firsts.values()]
    suffixes = {}
    for name, header in zip(firsts, release.store.read_spans(spans), strict=True):
        _, suffix = key_and_suffix(header.partition(b"\0")[0].decode(errors="replace"), at_first_dot=True)
        readings = [field_of(unpacked_suffix(suffix), taken, fields)[0] for taken in ((), fields.keys() - {name})]
        is_uniform = len(fields[name].extensions) == 1 or set(fields[name].extensions) <= images.EXTENSIONS
        if is_uniform and name in readings:  # a header holds only the start of a very long name
            suffixes[name] = suffix
    return suffixes


def _extension(data: bytes, known: tuple[str, ...]) -> str:
    """Return which of its field's extensions a member has, by its content."""
    if len(known) == 1:
        return known[0]
    fitting = [each for each in known if each.endswith(gzipped.SUFFIX) == data.startswith(gzipped.MAGIC)] or known
    found = next((extension for start, extension in _SIGNATURES.items() if data.startswith(start)), None)
    if found is None and images.EXTENSIONS.issuperset(fitting):
        found = image_info.describe(data).extension
    return next((each for each in fitting if each == found), fitting[0])


def _reversed(encoded: Encoded, data: bytes) -> bytes:
    """Return the member of a frame that is played backwards. Only event frames change, since they hold time bins."""
    if not isinstance(encoded.kind, Events):
        return data
    frame = encoded.kind.reversed_in_time(encoded.kind.value_of(data, encoded.max_record_size))
    return events_member(np.ascontiguousarray(frame)).data
