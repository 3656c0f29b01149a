"""Samplers that deal a Dataset out to ranks, and pass `set_epoch` on to it."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, Self

import numpy as np
from torch.utils.data import DistributedSampler, Sampler

from framestore import checks
from framestore.checks import Ints
from framestore.errors import OptionError
from framestore.sampling import buckets, draws
from framestore.training import ranks, wrappers
from framestore.training.datasets import PerVideoDataset, StripeDataset
from framestore.training.epoch import Stamped


def stripes_in(dataset: Any) -> StripeDataset | None:
    return next((d for d in wrappers.leaves(dataset) if isinstance(d, StripeDataset)), None)


def refuse_shuffled(stripes: StripeDataset) -> None:
    stripes._continuity.refuse("shuffle=True mixes the steps (StripeDataset's own mixes videos)")


class EpochSampler(DistributedSampler[int]):
    """A DistributedSampler that also works with no process group.

    Like it, it repeats the first few indices where the ranks would get unequal shares.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._stripes = stripes = stripes_in(dataset)
        self._follows_ranks = world_size is None and not stripes  # Stripes check for themselves.
        if stripes:
            if shuffle:
                refuse_shuffled(stripes)
            if world_size not in (None, stripes.world_size):
                raise OptionError(
                    f"The sampler has world_size={world_size} and its stripes "
                    f"{stripes.world_size}. Give both the same."
                )
            world_size = stripes.world_size
        rank, world_size = ranks.resolve(rank, world_size)
        self._count = len(dataset)
        if not self._count:
            raise OptionError("The dataset is empty. A sampler needs at least one sample.")
        super().__init__(dataset, world_size, rank, bool(shuffle), checks.seed(seed))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = checks.whole("epoch", epoch, 0)
        wrappers.set_epoch(self.dataset, epoch)

    def __iter__(self) -> Iterator[int]:
        if self._follows_ranks:
            ranks.require_unchanged(self.num_replicas)
        share = (i % self._count for i in range(self.rank, self.total_size, self.num_replicas))
        if self._stripes:
            return map(Stamped.of, share, repeat(self._stripes.epoch))
        if not self.shuffle:
            return share
        return map(draws.permutation(self._count, self.seed, self.epoch, draws.ORDER).item, share)

    def _options(self) -> object:
        return self.shuffle, self.seed, self.num_replicas


class BucketSampler(Sampler[list[int]]):
    """A batch sampler that groups samples of one frame size and similar length.

    Give it a `batch_size`, or `max_frames` as a bound on batch size × longest sample.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        batch_size: int | None = None,
        max_frames: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (batch_size is None) == (max_frames is None):
            raise OptionError(
                "BucketSampler needs one of batch_size and max_frames; "
                f"got batch_size={batch_size} and max_frames={max_frames}."
            )
        self.dataset, self.epoch, self.drop_last = dataset, 0, bool(drop_last)
        self.batch_size = None if batch_size is None else checks.whole("batch_size", batch_size)
        self._max_frames = None if max_frames is None else checks.whole("max_frames", max_frames)
        self._shuffle, self._seed = bool(shuffle), checks.seed(seed)
        self._follows_ranks = world_size is None
        self._rank, self._world_size = ranks.resolve(rank, world_size)
        self._lengths, self._sizes = _shapes(dataset)
        longest = self._lengths.max(initial=0)
        if max_frames is not None and longest > max_frames:
            raise OptionError(
                f"max_frames={max_frames} is less than the longest sample, of {longest} frames. "
                "Raise it, or give the dataset a max_len."
            )
        self._count = len(self._batches())
        if not self._count:
            raise OptionError(
                f"{len(dataset)} samples do not fill one batch for each of {self._world_size} "
                "ranks. Use smaller batches, or drop_last=False."
            )

    @property
    def sampler(self) -> Self:
        """Lightning calls set_epoch on `batch_sampler.sampler`, never on the batch sampler."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = checks.whole("epoch", epoch, 0)
        wrappers.set_epoch(self.dataset, epoch)

    def _batches(self) -> list[Ints]:
        return buckets.batches(
            self._lengths,
            self._sizes,
            batch_size=self.batch_size,
            max_frames=self._max_frames,
            coordinates=(self._seed, self.epoch) if self._shuffle else None,
            drop_last=self.drop_last,
            ranks=self._world_size,
        )[self._rank :: self._world_size]

    def __iter__(self) -> Iterator[list[int]]:
        if self._follows_ranks:
            ranks.require_unchanged(self._world_size)
        return (batch.tolist() for batch in self._batches())

    def __len__(self) -> int:
        return self._count

    def _options(self) -> object:
        order = self._shuffle, self._seed, self._world_size
        return self.batch_size, self._max_frames, self.drop_last, order


def _shapes(dataset: Any) -> tuple[Ints, Ints]:
    """Each sample's length, and a number that stands for its frame size."""
    lengths, sizes = np.zeros((2, len(dataset)), np.int64)
    for leaf, indices, places in wrappers.resolve(dataset, np.arange(len(dataset))):
        if not isinstance(leaf, PerVideoDataset):
            raise OptionError(
                f"BucketSampler cannot group a {type(leaf).__name__}. Give it a VideoDataset or a "
                "ClipDataset, or a Subset or ConcatDataset of them."
            )
        lengths[places], size = leaf._shapes(indices)
        sizes[places] = size[:, 0] << 32 | size[:, 1]
    return lengths, sizes
