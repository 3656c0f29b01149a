"""The fast path: threads or worker processes that write straight into the batch."""

import copy
import math
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from typing import Any, cast

import torch
from torch.utils.data import BatchSampler

from framestore.common import checks, cores
from framestore.errors import FrameStoreWarning, OptionError
from framestore.store.framestore import FrameStore
from framestore.training import device as devices
from framestore.training import memory, nesting, ranks, state
from framestore.training.batches import BatchReader, BatchTask
from framestore.training.collate import collate
from framestore.training.normalize import Normalizer
from framestore.training.prefetch import PrefetchConfig
from framestore.training.prefetch import prefetch as prefetched
from framestore.training.samplers import BucketSampler, DefaultSampler, EpochSampler
from framestore.training.workers import Job, Workers

_MOST_DEFAULT_THREADS = 8
_MOST_WRAPPED = 16  # Threads in users' wrappers of a remote store, which decode as well as wait.
_MOST_WATCHED = 1 << 16  # Indices of a pass that are checked for repeats.


class Loader:
    """Yields what DataLoader would, in the same order, from threads or from worker processes.

    Each pass is the next epoch, even after one that was left early, unless `set_epoch` says
    otherwise. A batch stays valid for as long as you hold it. An error in a thread or a worker
    reaches you with its own type, and the video's key.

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
        threads: How many read. By default one a core, and at most 8; or one in each worker.
        prefetch: `threads + prefetch` batches are under way. Workers share `prefetch`, rounded up.
            From a URL, the bytes of up to 32 more are fetched meanwhile, within 512 MiB for each
            process. A wrapper of yours is then called from up to 16 threads, whatever `threads`
            says.
        pin_memory: Give batches in pinned memory. It does nothing without a GPU, and a CUDA
            `device` implies it.
        num_workers: So many processes read and run the transforms, and leave the GIL to your
            training step. They give the batches that threads would, and last from pass to pass.
        device: Where every tensor of a batch arrives. A GPU gets them a batch ahead of you, on a
            side stream, and pixels travel as uint8.
        dtype: A floating type. Frames, cameras and views become `(x / 255 - mean) / std` in it,
            padding included, on the device and after the transforms.
        mean: Three numbers, for red, green and blue. By default 0. It implies float32.
        std: Three numbers, as `mean`. By default 1.

    Example:
        >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 8, crop=224)
        >>> next(iter(fs.Loader(clips, 4, shuffle=True)))["frames"].shape
        torch.Size([4, 8, 224, 224, 3])
        >>> next(iter(fs.Loader(clips, 4, mean=[0.45] * 3, std=[0.225] * 3)))["frames"].dtype
        torch.float32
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
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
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
        self._device = devices.parse(device)
        to_gpu = self._device is not None and self._device.type == "cuda"
        self._pins = to_gpu or (pin_memory and self._device is None and torch.cuda.is_available())
        normalize = None
        if dtype is not None or mean is not None or std is not None:
            normalize = Normalizer(dataset, dtype, mean, std)
        # Pixels that stay on the CPU are converted by whoever reads them.
        self._normalize_on_device = normalize if self._device else None
        num_workers = checks.integer("num_workers", num_workers, 0)
        if threads is None:
            threads = 1 if num_workers else min(cores.available(), _MOST_DEFAULT_THREADS)
        threads = checks.integer("threads", threads)
        prefetch = checks.integer("prefetch", prefetch, 0)
        pool = memory.Pool(threads + prefetch + 2, self._pins)
        collate_fn = collate if collate_fn is None else collate_fn  # As DataLoader allows.
        self._reader = BatchReader(dataset, collate_fn, pool, None if self._device else normalize)
        self._config = _prefetch_config(self._reader, threads, prefetch, num_workers or 1)
        self._workers = Workers(num_workers, self._reader, self._config) if num_workers else None
        self._state = state.LoaderState(dataset, batch_sampler)
        never_repeats = isinstance(self.sampler, DefaultSampler | EpochSampler | BucketSampler)
        leaves = nesting.leaves(dataset)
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

        def jobs() -> Iterator[Job]:
            for number, indices in enumerate(batches, start.batches):
                pending.append(indices)
                yield number, indices

        read = self._read(jobs(), start)
        with closing(devices.deliver(read, self._device, self._pins)) as delivered:
            for batch in delivered:
                if self._normalize_on_device:
                    batch = self._normalize_on_device(batch, self._reader.pool)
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

    def _read(self, jobs: Iterator[Job], start: state.Position) -> Generator[Any, None, None]:
        if self._workers:
            return self._workers.read(jobs, start)
        tasks = (BatchTask(self._reader, indices, start.context(n)) for n, indices in jobs)
        return prefetched(tasks, self._config, devices.thread_setup(self._pins))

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


def _prefetch_config(
    reader: BatchReader, threads: int, prefetch: int, processes: int
) -> PrefetchConfig:
    """For each of so many processes, which share the reading ahead."""
    leaves = nesting.leaves(reader.dataset)
    storages = (leaf.store.selection.snapshot.storage for leaf in leaves)
    ahead = math.ceil(max((storage.batches_ahead for storage in storages), default=0) / processes)
    depth = threads + math.ceil(prefetch / processes)
    fetchers = max(threads, _MOST_WRAPPED // processes) if reader.is_wrapped else depth + ahead
    return PrefetchConfig(threads, depth, ahead, fetchers)
