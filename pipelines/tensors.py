"""From a worker's arrays to the trainer's tensors."""

from typing import Any

import numpy as np
import torch

from .batch import Batch


def as_tensors(batch: Batch) -> Batch:
    """Numeric arrays as tensors over the same memory. Images still have their channels last."""
    return batch.with_entries({name: as_tensor(value) for name, value in batch.items()})


def as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return [as_tensor(item) for item in value]
    return value


def channels_first(batch: Batch) -> Batch:
    """Images as [..., C, H, W]. Only the strides change, to those that torch calls channels-last."""
    for name, kind in batch.kinds.items():
        if kind == "image" and name in batch:
            batch[name] = batch[name].movedim(-1, -3)
    return batch
