"""The fast path: threads that write straight into the batch."""

import copy
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from functools import partial
from typing import Any, cast

import torch
from torch.utils.data import BatchSampler

from framestore.common import checks, cores
from framestore.errors import FrameStoreWarning, OptionError
from framestore.store.framestore import FrameStore
from framestore.training import memory, nesting, ranks, state
from framestore.training.batches import BatchReader, BatchTask
from framestore.training.collate import collate
from framestore.training.prefetch import PrefetchConfig
from framestore.training.prefetch import prefetch as prefetched
from framestore.training.samplers import BucketSampler, DefaultSampler, EpochSampler

_MOST_DEFAULT_THREADS = 8
_MOST_WRAPPED = 16  # Threads in users' wrappers of a remote store, which decode as well as wait.
_MOST_WATCHED = 1 << 16  # Indices of a pass that are checked for repeats.


class Loader:
    """Yields what DataLoader would, in the same order, with no worker processes and no pickling.

    Each pass is the next epoch, even after one that was left early, unless `set_epoch` says
    otherwise. A batch stays valid for as long as you hold it. An error in a thread reaches you with
    the video's key.

    Args:
        dataset: One of our Datasets, or any map-style dataset that wraps some.
        batch_size: By default the stripes' own, or else 1.
        shuffle: Draw each pass's order from torch's generator. For several ranks, give
            `sampler=EpochSampler(dataset, shuffle=True)` instead.
        sampler: Yields indices. Stripes get an `EpochSampler` by default.
        batch_sampler: Yields lists of indices, as `BucketSampler` does. It excludes the three
            above and `drop_last`.
        drop_last: Leave out a short last batch.
        collate_fn: Makes a batch of a list of samples. `list` gives them unpadded.
        threads: How many read. By default one a core, and at most 8.
        prefetch: `threads + prefetch` batches are under way. From a URL, the bytes of up to 32
            more are fetched meanwhile, within 512 MiB. A wrapper of yours is then called from up
            to 16 threads, whatever `threads` says.
        pin_memory: Read into pinned memory. It does nothing without a GPU.

    Example:
        >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 8, crop=224)
        >>> next(iter(fs.Loader(clips, 4, shuffle=True)))["frames"].shape
        torch.Size([4, 8, 224, 224, 3])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] = collate,
        threads: int | None = None,
        prefetch: int = 2,
        pin_memory: bool = False,
    ) -> None:
        if isinstance(dataset, FrameStore):
            raise OptionError(
                "A Loader needs a Dataset; got a store. Try fs.ClipDataset(store, 16)."
            )
        if not len(dataset):
            raise OptionError("The dataset is empty. A Loader needs at least one sample.")
        self.dataset, self._stripes = dataset, nesting.stripes(dataset)
        if batch_sampler is None:
            batch_sampler = self._batches(batch_size, shuffle, sampler, drop_last)
        elif batch_size is not None or shuffle or sampler is not None or drop_last:
            raise OptionError(
                "batch_sampler excludes batch_size, shuffle, sampler and drop_last. Leave them out."
            )
        self.batch_sampler = batch_sampler
        self.sampler = getattr(batch_sampler, "sampler", None)
        self.batch_size = state.batch_size(batch_sampler)
        default = min(cores.available(), _MOST_DEFAULT_THREADS)
        threads = default if threads is None else checks.integer("threads", threads)
        depth = threads + checks.integer("prefetch", prefetch, 0)
        pool = memory.Pool(depth + 2, pin_memory and torch.cuda.is_available())
        collate_fn = collate if collate_fn is None else collate_fn  # As DataLoader allows.
        self._reader = BatchReader(dataset, collate_fn, pool)
        leaves = list(nesting.leaves(dataset))
        storages = (leaf.store.selection.snapshot.storage for leaf in leaves)
        ahead = max((storage.batches_ahead for storage in storages), default=0)
        fetchers = max(threads, _MOST_WRAPPED) if self._reader.is_wrapped else depth + ahead
        self._config = PrefetchConfig(threads, depth, ahead, fetchers)
        self._state = state.LoaderState(dataset, batch_sampler)
        never_repeats = isinstance(self.sampler, DefaultSampler | EpochSampler | BucketSampler)
        self._watches_repeats = not never_repeats and any(leaf.repeats_draws for leaf in leaves)

    def _batches(
        self, batch_size: int | None, shuffle: bool, sampler: Iterable[int] | None, drop_last: bool
    ) -> BatchSampler:
        if shuffle and sampler is not None:
            raise OptionError(
                "shuffle=True and sampler exclude each other. Let the sampler shuffle."
            )
        if stripes := self._stripes:
            if shuffle:
                stripes.continuity.refuse_shuffle()
            if batch_size not in (None, stripes.batch_size):
                stripes.continuity.refuse(f"batch_size={batch_size} is not the dataset's")
            batch_size = stripes.batch_size
            sampler = EpochSampler(self.dataset) if sampler is None else sampler
        if shuffle:
            ranks.warn_of_several(
                "With shuffle=True every rank reads the whole dataset, and with one seed the same "
                "batches. Pass sampler=fs.EpochSampler(dataset, shuffle=True) instead."
            )
        return BatchSampler(
            DefaultSampler(self.dataset, shuffle) if sampler is None else sampler,
            1 if batch_size is None else checks.integer("batch_size", batch_size),
            bool(drop_last),
        )

    def __len__(self) -> int:
        return len(cast(Sized, self.batch_sampler))

    def set_epoch(self, n: int) -> None:
        """Choose the epoch of the next pass, for the sampler and the dataset.

        Calling either's own `set_epoch` does the same. A loaded state of that epoch is kept.

        Args:
            n: The epoch, from 0.

        Example:
            >>> loader = fs.Loader(fs.ClipDataset(fs.FrameStore("videos.store"), 4, seed=0))
            >>> loader.set_epoch(3)
            >>> loader.dataset.epoch
            3
        """
        self._state.set_epoch(n)

    def state_dict(self) -> dict[str, Any]:
        """Say how far you have come, for a checkpoint.

        Returns:
            The position after the last batch that was yielded, as plain numbers and strings.

        Example:
            >>> loader = fs.Loader(fs.ClipDataset(fs.FrameStore("videos.store"), 4))
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["batches"]
            1
        """
        return self._state.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield just the batches that remained.

        Args:
            state: From `state_dict`, on any rank. One from another selection, dataset, sampler or
                batch size is refused.

        Example:
            >>> clips = fs.ClipDataset(fs.FrameStore("videos.store")[:5], 4)
            >>> loader, resumed = fs.Loader(clips, shuffle=True), fs.Loader(clips, shuffle=True)
            >>> batch = next(iter(loader))
            >>> resumed.load_state_dict(loader.state_dict())
            >>> len(list(resumed))
            4
        """
        self._state.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        batches = self._state.begin()
        start = position = self._state.position
        continuity = copy.copy(self._stripes.continuity) if self._stripes else None
        pending: deque[list[int]] = deque()
        seen: set[int] = set()

        def tasks() -> Iterator[BatchTask]:
            for number, indices in enumerate(batches, start.batches):
                pending.append(indices)
                yield BatchTask(self._reader, indices, start.context(number))

        # A new thread would otherwise pin through GPU 0, and leave a context there.
        set_device = None
        if self._reader.pool.is_pinned:
            set_device = partial(torch.cuda.set_device, torch.cuda.current_device())
        with closing(prefetched(tasks(), self._config, set_device)) as read:
            for batch in read:
                indices = pending.popleft()
                if continuity:
                    continuity.check_order(indices)
                if self._watches_repeats and len(seen) < _MOST_WATCHED:
                    self._warn_of_repeats(indices, seen)
                if self._state.position is position:  # Unless another pass has begun since.
                    position = self._state.position = position.after(indices)
                yield batch
        if self._state.position is position:
            self._state.finish()

    def _warn_of_repeats(self, indices: list[int], seen: set[int]) -> None:
        expected = len(seen) + len(indices)
        seen.update(indices)
        if len(seen) < expected:
            self._watches_repeats = False
            warnings.warn(
                "The sampler gives an index more than once in a pass. The Dataset has a seed, so "
                "those samples have the very same frames and crop. Leave its seed out, to have "
                "each drawn anew.",
                FrameStoreWarning,
                stacklevel=3,
            )
