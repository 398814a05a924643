"""Between arrays, which the workers have, and tensors, which the libraries take and the device has."""

from typing import Any

import numpy as np

Tensor = Any


def as_array(value: Any) -> Any:
    return value if isinstance(value, np.ndarray) else value.cpu().numpy()


def as_that(other: Any, array: Any) -> Any:
    """Return the array as it is, or as a tensor on the other value's device."""
    return array if isinstance(other, np.ndarray) else as_tensor(array).to(other.device)


def as_tensor(value: Any) -> Tensor:
    """Return it in a type that the libraries' operations have, which booleans and wide unsigned numbers are not."""
    import torch

    tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
    if tensor.dtype == torch.bool:
        return tensor.byte()
    if tensor.dtype == torch.uint16:
        return tensor.int()
    return tensor.long() if tensor.dtype in (torch.uint32, torch.uint64) else tensor
