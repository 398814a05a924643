"""Which of how many ranks this process is."""

import os

import torch.distributed

from ..shards.errors import ShardfeedError, check_integer


def find_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed, else from RANK and WORLD_SIZE, else it is one rank alone."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found: tuple[int | None, int | None] = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = _variable("RANK"), _variable("WORLD_SIZE")
    world_size = check_integer("world_size", (found[1] or 1) if world_size is None else world_size)
    if rank is None:
        rank = 0 if world_size == 1 else found[0]
    if rank is None:
        raise ShardfeedError(
            f"There are {world_size} ranks, but nothing says which one this is. "
            "Pass rank=, or call torch.distributed.init_process_group first."
        )
    if check_integer("rank", rank, minimum=0) >= world_size:
        raise ShardfeedError(f"rank must be below world_size, which is {world_size}, but it is {rank}.")
    return int(rank), world_size


def local_ranks() -> int:
    """How many ranks share this node, as torchrun tells it."""
    return _variable("LOCAL_WORLD_SIZE") or 1


def _variable(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    if value and not value.isdecimal():
        raise ShardfeedError(f"The environment has {name}={value!r}. Set it to a whole number, or unset it.")
    return int(value) if value else None
