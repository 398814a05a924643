"""From a member's bytes to its value, by the kind of its field."""

import io
import json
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
        return np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, RecursionError) as error:
        raise DataError(f"the data is not readable {kind} ({error})") from None
