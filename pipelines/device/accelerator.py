"""Every CUDA call that the prefetcher makes, behind an interface that tests can simulate."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

Event = Any


class Accelerator(Protocol):
    """A device with two queues of work: the trainer's stream, and a side stream that runs beside it."""

    def pinned(self, size: int) -> torch.Tensor:
        """Host bytes that the device can copy from while the host goes on."""

    def empty(self, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        """Device memory of the side stream, which may reuse it as soon as the tensor is dropped."""

    def enqueue(self, work: Callable[[], object]) -> None:
        """Have the side stream do the tensor operations in `work`, at some later time."""

    def record(self) -> Event:
        """An event that happens when the side stream has done all that is enqueued so far."""

    def host_wait(self, event: Event) -> None: ...

    def trainer_wait(self, event: Event) -> None:
        """Hold back the trainer's later work until the event, without blocking the host."""

    def hand_over(self, tensor: torch.Tensor) -> None:
        """Keep the tensor's memory from reuse until the trainer's stream is done with it too."""


class Cuda:
    def __init__(self, device: torch.device) -> None:
        self._device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self._side = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self._device):  # or every rank would open a context on device 0
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def empty(self, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        with torch.cuda.stream(self._side):
            return torch.empty(shape, dtype=dtype, device=self._device)

    def enqueue(self, work: Callable[[], object]) -> None:
        with torch.cuda.stream(self._side):
            work()

    def record(self) -> Event:
        return self._side.record_event()

    def host_wait(self, event: Event) -> None:
        event.synchronize()

    def trainer_wait(self, event: Event) -> None:
        torch.cuda.current_stream(self._device).wait_event(event)

    def hand_over(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(torch.cuda.current_stream(self._device))
