"""From a member's bytes to its value, by the kind of its field."""

import json
import zipfile
import zlib
from typing import Any

from . import arrays, events, images, planes
from .errors import DataError


def decode_member(kind: str, data: bytes) -> Any:
    if kind == "image":
        return images.decode(data)
    if kind == "events":
        return events.decode(data)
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
        return arrays.decode(data)
    except (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"the data is not readable {kind} ({error})") from None
