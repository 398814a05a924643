"""From what the user's function returns for a batch to columns and members."""

import gzip
from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from PIL import Image as Pillow

from shardfeed.converters.derived.field_tars import with_size
from shardfeed.kinds.depth import Depth
from shardfeed.kinds.events import Events, events_member
from shardfeed.kinds.image import Image
from shardfeed.kinds.images import Images
from shardfeed.kinds.kind import Array, Kind, Spatial, described, is_numeric
from shardfeed.kinds.mask import Mask
from shardfeed.kinds.plain import Bytes, Integer, Json, NumpyArray, Text
from shardfeed.kinds.recognise import kind_named_in
from shardfeed.kinds.table import KINDS, kind_called
from shardfeed.kinds.video import Video
from shardfeed.shards.codecs import arrays, image_info, images
from shardfeed.shards.errors import DataError, ShardfeedError, quoted, shortened
from shardfeed.shards.format.fields import Member
from shardfeed.shards.format.manifest import DEFAULT_MAX_RECORD_SIZE
from shardfeed.shards.format.writer import compact_json

from .framing import Framing, marks_the_picture

Values: TypeAlias = pa.Array | list[Member | None]  # of one name, for a batch: a column's, or a field's

_IN_NUMPY = (torch.float16, torch.float32, torch.float64)


def by_name(result: object, count: int) -> dict[str, Any]:
    """Return a function's result as an array or a list of `count` values under each name, all in this host's memory."""
    if not isinstance(result, Mapping) or not result:
        raise ShardfeedError(
            f"The function returned {shortened(type(result).__name__)}. It must return a dict with a value for each "
            'sample under each name, such as {"latent": latents}.'
        )
    found = {name: _on_host(values) for name, values in result.items()}
    for name, values in found.items():
        is_one = isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized)
        if is_one or len(values) != count:
            raise ShardfeedError(
                f"The function returned {'one value' if is_one else f'{len(values):,} values'} as {quoted(name)}, for "
                f"a batch of {count:,}. Return one for each sample, with None where there is none."
            )
    return found


def stored_values(
    name: str, values: Any, kind: Kind | None, keys: list[str], framings: Sequence[Framing | None]
) -> Values:
    """Return the values as they are to be stored. With a `kind`, they are a field's."""
    if is_numeric(values) and values.ndim > 1 and (kind is None or kind.name == NumpyArray.name):
        return _stacked_members(values)
    if kind is None and (is_numeric(values) or not any(map(_needs_a_field, values))):
        return _column(name, values)
    members: list[Member | None] = []
    for key, value, framing in zip(keys, values, framings, strict=True):
        try:
            members.append(None if value is None else _member(value, kind or _kind_of(name, value), framing))
        except (ShardfeedError, TypeError, ValueError) as error:
            raise ShardfeedError(f"The {name!r} of sample {key} cannot be stored: {str(error).rstrip('.')}.") from None
    return members


def text_member(text: str) -> Member:
    return Member(text.encode(), Text.name, "txt")


def _on_host(value: Any) -> Any:
    """Return the value with arrays in place of its tensors. NumPy lacks bfloat16, which float32 holds exactly."""
    if isinstance(value, torch.Tensor):
        widened = value.is_floating_point() and value.dtype not in _IN_NUMPY
        value = (value.float() if widened else value).numpy(force=True)
    if isinstance(value, np.ndarray):
        return _on_host(value.tolist()) if value.dtype.kind in "OUST" else value if value.ndim else value[()]
    if isinstance(value, Mapping):
        return {name: _on_host(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range) and not isinstance(value, Member):
        return [_on_host(each) for each in value]
    return value.to_pylist() if isinstance(value, pa.Array | pa.ChunkedArray) else value


def _as_python(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_python(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_python, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _needs_a_field(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(each, dict) for each in value)
    return isinstance(value, np.ndarray | Pillow.Image | bytes | Member | dict)


def _column(name: str, values: Any) -> pa.Array:
    """Return a copy in one of the index's types, where NaN and the infinities are null."""
    try:
        if is_numeric(values):
            wide = {"b": bool, "f": np.float64}.get(values.dtype.kind, np.uint64 if values.dtype == "u8" else np.int64)
            column = pa.array(values.astype(wide))
        else:
            column = pa.array(_as_python(list(values)))
        if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type) or "struct" in str(column.type):
            raise TypeError(f"a column cannot hold {column.type}")
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise ShardfeedError(
            f"The values of {name!r} in one batch are not numbers, text or lists of one type "
            f'({shortened(str(error), 200)}). Give them one, or store them with kind={{"{name}": "json"}}.'
        ) from None
    return pc.if_else(pc.is_finite(column), column, None) if pa.types.is_floating(column.type) else column


def _stacked_members(values: Array) -> Values:
    """All have one header, which takes longer to make than a small array takes to copy."""
    values = np.ascontiguousarray(values)
    first = with_size(arrays.encode(values[0]), values[0])
    header, rest = first.data[: len(first.data) - values[0].nbytes], first[1:]
    return [Member(header + each.tobytes(), *rest) for each in values]


def _kind_of(name: str, value: Any) -> Kind:
    if isinstance(value, Member):
        return kind_called(value.kind)
    if isinstance(value, Pillow.Image):
        is_plane = value.mode == "L" and marks_the_picture(kind_named_in(name))
        if is_plane or value.mode not in ("RGB", "RGBA", "L", "LA", "CMYK"):
            raise DataError(f'a picture of mode {value.mode} may be a mask. Say so with kind={{"{name}": "mask"}}')
        return KINDS[Image.name]
    kinds = {np.ndarray: NumpyArray, bytes: Bytes, str: Text}
    return KINDS[next((kind for cls, kind in kinds.items() if isinstance(value, cls)), Json).name]


def _member(value: Any, kind: Kind, framing: Framing | None) -> Member:
    member = _encoded(value, kind)
    if isinstance(kind, Image):
        return member
    decoded = kind.value_of(member.data, DEFAULT_MAX_RECORD_SIZE)
    kind.check(decoded)
    if marks_the_picture(kind):
        decoded = framing.back(cast(Spatial, kind), decoded) if framing else decoded
        member = arrays.encode(np.ascontiguousarray(decoded), kind.name)
    if isinstance(kind, Mask):  # which is mostly runs of one number
        member = member._replace(data=gzip.compress(member.data, 1, mtime=0), extension="npy.gz")
    return with_size(member, decoded)


def _encoded(value: Any, kind: Kind) -> Member:
    if isinstance(kind, Video):
        raise DataError("videos cannot be computed. Store the frames as an array, or a file with the kind bytes")
    if isinstance(kind, Images):
        raise DataError('a list of pictures cannot be computed. Return one array, and keep it with the kind "array"')
    if isinstance(kind, Image):
        data = value.data if isinstance(value, Member) else value if isinstance(value, bytes) else _png(value)
        info = image_info.validate(data, Pillow.MAX_IMAGE_PIXELS or 2**40)
        return Member(data, kind.name, info.extension, "uint8", info.width, info.height)
    if isinstance(value, Member):
        return Member(value.data, kind.name, value.extension, value.dtype)
    if isinstance(value, bytes):
        is_image_file = kind.from_images and images.has_signature(value)
        usual = "npy" if value.startswith(arrays.MAGIC) else next(iter(kind.extensions), "bin")
        return Member(value, kind.name, image_info.describe(value).extension if is_image_file else usual)
    if isinstance(kind, Json):
        return Member(compact_json(_as_python(value)).encode(), kind.name, "json")
    if isinstance(kind, Text) and isinstance(value, str):
        return text_member(value)
    if isinstance(kind, Integer):
        return Member(str(value).encode(), kind.name, "cls")
    array = np.array(value, np.float32 if isinstance(value, list) and not isinstance(kind, Mask) else None)
    if isinstance(kind, Bytes) or array.dtype.kind in "OUS":
        raise DataError(f"it is {described(value)}, which the kind {kind.name!r} cannot hold. Name another in kind=")
    if isinstance(kind, Mask | Depth) and array.ndim == 3 and len(array) == 1:  # as a model's one channel is
        array = array[0]
    return events_member(array) if isinstance(kind, Events) else arrays.encode(array, kind.name)


def _png(value: Any) -> bytes:
    if isinstance(value, Pillow.Image):
        return images.encode(np.asarray(value) if value.mode == "L" else images.as_rgb(value), "png", 0)
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or value.ndim not in (2, 3):
        raise DataError(
            f"an image is a Pillow image or uint8 pixels, not {described(value)}. Scale floats to 0 to 255 and call "
            '.byte(), or keep them with the kind "array"'
        )
    has_channels_first = value.ndim == 3 and len(value) in (1, 3, 4)
    return images.encode(np.moveaxis(value, 0, -1) if has_channels_first else value, "png", 0)
