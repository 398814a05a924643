"""Event-camera recordings as RVT and LEOD preprocess Gen1 and Gen4: frames in HDF5, and boxes in labels.npz."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.watch import Watch, readable, unreadable
from shardfeed.kinds.boxes import BOX_RECORD
from shardfeed.kinds.events import events_member
from shardfeed.shards.codecs import arrays, image_info
from shardfeed.shards.errors import DataError, ShardfeedError, listed
from shardfeed.shards.system.sizes import check_unpacked

from .folders import portable

_FRAMES, _LABELS = "event_representations_v2", "labels_v2/labels.npz"
_FULL, _HALF = "event_representations.h5", "event_representations_ds2_nearest.h5"


def is_layout(root: Path) -> bool:
    """It looks at only a few entries, since a folder of images may have millions."""
    level = [root]
    for _ in range(3):
        if any((folder / _FRAMES).is_dir() for folder in level):
            return True
        level = [each for folder in level for each in islice(folder.glob("[!.]*/"), 8)]
    return False


def recordings(root: Path) -> list[Path]:
    """`root` is a recording, a split's folder, or holds the splits."""
    for depth in ("", "*/", "*/*/"):
        if found := {path.parent for path in root.glob(depth + _FRAMES)}:
            found |= {path.parents[1] for path in root.glob(depth + _LABELS)}  # those without frames are damage
            return sorted(found, key=lambda path: portable(str(path)))
    return []


@dataclass(frozen=True)
class EventsSource:
    """A recording is a group. `variant` is the path of the frames' file within it."""

    root: Path
    variant: str
    reading: Reading
    format = "events"
    arrays_are_sound = True

    @classmethod
    def at(cls, root: Path, reading: Reading) -> "EventsSource":
        files = (path for each in recordings(root) for path in each.glob(f"{_FRAMES}/*/*"))
        present = {(path.parent.name, path.name) for path in files if path.name in (_FULL, _HALF)}
        names = sorted({name for name, _ in present})
        if not names:
            raise ShardfeedError(f"{root} holds no RECORDING/{_FRAMES}/NAME/{_FULL}. Check the path.")
        if (name := reading.representation or (names[0] if len(names) == 1 else None)) not in names:
            raise ShardfeedError(f"{root} has the representations {listed(names)}. Choose one with --representation.")
        if reading.half_resolution and (name, _HALF) not in present:
            raise ShardfeedError(f"--half-resolution needs {_HALF}, which {root} does not have. Leave it out.")
        half = reading.half_resolution or (name, _FULL) not in present
        return cls(root, f"{_FRAMES}/{name}/{_HALF if half else _FULL}", reading)

    def catalog(self) -> Catalog:
        watch, catalog, tables = Watch(), Catalog(pa.table({})), []
        for group, folder in enumerate(recordings(self.root)):
            path = folder.relative_to(self.root)
            try:
                tables.append(self._entries(folder, group, watch))
            except DataError as error:
                catalog.damage.append(Damage(portable(str(path)), str(error)))
        if tables:
            catalog.entries = pa.concat_tables(tables, promote_options="default")
        return watch.vouch(catalog)

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        for path, some in groupby(entries, lambda entry: entry["_folder"]):
            folder = self.root / os.fsdecode(path)
            with self._frames(folder) as frames:
                boxes = self._boxes(folder, frames.shape)
                for entry in some:
                    try:
                        fields = {"events": events_member(frames[entry["position"]])}
                    except OSError as error:
                        if error.errno:
                            raise unreadable(folder / self.variant, error) from None
                        yield Damage(entry["source_key"], f"the frame is corrupt ({error})")
                        continue
                    if (own := boxes.get(entry["position"])) is not None:
                        fields["boxes"] = arrays.encode(own, "boxes")._replace(dtype=None)
                    yield Sample(fields)

    def _entries(self, folder: Path, group: int, watch: Watch) -> pa.Table:
        for path in (folder / self.variant, *self._label_files(folder)):
            try:
                watch.size_of(str(path))
            except DataError as error:
                raise DataError(f"{path.name}: {error}") from None
        with self._frames(folder) as frames:
            count, size = len(frames), frames.id.get_storage_size()
            positions = np.arange(count)
            labelled = np.isin(positions, list(self._boxes(folder, frames.shape)))
        path = folder.relative_to(self.root)
        *split, name = [portable(part) for part in path.parts or [folder.name]]
        prefix = "/".join([*split, name])
        columns = {
            "source_key": pa.array([f"{prefix}/{position}" for position in range(count)], pa.string()),
            "size": np.full(count, size // max(count, 1)),
            "group": np.full(count, group),
            "position": positions,
            "recording": pa.repeat(name, count),
            "labelled": labelled,
            "_folder": pa.repeat(os.fsencode(path), count),
        }
        if (file := (folder / self.variant).with_name("timestamps_us.npy")).exists():
            watch.size_of(str(file))
            if (times := self._load(file)).shape != (count,) or times.dtype.kind not in "iu":
                raise DataError(f"{file.name} does not have a whole number for each of the {count:,} frames")
            columns["timestamp"] = times.astype(np.int64)
        return pa.table(columns | ({"split": pa.repeat(split[0], count)} if split else {}))

    @contextmanager
    def _frames(self, folder: Path) -> Iterator[Any]:
        try:
            import h5py
            import hdf5plugin  # noqa: F401 (it registers Blosc)
        except ImportError:
            raise ShardfeedError("Event recordings need h5py. Install shardfeed with the extra [events].") from None
        try:
            file = h5py.File(folder / self.variant, "r", locking=False)
        except OSError as error:
            if error.errno:
                raise unreadable(folder / self.variant, error) from None
            raise DataError(f"the HDF5 file is cut or corrupt ({error})") from None
        limits = self.reading.limits
        with file:
            # HDF5 can refer to other files, which a source must not make us read.
            frames = file["data"] if isinstance(file.get("data", getlink=True), h5py.HardLink) else None
            sound = isinstance(frames, h5py.Dataset) and not frames.external and not frames.is_virtual
            if frames is None or not sound or frames.ndim != 4 or frames.dtype.kind not in "biuf":
                raise DataError("the HDF5 file does not hold `data` of frames × channels × height × width")
            image_info.check_pixels(frames.shape[3], frames.shape[2] * frames.shape[1], limits.max_pixels)
            check_unpacked(frames.dtype.itemsize * math.prod(frames.chunks or frames.shape[1:]), limits.max_record_size)
            yield frames

    def _load(self, path: Path) -> Any:
        try:
            with readable(path):
                return arrays.decode(path.read_bytes(), self.reading.limits.max_record_size)
        except (DataError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"{path.name} cannot be read ({error})") from None

    def _label_files(self, folder: Path) -> list[Path]:
        files = [folder / _LABELS, (folder / self.variant).with_name("objframe_idx_2_repr_idx.npy")]
        return files if any(map(os.path.lexists, files)) else []

    def _boxes(self, folder: Path, shape: tuple[int, ...]) -> dict[int, NDArray[Any]]:
        """By frame, in the frames' own pixels."""
        if not (files := self._label_files(folder)):
            return {}
        content, frames = map(self._load, files)
        try:
            given, firsts = content["labels"], content["objframe_idx_2_label_idx"].astype(np.int64)
            boxes = np.zeros(len(given), BOX_RECORD)
            stand_ins = {"objectness": given["class_confidence"], "track_id": -1}
            for name in BOX_RECORD.names or ():
                boxes[name] = stand_ins[name] if name in stand_ins and name not in given.dtype.names else given[name]
        except (LookupError, ValueError, TypeError) as error:
            raise DataError(f"labels.npz lacks a part ({error})") from None
        frames = frames.astype(np.int64)
        ordered = (np.diff(frames, prepend=-1, append=shape[0]) > 0).all() if shape[0] else not len(frames)
        if frames.shape != firsts.shape or not ordered or (np.diff(firsts, prepend=0, append=len(boxes)) < 0).any():
            raise DataError(f"its labels' indices do not fit each other, or its {shape[0]:,} frames")
        _fit(boxes, shape[2:], 2 if self.variant.endswith(_HALF) else 1)
        parts = zip(frames.tolist(), np.split(boxes, firsts)[1:], strict=True)
        return {frame: part[(part["w"] > 0) & (part["h"] > 0)] for frame, part in parts}


def _fit(boxes: NDArray[Any], size: tuple[int, ...], shrink: int) -> None:
    """Clamp to the sensor, and scale to the frames."""
    for corner, extent, side in (("y", "h", size[0]), ("x", "w", size[1])):
        near, far = np.clip([boxes[corner], boxes[corner] + boxes[extent]], 0, side * shrink - 1) / shrink
        boxes[corner], boxes[extent] = near, np.minimum(far, side - 1) - near
