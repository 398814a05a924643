"""Parsing JSON from a source, within the limit on nesting."""

import json
import math
import re
from itertools import accumulate
from typing import Any

from shardfeed.shards.errors import DataError

_STRINGS_AND_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_STEPS = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


def parse_json(data: bytes, max_nesting: int) -> Any:
    """NaN and infinities, which JSON does not have, become null."""
    if data.count(b"[") + data.count(b"{") > max_nesting:
        depths = accumulate(_STEPS.get(match[0], 0) for match in _STRINGS_AND_BRACKETS.finditer(data))
        if any(depth > max_nesting for depth in depths):
            raise DataError("the JSON is nested too deeply; raise --max-nesting to keep it")
    try:
        return json.loads(data, parse_constant=lambda _: None, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise DataError(f"the JSON is not valid ({error})") from None


def _finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None
