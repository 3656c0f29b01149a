"""A job is one batch of a pass, as it goes to a thread or a worker: its indices and its seeds."""

import random
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from framestore.common.shapes import Ints
from framestore.sampling import draws
from framestore.training import nesting
from framestore.training.epoch import BatchContext

_PAGE = 64


class Job(NamedTuple):
    indices: list[int]
    repeats: Ints | None  # How often the pass has had each of them before. None for never.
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


class RepeatCounter:
    """How often a pass has had each index, counted beneath any Subset and ConcatDataset."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, leaves = dataset, nesting.leaves(dataset)
        self._matters = nesting.is_wrapped(dataset) or any(leaf.repeats_draws for leaf in leaves)
        # In pages, since a dataset may have far more samples than a pass reads.
        self._pages: dict[tuple[int, int], array[int]] = defaultdict(
            lambda: array("I", [0]) * _PAGE
        )

    def count(self, indices: list[int]) -> Ints | None:
        if not self._matters:
            return None
        repeats = np.zeros(len(indices), np.int64)
        for dataset, inner, places in nesting.resolve(self._dataset, indices):
            for index, place in zip(inner.tolist(), places.tolist()):
                page = self._pages[id(dataset), index // _PAGE]
                repeats[place] = page[index % _PAGE]
                page[index % _PAGE] += 1
        return repeats if repeats.any() else None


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
