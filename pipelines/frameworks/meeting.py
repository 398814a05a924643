"""Messages between a job's ranks, over connections of their own, so that no process group is needed or disturbed."""

import json
import os
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

import torch
import torch.distributed as dist

from shardfeed.shards.errors import ShardfeedError

from .process_group import default_store

_TO_ARRIVE = timedelta(minutes=10)
_TO_WORK = timedelta(days=365)  # a rank that ends closes its connections, which the others notice at once
_meetings = count()
_dist: Any = dist  # whose annotations lack some of its names


class Meeting:
    """All ranks must make one at the same point of their program. A rank that is alone needs no connection."""

    def __init__(self, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size
        self._group: Any = None
        if world_size == 1:
            return
        name = f"shardfeed/meeting/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_meetings)}"
        try:
            store = default_store() if dist.is_initialized() else _launchers_store(rank, world_size)
            self._group = _dist.ProcessGroupGloo(_dist.PrefixStore(name, store), rank, world_size, _TO_ARRIVE)
        except (RuntimeError, ValueError) as error:
            raise ShardfeedError(
                f"The {world_size} ranks of this job could not meet ({str(error).splitlines()[0]}). Make this call on "
                "all of them, or pass world_size=1 to do the work on this rank alone."
            ) from None

    def from_first(self, message: Any = None) -> Any:
        """Wait for all ranks, and return the message of rank 0, which JSON must be able to hold."""
        if self._group is None:
            return message
        data = bytearray(json.dumps(message).encode())
        size = self._summed(torch.tensor([len(data) * (self.rank == 0)]))
        own = torch.frombuffer(data, dtype=torch.uint8) if self.rank == 0 else torch.zeros(int(size), dtype=torch.uint8)
        return json.loads(self._summed(own).numpy().tobytes())

    def close(self) -> None:
        """Hang up. Ranks that still wait for this one get an error."""
        self._group = None

    def _summed(self, tensor: torch.Tensor) -> torch.Tensor:
        options = _dist.AllreduceOptions()
        options.timeout = _TO_WORK
        try:
            self._group.allreduce([tensor], options).wait()
        except RuntimeError:
            raise ShardfeedError(
                "Another rank has failed or was ended, and its own error says why. Finished shards are kept: run this "
                "again to go on."
            ) from None
        return tensor


@cache
def _launchers_store(rank: int, world_size: int) -> Any:
    """It is kept for good. If rank 0 serves it, a later `init_process_group` may connect before that rank is back."""
    return next(_dist.rendezvous("env://", rank, world_size, timeout=_TO_ARRIVE))[0]
