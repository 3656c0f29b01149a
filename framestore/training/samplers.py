"""Samplers that deal a Dataset out to ranks, and pass `set_epoch` on to it."""

from collections.abc import Iterator, Sized
from itertools import repeat
from typing import Any, Self

import numpy as np
from torch.utils.data import DistributedSampler, RandomSampler, Sampler

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import buckets, draws
from framestore.training import nesting, ranks
from framestore.training.datasets import ClipDataset, VideoDataset
from framestore.training.epoch import EpochIndex


class _PassesEpochOn:
    dataset: Any
    epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass, and set the dataset's epoch too.

        It reaches through `Subset`, `ConcatDataset`, `StackDataset`, and wrappers that call theirs
        `dataset`.

        Args:
            epoch: From 0.

        Example:
            >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 4, seed=0)
            >>> fs.EpochSampler(clips, shuffle=True).set_epoch(2)
            >>> clips.epoch
            2
        """
        self.epoch = checks.integer("epoch", epoch, 0)
        for dataset in nesting.with_epochs(self.dataset):
            dataset.set_epoch(epoch)


class DefaultSampler(_PassesEpochOn, Sampler[int]):
    """DataLoader's own order; or, to shuffle on several ranks, an EpochSampler's.

    It asks for the ranks whenever it is used, since Lightning starts them after a Loader is made.
    """

    def __init__(self, dataset: Sized, shuffle: bool) -> None:
        self.dataset, self.shuffle = dataset, bool(shuffle)

    @property
    def num_replicas(self) -> int:
        return ranks.current()[1] if self.shuffle else 1

    @property
    def order_options(self) -> object:
        return self._shared().order_options if self.num_replicas > 1 else self.shuffle

    def _shared(self) -> "EpochSampler":
        sampler = EpochSampler(self.dataset, shuffle=True)
        sampler.epoch = self.epoch
        return sampler

    def __iter__(self) -> Iterator[int]:
        if self.num_replicas > 1:
            return iter(self._shared())
        return iter(RandomSampler(self.dataset) if self.shuffle else range(len(self)))

    def __len__(self) -> int:
        # Until a process knows its rank, it must answer as the one that starts the others does.
        has_started = self.num_replicas > 1 and ranks.current()[0] is not None
        return len(self._shared() if has_started else self.dataset)


class EpochSampler(_PassesEpochOn, DistributedSampler[int]):
    """A DistributedSampler that also works with no process group, and sets the dataset's epoch.

    Like it, it repeats the first few indices where the ranks would get unequal shares.

    Args:
        dataset: Any map-style dataset.
        shuffle: Give each epoch its own order. Refused for stripes, which shuffle themselves.
        seed: Decides that order, with the epoch. Give every rank the same.
        rank: This process. By default torch.distributed's, else $RANK.
        world_size: How many train. By default the stripes' own, else torch.distributed's, else
            $WORLD_SIZE, else 1. Under Accelerate, which deals for itself, pass 1.
        pad: With False no sample is repeated, as evaluation needs, so ranks may differ by one.

    Example:
        >>> videos = fs.VideoDataset(fs.FrameStore("videos.store")[:5])
        >>> list(fs.EpochSampler(videos, rank=1, world_size=2))
        [1, 3, 0]
    """

    def __init__(
        self,
        dataset: Any,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        pad: bool = True,
    ) -> None:
        self._stripes = stripes = nesting.stripes(dataset)
        self._follows_ranks = world_size is None and not stripes  # Stripes check for themselves.
        if stripes:
            if shuffle:
                stripes.continuity.refuse_shuffle()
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
        # Saved Loader states hold this.
        self.order_options: tuple[object, ...] = self.shuffle, self.seed, world_size
        if not checks.flag("pad", pad):
            self.total_size = self._count
            self.num_samples = len(range(rank, self._count, world_size))
            self.order_options += ("no pad",)

    def __iter__(self) -> Iterator[int]:
        ranks.check_sharding(self.num_replicas, self._follows_ranks)
        share = (i % self._count for i in range(self.rank, self.total_size, self.num_replicas))
        if self._stripes:
            return map(EpochIndex.of, share, repeat(self._stripes.epoch))
        if not self.shuffle:
            return share
        return map(draws.permutation(self._count, self.seed, self.epoch, draws.ORDER).item, share)


class BucketSampler(_PassesEpochOn, Sampler[list[int]]):
    """A batch sampler that groups samples of one frame size and similar length.

    Every rank gets as many batches, in every epoch: the largest are halved to that end.

    Args:
        dataset: A VideoDataset or a ClipDataset, or a Subset or ConcatDataset of them.
        batch_size: The most samples in a batch. The last of each frame size may have fewer.
        max_frames: Instead, a bound on batch size × longest sample.
        shuffle: Give each epoch its own batches and order.
        seed: Decides them, with the epoch. Give every rank the same.
        drop_last: Leave out short batches, and those that the ranks cannot share equally.
        rank: This process. By default torch.distributed's, else $RANK.
        world_size: How many train. By default torch.distributed's, else $WORLD_SIZE, else 1.
            Under Accelerate, which deals for itself, pass 1.
        exact: Put only samples of one length in a batch, so that none is padded.

    Example:
        >>> videos = fs.VideoDataset(fs.FrameStore("videos.store")[:5], crop=224)
        >>> loader = fs.Loader(videos, batch_sampler=fs.BucketSampler(videos, max_frames=90))
        >>> sorted(batch["length"].tolist() for batch in loader)
        [[8, 20, 22], [41, 45]]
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
        exact: bool = False,
    ) -> None:
        if (batch_size is None) == (max_frames is None):
            raise OptionError(
                "BucketSampler needs one of batch_size and max_frames; "
                f"got batch_size={batch_size} and max_frames={max_frames}."
            )
        self.dataset, self.drop_last = dataset, bool(drop_last)
        self.largest_batch = (
            None if batch_size is None else checks.integer("batch_size", batch_size)
        )
        self._max_frames = None if max_frames is None else checks.integer("max_frames", max_frames)
        self.shuffle, self._seed = bool(shuffle), checks.seed(seed)
        self._follows_ranks = world_size is None
        self.rank, self.num_replicas = ranks.resolve(rank, world_size)
        order = self.shuffle, self._seed, self.num_replicas
        self.order_options: tuple[object, ...]
        self.order_options = self.largest_batch, self._max_frames, self.drop_last, order
        if checks.flag("exact", exact):
            self.order_options += ("exact",)
        self._lengths, self._sizes = _shapes(dataset, exact)
        longest = self._lengths.max(initial=0)
        if max_frames is not None and longest > max_frames:
            raise OptionError(
                f"max_frames={max_frames} is less than the longest sample, of {longest} frames. "
                "Raise it, or give the dataset a max_len."
            )
        self._count = len(self._batches())
        if not self._count:
            raise OptionError(
                f"{len(dataset)} samples do not fill one batch for each of {self.num_replicas} "
                "ranks. Use smaller batches, or drop_last=False."
            )

    @property
    def batch_size(self) -> int | None:
        """As it was given; or None where something else deals the batches to the ranks.

        Accelerate would take a number as a promise of full batches, and drop the others.
        """
        return None if self.num_replicas < ranks.current()[1] else self.largest_batch

    @property
    def sampler(self) -> Self:
        """Lightning calls set_epoch on `batch_sampler.sampler`, never on the batch sampler."""
        return self

    def _batches(self) -> list[Ints]:
        return buckets.batches(
            self._lengths,
            self._sizes,
            batch_size=self.largest_batch,
            max_frames=self._max_frames,
            coordinates=(self._seed, self.epoch) if self.shuffle else None,
            drop_last=self.drop_last,
            ranks=self.num_replicas,
        )[self.rank :: self.num_replicas]

    def __iter__(self) -> Iterator[list[int]]:
        ranks.check_sharding(self.num_replicas, self._follows_ranks)
        return (batch.tolist() for batch in self._batches())

    def __len__(self) -> int:
        return self._count


def _shapes(dataset: Any, exact: bool) -> tuple[Ints, Ints]:
    """Each sample's length, and a number that those share which may be in one batch.

    The numbers rise with the frames' height and width, on which the order of batches depends.
    """
    lengths, sizes = np.zeros((2, len(dataset)), np.int64)
    others = np.zeros(len(dataset), np.uint64)  # A hash of all else that must agree.
    for leaf, indices, places in nesting.resolve(dataset, np.arange(len(dataset))):
        if not isinstance(leaf, ClipDataset | VideoDataset):
            raise OptionError(
                f"BucketSampler cannot group a {type(leaf).__name__}. Give it a VideoDataset or a "
                "ClipDataset, or a Subset or ConcatDataset of them."
            )
        lengths[places], (size, *more) = leaf.sample_shapes(indices)
        sizes[places] = size[:, 0] << 32 | size[:, 1]
        others[places] = draws.mix(lengths[places] * exact, *(side for s in more for side in s.T))
    _, size_number = np.unique(sizes, return_inverse=True)
    _, other_number = np.unique(others, return_inverse=True)
    return lengths, size_number << 32 | other_number
