"""From a member's bytes to its value, by the kind of its field."""

import io
import json
import zipfile
import zlib
from typing import Any

import numpy as np

from . import images
from .errors import DataError


def decode_member(kind: str, data: bytes) -> Any:
    if kind == "image":
        return images.decode(data)
    try:
        if kind == "json":
            return json.loads(data)
        if kind == "text":
            return data.decode()
        if kind == "integer":
            return int(data)
        if kind == "bytes":
            return data
        arrays = np.load(io.BytesIO(data), allow_pickle=False)
        return arrays if isinstance(arrays, np.ndarray) else dict(arrays)  # .npy or .npz
    except (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"the data is not readable {kind} ({error})") from None
