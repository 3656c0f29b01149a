"""A job is one batch of a pass, as it goes to a thread or a worker: its indices and its seeds."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from framestore.sampling import draws
from framestore.training.epoch import BatchContext


class Job(NamedTuple):
    indices: list[int]
    number: int  # In its pass.
    epoch: int
    base_seed: int  # The pass's.
    rank: int

    def context(self) -> BatchContext:
        # Each batch counts from a seed of its own, so that no draw depends on the threads' timing.
        sample_seeds = count(draws.mix(self.base_seed, self.number).item() >> 2)
        return BatchContext(self.epoch, self.base_seed, sample_seeds)

    def seed(self) -> int:
        """For users' code."""
        return int(draws.mix(self.base_seed, self.epoch, self.rank, self.number).item())


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(divmod(seed, 1 << 32))  # In this order, its numbers are not those of `random`.
    torch.default_generator.manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed `random`, NumPy and torch's CPU generator, and put them back afterwards."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    torchs = torch.default_generator.get_state()
    seed_generators(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.default_generator.set_state(torchs)
