"""mxnet's RecordIO, as im2rec and InsightFace write it."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfeed.converters.source import Catalog, Damage, Entry, Sample, with_objects
from shardfeed.converters.sources.objects.records import objects_in_labels
from shardfeed.converters.watch import SourceChangedError, Watch
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.storage.store import Store

from .framing import FrameScanner, holds_records, join_parts
from .keys import NO_KEY, Keys, keys_from_ids, keys_from_index
from .records import HEAD_SIZE, HEADER, Records

_EXACT_FLOATS = 2**24
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 64, 64 << 20


@dataclass(frozen=True)
class RecordIOSource:
    store: Store
    name: str
    format = "recordio"

    def catalog(self) -> Catalog:
        index_name = self.name.rpartition(".")[0] + ".idx"
        watch = Watch()
        stat, index_stat = watch.stat(self.store, self.name), watch.stat(self.store, index_name)
        if not stat or not stat.size:
            raise ShardfeedError(f"{self.store.where(self.name)} is {'empty' if stat else 'missing'}. Check the path.")
        records = Records(FrameScanner(self.store, self.name, stat.size, HEAD_SIZE))
        if index_stat:
            keys = keys_from_index(self.store.stream(index_name), index_name, records.offsets, records.ids)
        else:
            keys = keys_from_ids(records.ids)
        return watch.vouch(_Cataloguer(records, keys, index_name, stat.size).catalog())

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        for some in _in_lots(entries):
            frames = self.store.read_spans([(self.name, entry["_offset"], entry["size"]) for entry in some])
            for entry, framed in zip(some, frames, strict=True):
                if holds_records(framed):
                    yield Damage(entry["source_key"], "the record's length is wrong, and takes in those after it")
                    continue
                try:
                    data = join_parts(framed)
                    count, label, _, _ = HEADER.unpack_from(data)
                    labels = struct.unpack_from(f"<{count}f", data, HEADER.size) if count else ()
                except (DataError, struct.error):  # the catalog found this record sound
                    raise SourceChangedError.of(self.store.where(self.name)) from None
                image = data[HEADER.size + 4 * count :]
                if "_has_objects" in entry:
                    yield with_objects(Sample({"image": image}), objects_in_labels(labels))
                    continue
                if entry["identity"] is None:
                    labels = labels or (label,)
                elif entry["_label"] != (labels[0] if labels else label):
                    raise SourceChangedError.of(self.store.where(self.name))
                metadata = {"labels": [x if math.isfinite(x) else None for x in labels]} if labels else {}
                yield Sample({"image": image}, metadata)


def _in_lots(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    lot, size = [], 0
    for entry in entries:
        lot.append(entry)
        size += entry["size"]
        if len(lot) == _RECORDS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield lot
            lot, size = [], 0
    yield lot


class _Cataloguer:
    """Decides which records are images, which are InsightFace's bookkeeping, and which are damage."""

    def __init__(self, records: Records, keys: Keys, index_name: str, file_size: int) -> None:
        self._records, self._keys, self._index_name, self._file_size = records, keys, index_name, file_size
        self._damage, self._warnings = keys.damage, keys.warnings

    def catalog(self) -> Catalog:
        records, keys = self._records, self._keys.keys
        rows = np.flatnonzero(self._sound() & ~self._bookkeeping())
        rows = rows[np.argsort(keys[rows], kind="stable")]
        repeated = np.flatnonzero(np.diff(keys[rows]) == 0) + 1
        for row in rows[repeated]:
            self._damage.append(Damage(str(keys[row]), f"a second record has this key, at byte {records.offsets[row]}"))
        rows, identities = self._identities(np.delete(rows, repeated))
        columns = {
            "source_key": pa.array(keys[rows]).cast(pa.string()),
            "size": records.sizes[rows],
            "identity": identities,
            "_offset": records.offsets[rows],
            "_label": records.labels[rows],
        }
        if records.all_boxes and records.some_box:
            columns["_has_objects"] = pa.nulls(len(rows))
        return Catalog(pa.table(columns), self._damage, self._warnings)

    def _sound(self) -> NDArray[np.bool_]:
        """The whole records that have keys. All others are noted as damage."""
        records, keys = self._records, self._keys.keys
        sound: NDArray[np.bool_] = keys != NO_KEY
        for row in np.flatnonzero(~sound & ~records.is_range).tolist():
            if row not in records.faults:
                reason = f"no key leads to this record (id {records.ids[row]}); without {self._index_name}, one would"
                self._damage.append(Damage(f"byte {records.offsets[row]}", reason))
        for row, fault in records.faults.items():
            self._damage.append(Damage(str(keys[row]) if sound[row] else f"byte {records.offsets[row]}", fault))
            sound[row] = False
        for key, offset in zip(self._keys.lost.tolist(), self._keys.lost_offsets.tolist(), strict=True):
            where = "past the end of the .rec" if offset >= self._file_size else "where no record begins"
            self._damage.append(Damage(str(key), f"{self._index_name} puts it {where}"))
        return sound

    def _bookkeeping(self) -> NDArray[np.bool_]:
        """InsightFace's record 0 and identity ranges: two labels and no payload, at keys outside the images'."""
        records, keys = self._records, self._keys.keys
        images = keys[(keys != NO_KEY) & ~records.is_range]
        header = np.flatnonzero(records.is_range & (keys == 0))
        first = float(records.labels[header[0]]) if len(header) else math.nan
        if not 1 <= first < 2**62:
            first = int(images.max(initial=0)) + 1
        elif first >= _EXACT_FLOATS:
            first *= 1 - 1 / _EXACT_FLOATS  # it may have been rounded up
        else:
            self._check_complete(int(first), records.range_ends.get(int(header[0]), first))
        bookkeeping: NDArray[np.bool_] = records.is_range & ((keys == 0) | (keys >= first))
        return bookkeeping

    def _check_complete(self, first_range: int, ranges_end: float) -> None:
        """Record 0 says how many keys there are, which shows a file that was cut between two records."""
        keys = np.concatenate([self._keys.keys, self._keys.lost])
        missing = first_range - 1 - np.count_nonzero((keys > 0) & (keys < first_range))
        last = int(keys.max())
        if missing > 0 and last + 1 < min(first_range, ranges_end):
            reason = f"record 0 promises images up to key {first_range - 1}, but the file ends before this one"
            self._damage.append(Damage(str(last + 1), reason))
        elif missing > 0 and not self._damage:
            self._warnings.append(
                f"Record 0 counts {first_range - 1:,} images, but {missing:,} of those keys were never written."
            )

    def _identities(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], pa.Array]:
        labels = self._records.labels[rows]
        with np.errstate(invalid="ignore"):
            whole = (labels == np.floor(labels)) & (np.abs(labels) < 2**62)
        if self._records.all_boxes and self._records.some_box:
            return rows, pa.nulls(len(rows), pa.int64())
        if len(rows) and (self._records.all_flags or np.count_nonzero(whole) <= len(rows) / 2):
            what = "are a flag for each class" if self._records.all_flags else "are not whole numbers"
            self._warnings.append(
                f'The labels {what}, so samples get no identity. They are kept as "labels" in KEY.json.'
            )
            return rows, pa.nulls(len(rows), pa.int64())
        for row in rows[~whole]:
            reason = f"its label {self._records.labels[row]} is not a whole number, as the others are"
            self._damage.append(Damage(str(self._keys.keys[row]), reason))
        identities = labels[whole].astype(np.int64)
        if rounded := np.count_nonzero(np.abs(identities) >= _EXACT_FLOATS):
            self._warnings.append(
                f"{rounded:,} labels are 2^24 or more. RecordIO keeps labels as float32, which rounds such numbers, "
                "so different identities may have become one when the file was written."
            )
        return rows[whole], pa.array(identities)
