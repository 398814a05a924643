"""What can be told of a webdataset sample, decoded or not."""

import json
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import get_worker_info

from shardfeed.converters.sources.webdataset.source import field_of
from shardfeed.kinds.kind import Kind, Size
from shardfeed.kinds.table import KINDS, kind_of_extension
from shardfeed.pipelines.schedule.ranks import find_ranks
from shardfeed.samplers.plan import Layout
from shardfeed.samplers.randomness import derive
from shardfeed.shards.codecs import images
from shardfeed.shards.errors import DataError, ShardfeedError
from shardfeed.shards.format.fields import METADATA

Sample = dict[str, Any]
Getter = str | Callable[[Sample], Any]


class Samples(list[Sample]):
    """One step's samples, with how they make up a batch."""

    layout: Layout


def members(sample: Sample) -> dict[str, tuple[Kind, Any]]:
    """Each field's kind and value, under the names that `shardfeed convert` would give."""
    found: dict[str, tuple[Kind, Any]] = {}
    for suffix in sorted(name for name in sample if not name.startswith("__")):
        name, extension = field_of(suffix, set(found))
        named = name in KINDS and KINDS[name].known_by_name
        found[name] = KINDS[name] if named else kind_of_extension(extension), sample[suffix]
    return found


def value_of(sample: Sample, getter: Getter) -> Any:
    """A function's answer, a member, or a field of the JSON member; or None."""
    if callable(getter):
        return getter(sample)
    if getter in sample:
        value = sample[getter]
        text = value.decode(errors="replace").strip() if isinstance(value, bytes) else None
        return value if text is None else int(text) if text.removeprefix("-").isdecimal() else text
    metadata = sample.get(METADATA)
    try:
        metadata = json.loads(metadata) if isinstance(metadata, bytes) else metadata
    except ValueError as error:
        raise ShardfeedError(f"The JSON of sample {sample.get('__key__')} is not valid ({error}).") from None
    return metadata.get(getter) if isinstance(metadata, dict) else None


def identity_of(sample: Sample, getter: Getter | None) -> Any:
    return value_of(sample, getter or ("cls" if "cls" in sample else "identity"))


def as_pixels(value: Any) -> Any:
    """Bytes stay as they are."""
    if isinstance(value, Image.Image):
        return np.array(value.convert("RGB"))
    if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 3):
        return copy(value)  # a sample may be shown twice, and stages work in place
    raise ShardfeedError('Images must be undecoded, which is fastest, or decoded by wds.decode("pil") or "rgb8".')


def size_of(sample: Sample, value: Any) -> Size:
    if isinstance(value, Image.Image):
        return value.height, value.width
    try:
        return images.size_of(value) if isinstance(value, bytes) else as_pixels(value).shape[:2]
    except DataError as error:
        raise ShardfeedError(f"The image of sample {sample.get('__key__')} cannot be read: {error}.") from None


def memory_of(sample: Sample) -> int:
    def size(value: Any) -> int:
        if isinstance(value, Image.Image):
            return 4 * value.width * value.height
        return len(value) if isinstance(value, bytes | str) else int(getattr(value, "nbytes", 64))

    return sum(map(size, sample.values()))


def stream_seed(seed: int, passes: int) -> int:
    """Another for each rank, worker and pass. Workers that are new in each epoch differ in torch's seed."""
    worker = get_worker_info()
    return derive(seed, passes, find_ranks(None, None)[0], worker.seed if worker else "")
