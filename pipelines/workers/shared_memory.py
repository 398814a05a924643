"""Shared memory that carries batches from the workers to the trainer, and is used over and over.

The slots are anonymous files. They have no name that could outlive a kill, and /dev/shm's size does not limit them.
"""

import math
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from shardfeed.pipelines.batch import Batch

from .collate import Allocate
from .stats import Costs

# Smaller arrays travel in the pickle, so that keeping a batch's labels does not keep its slot.
_SHARED_FROM = 1 << 16
_ALIGNMENT = 64

# So many batches may be in the trainer's hands without a copy: the current one, the last, and a little slack.
LENT_AT_MOST = 4


class Parcel(NamedTuple):
    """Where a batch lies in its slot: its large arrays, and after them a pickle of all else."""

    arrays_size: int
    size: int


@dataclass(frozen=True)
class _Placed:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memory, self.offset)


class Slot:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _anonymous_file() if descriptor is None else descriptor
        self._mapping: mmap.mmap | None = None
        self._borrower: weakref.ref[NDArray[np.uint8]] | None = None
        weakref.finalize(self, os.close, self.descriptor)

    @property
    def lent(self) -> bool:
        """Whether any array or tensor still views the slot."""
        return self._borrower is not None and self._borrower() is not None

    def pack(self, make: Callable[[Allocate], tuple[Batch, Costs]]) -> Parcel:
        """Have `make` put a batch's large arrays straight into the slot."""
        placed: dict[int, tuple[NDArray[Any], _Placed]] = {}  # holds the arrays, so that their ids stay theirs
        end = 0

        def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
            nonlocal end
            size = math.prod(shape) * dtype.itemsize
            if size < _SHARED_FROM:
                return np.empty(shape, dtype)
            place = _Placed(end, shape, dtype)
            end += size + -size % _ALIGNMENT
            array = place.view(self._grown(end))
            placed[id(array)] = array, place
            return array

        batch, _ = made = make(allocate)
        batch.update({name: placed[id(value)][1] for name, value in batch.items() if id(value) in placed})
        try:
            rest = pickle.dumps(made, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):  # such as an instance of a class from the user's script
            rest = cloudpickle.dumps(made)
        self._grown(end + len(rest))[end:] = np.frombuffer(rest, np.uint8)
        return Parcel(end, end + len(rest))

    def unpack(self, parcel: Parcel, lend: bool) -> tuple[Batch, Costs]:
        """The batch, with arrays that view the slot if `lend`, and else a copy of it."""
        memory = self._memory(parcel.size)
        batch, costs = pickle.loads(memory[parcel.arrays_size :].data)
        if lend:
            self._borrower = weakref.ref(memory)  # every view keeps `memory` alive
        else:
            memory = memory[: parcel.arrays_size].copy()
        batch.update({name: value.view(memory) for name, value in batch.items() if isinstance(value, _Placed)})
        return batch, costs

    def _grown(self, size: int) -> NDArray[np.uint8]:
        if (self._mapping is None or len(self._mapping) < size) and os.fstat(self.descriptor).st_size < size:
            os.ftruncate(self.descriptor, size + size // 8 + _SHARED_FROM)  # untouched pages cost nothing
        return self._memory(size)

    def _memory(self, size: int) -> NDArray[np.uint8]:
        if self._mapping is None or len(self._mapping) < size:
            self._mapping = mmap.mmap(self.descriptor, 0)
        return np.frombuffer(self._mapping, np.uint8, size)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("shardfeed-slot")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
