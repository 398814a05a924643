"""CO3D-style scenes, listed in `CATEGORY_SPLIT.jgz` files with each frame's path and camera."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardfeed.converters.options import Reading
from shardfeed.converters.source import Catalog, Damage, Entry, Sample
from shardfeed.converters.watch import Watch
from shardfeed.kinds.depth import Depth, depth_member
from shardfeed.kinds.mask import Mask
from shardfeed.shards.codecs import arrays, image_info, images
from shardfeed.shards.errors import DataError, ShardfeedError, quoted
from shardfeed.shards.format.fields import Member
from shardfeed.shards.storage.folder import FolderStore
from shardfeed.shards.storage.retry import Retry
from shardfeed.shards.system.sizes import format_size

from .json_values import parse_json
from .listing import Rows, with_classes
from .split_names import chosen_splits

_COLUMNS = {"source_key": pa.string(), "size": pa.int64(), "group": pa.int64(), "position": pa.int64()}
_COLUMNS |= {"scene": pa.string(), "_identity": pa.string(), "_camera": pa.list_(pa.float64()), "_depth": pa.bool_()}
_COLUMNS |= {"_split": pa.string()}


@dataclass(frozen=True)
class Co3dSource:
    """A scene is a group, and its category the identity. Paths count from the lists' folder, or from `image_root`."""

    lists: list[Path]
    reading: Reading
    retry: Retry
    format = "co3d"
    arrays_are_sound = True

    @property
    def root(self) -> Path:
        return Path(self.reading.image_root or self.lists[0].parent)

    def catalog(self) -> Catalog:
        chosen = chosen_splits({_split_of(path) for path in self.lists}, self.reading)
        rows, watch, damage, scenes = Rows(_COLUMNS), Watch(), [], 0
        for path in (path for path in self.lists if _split_of(path) in chosen):
            for scene, frames in self._scenes(path, watch).items():
                names = [frame.get("filepath") if isinstance(frame, dict) else None for frame in frames]
                masked = list(map(self._has_mask, names))
                is_masked_scene = any(masked)
                for position, (name, frame) in enumerate(zip(names, frames, strict=True)):
                    try:
                        size, depth = self._sizes(name, watch)
                        if depth and is_masked_scene and not masked[position]:
                            raise DataError("it lacks the depth mask that its scene's other frames have")
                        notes = _category_of(path), _camera(frame), depth > 0, _split_of(path)
                        rows.add(name, size + depth, scenes, position, scene, *notes)
                    except DataError as error:
                        damage.append(Damage(name if isinstance(name, str) else f"{scene}[{position}]", str(error)))
                scenes += 1
        if damage and not len(rows):
            raise ShardfeedError(
                f"No frame can be read from {self.root}; of {quoted(damage[0].key)}, {damage[0].reason}. "
                "--image-root must be the folder from which the images' paths start."
            )
        entries = rows.table()
        if 0 < len(with_depth := entries.filter(entries["_depth"])) < len(entries):
            lacking = set(entries["source_key"].to_pylist()) - set(with_depth["source_key"].to_pylist())
            entries, damage = with_depth, damage + [Damage(name, "it has no depth map") for name in sorted(lacking)]
        catalog = with_classes(Catalog(entries, damage), entries, set(map(_category_of, self.lists)))
        catalog.account.classes_from = "the lists' names"
        return watch.vouch(catalog)

    def for_entries(self, entries: pa.Table) -> "Co3dSource":
        return replace(self, lists=self.lists[:1])  # reading needs only the root

    def read(self, entries: Iterable[Entry]) -> Iterator[Sample | Damage]:
        store = FolderStore(self.root, self.retry)
        for entry in entries:
            name, camera = entry["source_key"], np.array(entry["_camera"], np.float32)
            fields: dict[str, bytes | Member] = {"image": store.read(name)}
            fields["intrinsics"] = arrays.encode(camera[:9].reshape(3, 3), "intrinsics")
            fields["extrinsics"] = arrays.encode(camera[9:].reshape(3, 4), "extrinsics")
            try:
                yield Sample(fields | (self._depth(store, name) if entry["_depth"] else {}))
            except DataError as error:
                yield Damage(name, f"depth: {error}")

    def _scenes(self, path: Path, watch: Watch) -> dict[str, list[Any]]:
        limits = self.reading.limits
        try:
            watch.size_of(str(path))
            with gzip.open(path) as file:
                text = file.read(limits.max_record_size + 1)
            if len(text) > limits.max_record_size:
                raise ShardfeedError(
                    f"{path} unpacks to over {format_size(limits.max_record_size)}. Raise --max-record-size to read it."
                )
            scenes = parse_json(text, limits.max_nesting)
        except (DataError, OSError, EOFError, zlib.error) as error:
            raise ShardfeedError(f"{path} cannot be read as gzipped JSON: {error}. Copy it again.") from None
        if not isinstance(scenes, dict) or not all(isinstance(frames, list) for frames in scenes.values()):
            raise ShardfeedError(
                f"{path} does not map scenes to lists of frames with filepath, intri and extri. "
                "CO3D's own frame_annotations.jgz must be brought into that form first."
            )
        return scenes

    def _has_mask(self, name: object) -> bool:
        return isinstance(name, str) and os.path.lexists(os.path.join(self.root, _depth_names(name)[1]))

    def _sizes(self, name: object, watch: Watch) -> tuple[int, int]:
        """Of the image, and of its depth map and mask where it has them."""
        if not isinstance(name, str) or os.path.isabs(name):
            raise DataError("it has no relative filepath")
        beside = [path for each in _depth_names(name) if os.path.lexists(path := os.path.join(self.root, each))]
        has_depth = bool(beside) and beside[0].endswith(".geometric.png")
        return watch.size_of(os.path.join(self.root, name)), sum(map(watch.size_of, beside)) if has_depth else 0

    def _depth(self, store: FolderStore, name: str) -> dict[str, Member]:
        """It is cleaned here, once: that costs more than decoding it."""
        depth_name, mask_name = _depth_names(name)
        stored, fields = store.read(depth_name), {}
        image_info.validate(stored, self.reading.limits.max_pixels)
        depth = np.nan_to_num(Depth().value_of(stored, self.reading.limits.max_record_size), nan=0, posinf=0, neginf=0)
        if store.stat(mask_name):
            stored = store.read(mask_name)
            extension, width, height, *_ = image_info.validate(stored, self.reading.limits.max_pixels)
            if (height, width) != depth.shape:
                raise DataError("its mask has another size")
            depth[images.decode_plane(stored) <= 128] = 0
            fields["mask"] = Member(stored, Mask.name, extension, "uint8", width, height)
        if (limit := np.percentile(depth, 98)) > 0:
            depth[depth > limit] = 0
        return {"depth": depth_member(depth), **fields}


def _depth_names(name: str) -> tuple[str, str]:
    folder, _, file = name.rpartition("/")
    scene = folder.removesuffix("images")
    return f"{scene}depths/{file}.geometric.png", f"{scene}depth_masks/{file.rpartition('.')[0]}.png"


def _camera(frame: dict[str, Any]) -> list[float]:
    try:
        intrinsics, extrinsics = (np.array(frame[name], np.float64) for name in ("intri", "extri"))
        if intrinsics.shape == (3, 3) and extrinsics.shape in ((3, 4), (4, 4)):
            numbers = np.concatenate([intrinsics.ravel(), extrinsics[:3].ravel()])
            if np.isfinite(numbers).all():
                return list(numbers)
    except (KeyError, TypeError, ValueError):
        pass
    raise DataError("it needs intri as 3×3 numbers and extri as 3×4")


def _split_of(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def _category_of(path: Path) -> str:
    return path.stem.rpartition("_")[0] or path.stem
