"""Copying the next batch to the device while the trainer works on this one."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from shardfeed.pipelines.batch import Batch
from shardfeed.pipelines.stages.normalize import Normalize

from .accelerator import Accelerator, Event

# One is being filled, one is being copied, and one spares the host a wait for the copy before.
_STAGES = 3


@dataclass
class _Staging:
    """Pinned memory for one batch."""

    buffers: list[torch.Tensor] = field(default_factory=list)
    copied: Event | None = None


class Prefetcher:
    def __init__(self, accelerator: Accelerator, normalize: Normalize | None) -> None:
        self._accelerator, self._normalize = accelerator, normalize
        self._stagings = [_Staging() for _ in range(_STAGES)]

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """`batches` hold CPU tensors, images with their channels last. So do the results, on the device."""
        ahead = None
        while True:
            try:
                following = self._upload(next(batches))
            except Exception as error:  # also the end; either way the batch in hand is still good
                if ahead:
                    yield self._deliver(*ahead)
                if isinstance(error, StopIteration):
                    return
                raise
            if ahead:
                yield self._deliver(*ahead)
            ahead = following

    def _upload(self, batch: Batch) -> tuple[Batch, list[torch.Tensor], Event]:
        staging = self._stagings.pop(0)
        self._stagings.append(staging)
        if staging.copied is not None:
            self._accelerator.host_wait(staging.copied)
        tensors: list[torch.Tensor] = []

        def uploaded(value: torch.Tensor) -> torch.Tensor:
            if not value.numel():  # as most frames' boxes are
                return self._accelerator.empty(value.shape, value.dtype)
            pinned = self._pin(value, staging.buffers, len(tensors))
            tensors.append(target := self._accelerator.empty(value.shape, value.dtype))
            self._accelerator.enqueue(lambda: target.copy_(pinned, non_blocking=True))
            return target

        batch = batch.map_tensors(uploaded)
        if self._normalize:
            for name in batch.image_fields(self._normalize.fields):
                constants = self._normalize.constants(batch[name].shape[-1], batch[name].dtype == torch.uint8)
                batch[name] = self._normalized(batch[name], uploaded(torch.from_numpy(constants)))
                if (dtype := getattr(torch, self._normalize.dtype)) != torch.float32:
                    batch[name] = self._cast(batch[name], dtype)
                tensors.append(batch[name])
        staging.copied = self._accelerator.record()
        return batch, tensors, staging.copied

    def _pin(self, tensor: torch.Tensor, buffers: list[torch.Tensor], number: int) -> torch.Tensor:
        if number >= len(buffers) or len(buffers[number]) < tensor.nbytes:
            buffers[number : number + 1] = [self._accelerator.pinned(tensor.nbytes)]
        pinned = buffers[number][: tensor.nbytes]
        # NumPy copies on this thread alone; torch would wake a thread a core, which the workers are using.
        np.copyto(pinned.numpy(), tensor.contiguous().reshape(-1).view(torch.uint8).numpy())
        return pinned.view(tensor.dtype).view(tensor.shape)

    def _normalized(self, images: torch.Tensor, constants: torch.Tensor) -> torch.Tensor:
        out = self._accelerator.empty(images.shape, torch.float32)
        self._accelerator.enqueue(lambda: out.copy_(images).mul_(constants[0]).add_(constants[1]))
        return out

    def _cast(self, images: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        out = self._accelerator.empty(images.shape, dtype)
        self._accelerator.enqueue(lambda: out.copy_(images))
        return out

    def _deliver(self, batch: Batch, tensors: list[torch.Tensor], ready: Event) -> Batch:
        self._accelerator.trainer_wait(ready)
        for tensor in tensors:
            self._accelerator.hand_over(tensor)
        return batch
