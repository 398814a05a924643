"""From a member's bytes to its value, by the kind of its field."""

import json
import zipfile
import zlib
from typing import Any

from shardfeed.shards.codecs import arrays, images
from shardfeed.shards.errors import DataError

from . import depth as planes
from . import events


def unpacked_size(kind: str, data: bytes) -> int:
    """How many bytes a member has once it is unpacked, from its headers alone. Pixels have a limit of their own."""
    if kind == "events":
        return events.unpacked_size(data)
    return len(data) if kind in ("image", "json", "text", "integer", "bytes") else arrays.unpacked_size(data)


def decode_member(kind: str, data: bytes, limit: int) -> Any:
    """A compressed member may unpack to `limit` bytes."""
    if kind == "image":
        return images.decode(data)
    if kind == "events":
        return events.decode(data, limit)
    try:
        if kind == "json":
            return json.loads(data)
        if kind == "text":
            return data.decode()
        if kind == "integer":
            return int(data)
        if kind == "bytes":
            return data
        if kind in ("depth", "mask") and not data.startswith(arrays.MAGIC):
            return planes.decode_depth(data) if kind == "depth" else planes.decode_mask(data)
        return arrays.decode(data, limit)
    except (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"the data is not readable {kind} ({error})") from None
