"""A device on the CPU whose streams put off their work, so that a missing wait shows as wrong values."""

import weakref

import numpy as np
import torch


class Stream:
    def __init__(self):
        self.work, self.done = [], 0

    def run_to(self, mark):
        while self.done < mark:
            work, self.work[self.done] = self.work[self.done], None
            self.done += 1
            work()

    def finish(self):
        self.run_to(len(self.work))


class SimulatedDevice:
    """The trainer's stream runs only when the test says. The side stream runs only when it is waited for, or, with
    `eager_copies`, at once. Like CUDA's allocator, it reuses a dropped tensor's memory unless that was handed over."""

    def __init__(self, eager_copies):
        self.side, self.trainer, self._eager = Stream(), Stream(), eager_copies
        self._blocks = []
        self.pinned_count = 0

    def pinned(self, size):
        self.pinned_count += 1
        return torch.zeros(size, dtype=torch.uint8)

    def empty(self, shape, dtype):
        size = shape.numel() * dtype.itemsize
        free = (b for b in self._blocks if len(b["memory"]) == size and b["tensor"]() is None and self._settled(b))
        if (block := next(free, None)) is None:
            self._blocks.append(block := {"memory": np.full(size, 0x55, np.uint8)})
        tensor = torch.from_numpy(block["memory"]).view(dtype).view(shape)
        block.update(tensor=weakref.ref(tensor), handed_over=False, trainer_mark=None)
        return tensor

    def enqueue(self, work):
        self.side.work.append(work)
        if self._eager:
            self.side.finish()

    def record(self):
        return len(self.side.work)

    def host_wait(self, event):
        self.side.run_to(event)

    def trainer_wait(self, event):
        self.trainer.work.append(lambda: self.side.run_to(event))

    def hand_over(self, tensor):
        next(block for block in self._blocks if block["tensor"]() is tensor)["handed_over"] = True

    def read_later(self, tensor, results):
        """A kernel of the trainer: it knows the tensor's address, and does not keep the tensor alive."""
        memory = next(block for block in self._blocks if block["tensor"]() is tensor)["memory"]
        alias = torch.from_numpy(memory).view(tensor.dtype).view(tensor.shape)
        self.trainer.work.append(lambda: results.append(alias.clone()))

    def _settled(self, block):
        if block["trainer_mark"] is None:
            block["trainer_mark"] = len(self.trainer.work)
        return not block["handed_over"] or self.trainer.done >= block["trainer_mark"]
