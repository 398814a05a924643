"""Which kind a member is: the one that the user has declared, or what its name and content make plain."""

import functools
import re
from collections.abc import Mapping
from typing import Any, TypeGuard

from shardfeed.shards.codecs import image_info
from shardfeed.shards.errors import ShardfeedError, listed, quoted
from shardfeed.shards.format.fields import KINDS_IN_JSON

from .boxes import LAYOUTS, Boxes
from .cameras import PointMap
from .depth import Depth, DepthImage
from .image import AS_STORED, UPRIGHT, Image
from .kind import Kind
from .mask import Mask, MaskStack
from .objects import Objects
from .raster import Raster
from .table import KINDS

# What users call depth is an image's own values. Stored, that name means CO3D's float16 bits.
FLOAT16_DEPTH = "float16_depth"
PLAIN_BOXES = "boxes:xywh"  # spelt out, so that boxes which reach past their picture raise no doubt
_STORED_AS = {FLOAT16_DEPTH: Depth.name, UPRIGHT: Image.name, AS_STORED: Image.name}
_STORED_AS |= {PLAIN_BOXES: Boxes.name, "boxes:fractions": "boxes:xywh:fractions"}
_STORED_AS |= {f"{Objects.name}:{layout}": Objects.name for layout in LAYOUTS}  # the form of the source's boxes


def _declarable() -> set[str]:
    return {*KINDS, *_STORED_AS} - {PointMap.name, DepthImage.name, MaskStack.name}


def checked_declarations(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise ShardfeedError(f'kind must map fields to kinds, as in {{"seg": "mask"}}, not {quoted(given)}.')
    if unknown := [kind for kind in given.values() if kind not in _declarable()]:
        remedy = f"Choose one of {listed(sorted(_declarable()), 40)}, or define it with sf.register_kind"
        raise ShardfeedError(f"There is no kind {quoted(unknown[0])}. {remedy}.")
    return {str(field): str(given[field]) for field in sorted(given)}


def declared_kind(name: str, is_image_file: bool) -> Kind:
    if name == Depth.name and is_image_file:
        return KINDS[DepthImage.name]
    return KINDS[_STORED_AS.get(name, name)]


def layout_in(declared: str) -> str | None:
    """Return the form of boxes that a declaration such as "objects:xyxy" names."""
    return declared.partition(":")[2] or None


def as_declared(kind: str, is_image_file: bool) -> str:
    """Return the name by which a stored kind is declared. It is the inverse of `declared_kind`."""
    if kind == Depth.name and is_image_file:
        return FLOAT16_DEPTH
    return Depth.name if kind == DepthImage.name else kind


def kind_of_image(field: str, data: bytes, info: image_info.ImageInfo) -> Kind:
    """Return a mask or depth if the name says so, a raster if an image would lose its meaning, and else an image."""
    named = kind_named_in(field)
    if info.by_pillow and info.bands == 1:
        if isinstance(named, Mask) and (info.plane or (info.extension == "jpg" and image_info.describe(data).plane)):
            return named
        if isinstance(named, Depth) and info.deep:
            return KINDS[DepthImage.name]
    exact = info.excess or (info.sixteen_bits and isinstance(named, Raster | Depth))
    return KINDS[Raster.name if exact else Image.name]


@functools.lru_cache(256)
def kind_named_in(field: str) -> Kind | None:
    """Return the kind that a field's name suggests. The last word counts most: `depth_mask` is a mask."""
    words = reversed(re.findall("[a-z]+", field))
    kinds = [kind for kind in KINDS.values() if kind.name != DepthImage.name]
    return next((kind for word in words for kind in kinds if word in kind.usual_names), None)


def is_own_json(metadata: object) -> TypeGuard[dict[str, Any]]:
    """Say whether this is a KEY.json that shardfeed has written."""
    return isinstance(metadata, dict) and "source_key" in metadata and isinstance(metadata.get("images"), dict)


def lists_in_json(metadata: object) -> list[str]:
    """Return the fields that a KEY.json of shardfeed's own describes as lists of pictures."""
    described = metadata["images"].items() if is_own_json(metadata) else ()
    return [field for field, each in described if isinstance(each, dict) and "sizes" in each]


def kinds_in_json(metadata: object) -> dict[str, str]:
    """Return the kinds that a KEY.json of shardfeed's own names, as they would be declared."""
    if not is_own_json(metadata):
        return {}
    said = metadata.get(KINDS_IN_JSON)
    kinds = {field: kind for field, kind in said.items() if kind in _declarable()} if isinstance(said, dict) else {}
    # Depth that no conversion had to recognise is CO3D's, or comes from a source of the user's own.
    return ({Depth.name: FLOAT16_DEPTH} if Depth.name in metadata["images"] else {}) | kinds
