"""This process's place among those that train together."""

import os
import traceback

import torch.distributed as dist

from framestore.common import checks
from framestore.errors import OptionError

_ACCELERATES_SHARDING = "BatchSamplerShard.", "DataLoaderDispatcher."


def current() -> tuple[int | None, int]:
    """(rank, world size): torch.distributed's, else the environment's. The rank may be unknown."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    world_size = _variable("WORLD_SIZE", 1) or 1
    return _variable("RANK", 0) if world_size > 1 else 0, world_size


def _variable(name: str, least: int) -> int | None:
    value = os.environ.get(name)
    if not value:
        return None
    return checks.integer(f"${name}", int(value) if value.isdecimal() else value, least)


def check_sharding(world_size: int, follows_ranks: bool) -> None:
    """For a sampler, as its pass begins. `follows_ranks`: it took the process's world size."""
    if follows_ranks and (now := current()[1]) > world_size:
        raise OptionError(
            f"This sampler was made for {world_size} process, but {now} are training, "
            "and all would read the same. Make it after they start."
        )
    # Accelerate wraps a sampler without telling it, so only the stack shows who is iterating.
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
    if world_size > 1 and any(name.startswith(_ACCELERATES_SHARDING) for name in callers):
        raise OptionError(
            "This sampler gives each rank its share, and Accelerate would divide that again, so "
            "each epoch would skip samples. Give the sampler world_size=1; for stripes, give none."
        )


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """A sampler's rank and world size, where None means this process's."""
    own_rank, own_size = current()
    world_size = own_size if world_size is None else checks.integer("world_size", world_size)
    if rank is None:
        rank = 0 if world_size == 1 else own_rank if own_size == world_size else None
    if rank is None:
        raise OptionError(
            f"There are {world_size} ranks, but nothing says which this one is. Start the process "
            "group first, or use EpochSampler or BucketSampler with rank=."
        )
    return checks.integer("rank", rank, 0, world_size - 1), world_size
