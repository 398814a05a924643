"""Which of how many ranks this process is."""

import os

import torch.distributed

from shardfeed.shards.errors import ShardfeedError, check_integer


def find_ranks(rank: int | None, world_size: int | None, *, for_certain: bool = False) -> tuple[int, int]:
    """What is not given comes from torch.distributed, else from RANK and WORLD_SIZE, else it is one rank alone.

    Lightning starts the script again for each further rank, with WORLD_SIZE but no RANK, and starts torch.distributed
    only in `fit`. Until it is needed `for_certain`, such a process gets the same answer as the first one did.
    """
    if _distributed():
        found: tuple[int | None, int | None] = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = _variable("RANK"), _variable("WORLD_SIZE")
    if rank is None and found[0] is None and not for_certain:
        found = 0, None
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


def next_rank(rank: int, world_size: int) -> int | None:
    """The one to compare plans with, if the loader's ranks are those of torch.distributed."""
    ours = _distributed() and (rank, world_size) == (torch.distributed.get_rank(), torch.distributed.get_world_size())
    return (rank + 1) % world_size if ours and world_size > 1 else None


def local_ranks() -> int:
    """How many ranks share this node, as torchrun tells it. Ranks that meet on loopback are all on one."""
    one_node = _distributed() and os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1")
    return _variable("LOCAL_WORLD_SIZE") or (torch.distributed.get_world_size() if one_node else 1)


def _distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _variable(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    if value and not value.isdecimal():
        raise ShardfeedError(f"The environment has {name}={value!r}. Set it to a whole number, or unset it.")
    return int(value) if value else None
