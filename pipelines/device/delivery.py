"""Getting batches to where the trainer wants them."""

from collections.abc import Iterator

import torch

from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.stages.normalize import Normalize
from shardfeed.shards.errors import ShardfeedError

from .accelerator import Cuda
from .prefetcher import Prefetcher
from .tensors import arranged, as_tensors


def checked_device(given: str | int | torch.device) -> torch.device:
    try:
        device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    except (RuntimeError, TypeError):
        raise ShardfeedError(f'device must be one such as "cpu", "cuda" or "cuda:1", not {given!r}.') from None
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ShardfeedError(f'device="{device}", but torch finds {count} CUDA devices here. Pass device="cpu".')
    return device


class Delivery:
    """Turns workers' batches into the trainer's. For a CUDA device it also applies `normalize`."""

    def __init__(self, device: torch.device, normalize: Normalize | None) -> None:
        self._device, self._normalize = device, normalize
        self._prefetcher: Prefetcher | None = None

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        batches = map(as_tensors, batches)
        if self._device.type == "cuda":
            # Not before now: the trainer may call torch.cuda.set_device after it has made the loader.
            self._prefetcher = self._prefetcher or Prefetcher(Cuda(self._device), self._normalize)
            batches = self._prefetcher(batches)
        elif self._device.type != "cpu":
            batches = (batch.to(self._device) for batch in batches)
        return map(arranged, batches)
