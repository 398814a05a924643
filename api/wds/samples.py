"""What can be told of a webdataset sample, decoded or not."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import get_worker_info

from shardfeed.converters.sources.json_columns import field_at
from shardfeed.converters.sources.tree.names import field_of, is_picture, unpacked_suffix
from shardfeed.kinds.boxes import Boxes, is_records
from shardfeed.kinds.depth import Depth
from shardfeed.kinds.images import Images
from shardfeed.kinds.kind import Array, Kind, Picture, Size, Spatial
from shardfeed.kinds.mask import Mask
from shardfeed.kinds.plain import Bytes
from shardfeed.kinds.recognise import (
    declared_kind,
    is_own_json,
    kind_named_in,
    kind_of_image,
    kinds_in_json,
    lists_in_json,
)
from shardfeed.kinds.table import KINDS, kind_of_extension
from shardfeed.kinds.upright import Shown, turns_of
from shardfeed.pipelines.distributed.ranks import Ranks
from shardfeed.samplers.plan import Layout
from shardfeed.samplers.randomness import derive
from shardfeed.shards.codecs import arrays, gzipped, image_info, images, rasters
from shardfeed.shards.codecs.orientation import turned_size
from shardfeed.shards.errors import AmbiguityError, DataError, ShardfeedError
from shardfeed.shards.format.fields import ABSENT, KINDS_IN_JSON, METADATA
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE
from shardfeed.shards.format.picture_lists import PictureFile, list_member, place_in_list

Sample = dict[str, Any]
Getter = str | Callable[[Sample], Any]

IDENTITY = "__identity__"  # in a sample: what a grouping stage has grouped it by

_ROUNDING = 1e-3  # of a level, that dividing by 255 in float32 stays within


class Samples(list[Sample]):
    """One step's samples, with how they make up a batch."""

    layout: Layout


class UndeclaredBoxes(Boxes):
    """Boxes that only their name has shown to be such. They are delivered, but rows of numbers cannot be moved."""

    def __init__(self) -> None:
        super().__init__()
        self.name = "boxes:undeclared"

    def as_plain(self, value: Array, size: Size) -> Array:
        if is_records(value) or not len(value):
            return value
        raise ShardfeedError(
            'The form of "boxes" is not declared, so they cannot be moved. Beside the stages, pass kind={"boxes": '
            '"boxes:xyxy"} for corners, "boxes:xywh" for a corner and a size, or "boxes:cxcywh" for a centre and a '
            'size. Add ":fractions" if they run from 0 to 1.'
        )


def check_sample(sample: Any, who: str) -> None:
    if not isinstance(sample, dict):
        raise ShardfeedError(
            f"{who} needs samples as dicts, whose names tell images from masks and the rest, but got a "
            f'{type(sample).__name__}. Put to_tuple and the like after our stages, as to_tuple("image", "label").'
        )


def members(sample: Sample, declared: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, tuple[Kind, Any]]:
    """Return each field's kind and value, under the names that `shardfeed convert` would give.

    `declared` are the user's kinds, and `stored` those of the index, if there is one.
    """
    lists = _lists_in(sample, {**stored, **declared})
    found: dict[str, tuple[Kind, Any]] = {name: (Images(), _as_list(sample, name, own)) for name, own in lists.items()}
    in_lists = {suffix for own in lists.values() for suffix in own}
    others = {suffix: value for suffix, value in sample.items() if suffix not in in_lists}
    for _, name, kind, value in _each_member(others, (*declared, *stored)):
        found[name] = _final_kind(name, kind, value, sample, declared, stored), value
    return found


def fields_by_member(samples: list[Sample], known: Collection[str]) -> dict[str, str]:
    """Return the field of each member that the samples have, such as "image" for "jpg". `known` are fields."""
    different = {tuple(sample): sample for sample in samples}.values()
    return {suffix: name for sample in different for suffix, name, _, _ in _each_member(sample, known)}


def _each_member(sample: Sample, known: Collection[str]) -> Iterator[tuple[str, str, Kind, Any]]:
    """Yield each member's name in the sample, its field, the kind that it seems to be, and its unpacked value."""
    found: list[str] = []
    for suffix in sorted(name for name in sample if not name.startswith("__")):
        value = sample[suffix]
        lowered = suffix.lower()
        if unpacked_suffix(lowered) != lowered and isinstance(value, bytes):
            value = gzipped.unpack(value, DEFAULT_MAX_RECORD_SIZE) if value.startswith(gzipped.MAGIC) else value
        name, extension = field_of(unpacked_suffix(lowered), found, known)
        kind = kind_of_extension(extension)
        if "." not in suffix and type(kind) is Bytes:  # as after wds.rename, which leaves no extension to go by
            kind = _kind_of_value(suffix, value)
            unknown = type(kind) is Bytes and isinstance(value, bytes) and suffix != "image"
            name = name if unknown or suffix in (*found, "key", "identity") else suffix
        found.append(name)
        yield suffix, name, kind, value


def _lists_in(sample: Sample, kinds: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the suffixes of each list of pictures, in their order. The index, the user or KEY.json names the lists."""
    places = sorted((place, suffix) for suffix in sample if (place := place_in_list(suffix)))
    known = lists_in_json(_metadata(sample)) if places else []
    lists: dict[str, list[str]] = {}
    for (name, _), suffix in places:
        if name in known or kinds.get(name) == Images.name:
            lists.setdefault(name, []).append(suffix)
    return lists


def _as_list(sample: Sample, name: str, suffixes: list[str]) -> bytes:
    if not all(isinstance(sample[suffix], bytes) for suffix in suffixes):
        raise ShardfeedError(
            f"Our stages take the list {name!r} undecoded, but sample {sample.get('__key__')} has it decoded. Put "
            'decode() without "pil" or the like before them, or leave it out.'
        )
    return list_member(PictureFile(sample[each]) for each in suffixes if not each.endswith(f".{ABSENT}")).data


def _kind_of_value(name: str, value: Any) -> Kind:
    if isinstance(value, bytes):
        if name in ("label", "target") and value.strip().removeprefix(b"-").isdigit():
            return KINDS["integer"]
        return KINDS["array" if value.startswith(arrays.MAGIC) else "image" if images.has_signature(value) else "bytes"]
    pixels = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,)
    return KINDS["image" if pixels or isinstance(value, Image.Image) else "bytes"]


def _final_kind(
    name: str, kind: Kind, value: Any, sample: Sample, declared: Mapping[str, str], stored: Mapping[str, str]
) -> Kind:
    """Return the kind that the user, the index or KEY.json declares, or else what a conversion would recognise."""
    is_image = kind.name == "image"
    if name in declared and declared[name] == "raster":  # which may be meant for the colours that it has now
        return KINDS["raster"]
    if name in declared:
        return _as_told(declared[name], name, is_image, value, sample)
    if torch.is_tensor(value):  # an earlier stage has finished with it
        return KINDS["bytes"]
    plain = name == "image" and not (isinstance(value, bytes) and b'"raster"' in _json_bytes(sample))
    if not plain and name not in stored and kind.name not in ("json", "text", "integer"):
        stored = kinds_in_json(_metadata(sample))
    if name in stored:
        return _as_told(stored[name], name, is_image, value, sample)
    if name == Boxes.name and not is_image:
        return UndeclaredBoxes()
    if is_image and isinstance(value, bytes) and value.startswith(rasters.TIFF_SIGNATURES):
        return kind_of_image(name, value, image_info.describe(value))
    if not is_image or not kind_named_in(name):
        return KINDS[name] if name in KINDS and KINDS[name].known_by_name else kind
    if isinstance(value, bytes):
        return kind_of_image(name, value, image_info.describe(value))
    if isinstance(value, Image.Image) and len(value.getbands()) == 1:
        return kind_of_image(name, b"", image_info.described(value))
    if name == Depth.name or isinstance(kind_named_in(name), Mask):
        raise _lost_values(name, sample)
    return kind


def _as_told(told: str, name: str, is_image: bool, value: Any, sample: Sample) -> Kind:
    """Return the kind that is declared so, unless webdataset's decoding has lost the values of a mask or the like."""
    kind = declared_kind(told, is_image)
    if is_image and isinstance(kind, Picture) and kind.name != "image" and has_colours(value):
        raise _lost_values(name, sample)
    return kind


def has_colours(value: Any) -> bool:
    if isinstance(value, Image.Image):
        return len(value.getbands()) > 1
    if torch.is_tensor(value):
        return bool(value.ndim == 3 and len(value) == 3)
    return isinstance(value, np.ndarray) and value.shape[2:] == (3,)


def _lost_values(name: str, sample: Sample) -> ShardfeedError:
    return AmbiguityError(
        f"The {name!r} of sample {sample.get('__key__')} was decoded to colours, which loses its values. Leave it "
        f'undecoded, as decode("pil", only=["jpg"]) does, or pass kind={{"{name}": "image"}}.'
    )


def value_of(sample: Sample, getter: Getter) -> Any:
    """Return a function's answer, a member, or a field of the JSON member; or None."""
    if callable(getter):
        return getter(sample)
    if getter in sample or getter + gzipped.SUFFIX in sample:
        value = sample.get(getter, sample.get(getter + gzipped.SUFFIX))
        if isinstance(value, bytes) and value.startswith(gzipped.MAGIC):
            value = gzipped.unpack(value, DEFAULT_MAX_RECORD_SIZE)
        text = value.decode(errors="replace").strip() if isinstance(value, bytes) else None
        return value if text is None else int(text) if text.removeprefix("-").isdecimal() else text
    return field_at(_metadata(sample), getter)


def names_in(sample: Sample) -> list[str]:
    """Return the names of its members, and of the fields of its JSON member."""
    metadata = _metadata(sample)
    return [*(name for name in sample if not name.startswith("__")), *(metadata if isinstance(metadata, dict) else ())]


def converted_pictures(sample: Sample) -> list[str]:
    """Return the picture fields whose kinds a conversion has decided, if the sample is of shardfeed's own shards."""
    return list(metadata["images"]) if is_own_json(metadata := _metadata(sample)) else []


def _metadata(sample: Sample) -> Any:
    metadata = sample.get(METADATA)
    try:
        return json.loads(metadata) if isinstance(metadata, bytes) else metadata
    except ValueError as error:
        raise ShardfeedError(f"The JSON of sample {sample.get('__key__')} is not valid ({error}).") from None


def _json_bytes(sample: Sample) -> bytes:
    """Return the sample's JSON as bytes. Looking for a word there is much faster than parsing it."""
    metadata = sample.get(METADATA)
    if isinstance(metadata, bytes):
        return metadata
    said = [metadata["images"], metadata.get(KINDS_IN_JSON)] if is_own_json(metadata) else []
    return json.dumps(said, default=str).encode() if said else b""


def label_of(sample: Sample) -> Any:
    """Return the member `cls`, also if it has been renamed to `label`; or None."""
    return next((value_of(sample, name) for name in ("label", "cls", "cls.gz") if name in sample), None)


def identity_of(sample: Sample, getter: Getter | None) -> Any:
    if getter is None and IDENTITY in sample:
        return sample[IDENTITY]
    return value_of(sample, getter or ("cls" if "cls" in sample or "cls.gz" in sample else "identity"))


def with_images_as_bytes(sample: Sample) -> Sample:
    """Return the sample with the images that webdataset has decoded to tensors or floats as arrays of bytes."""
    changed = dict(sample)
    for suffix, value in sample.items():
        if isinstance(value, torch.Tensor | np.ndarray) and value.ndim == 3:
            pixels = value.detach().movedim(0, -1).float().numpy() if isinstance(value, torch.Tensor) else value
            if is_picture(suffix.lower()) or ("." not in suffix and suffix != "npy" and pixels.shape[2] == 3):
                changed[suffix] = pixels.astype(np.uint8, "C") if value.dtype is torch.uint8 else as_pixels(pixels)
    return changed


def as_pixels(value: Any) -> Any:
    """Return a decoded image as an array of its own. Bytes stay as they are."""
    if isinstance(value, Image.Image):
        return images.as_rgb(value)
    if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 3):
        return copy(value)  # a sample may be shown twice, and stages work in place
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim == 3:
        levels = np.rint(value * 255).clip(0, 255)
        if np.abs(value * 255 - levels).max() < _ROUNDING:  # as decode("rgb") and "torchrgb" make them
            return levels.astype(np.uint8, "C")
    raise ShardfeedError(
        'Our stages take images that are undecoded, which is fastest, or as decode("pil"), "rgb8", "rgb" or '
        '"torchrgb" gives them. Put a step that changes them as floats after the stages, or into sf.Map.'
    )


def as_stored(sample: Sample, value: Any) -> tuple[Size, int]:
    """Return an image's stored size, and its EXIF orientation."""
    if isinstance(value, Image.Image):
        return (value.height, value.width), image_info.described(value).orientation
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return value.shape[:2], 1
    try:
        return image_info.size_and_orientation(as_pixels(value))
    except DataError as error:
        raise ShardfeedError(f"The image of sample {sample.get('__key__')} cannot be read: {error}.") from None


def upright_size(sample: Sample, field: str, kind: Kind, value: Any) -> Size:
    size, tag = as_stored(sample, value)
    return turned_size(size, turns_in(sample, {field: (kind, value)}, {field: tag}, {}).get(field, 1))


def turns_in(
    sample: Sample, fields: Mapping[str, tuple[Kind, Any]], tags: Mapping[str, int], declared: Mapping[str, str]
) -> dict[str, int]:
    """Return the orientation to apply to each of these fields that has one. `tags` has those of the images.

    shardfeed's own shards say it in KEY.json. Others get what a conversion would give them.
    """
    if max(tags.values(), default=1) == 1 and b'"turn"' not in _json_bytes(sample):
        return {}
    if is_own_json(metadata := _metadata(sample)) and not any(":" in declared.get(name, "") for name in tags):
        # A Pillow image without its tag has been turned already.
        done = [name for name, tag in tags.items() if tag == 1 and isinstance(fields[name][1], Image.Image)]
        return {name: size["turn"] for name, size in metadata["images"].items() if "turn" in size and name not in done}
    shown = {name: _shown(sample, kind, value) for name, (kind, value) in fields.items() if isinstance(kind, Spatial)}
    try:
        return turns_of(str(sample.get("__key__")), shown, declared)
    except AmbiguityError as error:
        raise ShardfeedError(in_our_words(error)) from None


def in_our_words(error: AmbiguityError) -> str:
    """Return a conversion's message with `kind=` in place of its flags."""
    return re.sub(r"--kind (\w+)=([\w:]+)", r'kind={"\1": "\2"}', str(error))


def _shown(sample: Sample, kind: Kind, value: Any) -> Shown:
    if isinstance(value, bytes) and (value.startswith(arrays.MAGIC) or not kind.from_images):
        value = kind.value_of(value, DEFAULT_MAX_RECORD_SIZE)
    if torch.is_tensor(value):
        return Shown(kind, value=value.numpy())
    if not isinstance(kind, Picture):
        return Shown(kind, value=value)
    if isinstance(value, np.ndarray):
        return Shown(kind, None if isinstance(kind, Mask) and value.ndim > 2 else kind.size_of(value))
    return Shown(kind, *as_stored(sample, value))


def memory_of(sample: Sample) -> int:
    def size(value: Any) -> int:
        if isinstance(value, Image.Image):
            return 4 * value.width * value.height
        return len(value) if isinstance(value, bytes | str) else int(getattr(value, "nbytes", 64))

    return sum(map(size, sample.values()))


def stream_seed(seed: int, passes: int) -> int:
    """Return a seed for this rank, worker and pass. Workers that are new in each epoch differ in torch's seed."""
    worker = get_worker_info()
    return derive(seed, passes, Ranks().find()[0], worker.seed if worker else "")
