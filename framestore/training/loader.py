"""The fast path: threads or worker processes that write straight into the batch."""

import copy
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from typing import Any, cast

import torch
from torch.utils.data import BatchSampler, ConcatDataset

from framestore.common import checks, cores
from framestore.errors import InputError, OptionError, warn_at_caller
from framestore.store.framestore import FrameStore
from framestore.training import device as devices
from framestore.training import memory, nesting, state
from framestore.training.batches import LoaderOptions, Pass, has_user_code
from framestore.training.collate import collate
from framestore.training.jobs import Job
from framestore.training.normalize import Normalizer
from framestore.training.samplers import DefaultSampler, EpochSampler
from framestore.training.workers import Workers

_MOST_DEFAULT_THREADS = 8


class Loader:
    """Yields what DataLoader would, in the same order, from threads or from worker processes.

    Each pass is the next epoch, even after one that was left early, unless `set_epoch` says
    otherwise. Where ranks share a shuffled order, a pass that was left early must be followed by
    `set_epoch`. A batch stays valid for as long as you hold it. An error in a thread or a worker
    reaches you with its own type, and the video's key.

    Your code (a transform, a wrapper, a `collate_fn`) runs in the workers or, without them, in your
    own thread. Before each batch, `random`, NumPy and torch's CPU generator are seeded for it, so
    an augmented batch is the same with any number of workers, and after a resume.

    Args:
        dataset: One of our Datasets, or any map-style dataset that wraps some.
        batch_size: By default the stripes' own, or else 1.
        shuffle: Draw each pass's order from torch's generator. On several ranks it means
            `sampler=EpochSampler(dataset, shuffle=True)`, which gives each its share.
        sampler: Yields indices. Stripes get an `EpochSampler` by default.
        batch_sampler: Yields lists of indices, as `BucketSampler` does. It excludes the three
            above and `drop_last`.
        drop_last: Leave out a short last batch.
        collate_fn: Makes a batch of a list of samples. `list` gives them unpadded.
        threads: So many read in each process, and run your code too, which must then be
            thread-safe and is not seeded. By default one for each core, and at most 8, only
            decode; and a worker has just its own.
        prefetch: `threads + prefetch` batches are under way. Workers share `prefetch`, rounded up.
            From a URL, the bytes of up to 32 more are fetched meanwhile, within about 512 MiB for
            each process.
        pin_memory: Give batches in pinned memory. It does nothing without a GPU, and a CUDA
            `device` implies it.
        num_workers: So many processes read and run your code, and leave the GIL to your training
            step. They start anew for each pass.
        persistent_workers: Keep the workers from pass to pass, with the copy of the dataset that
            they started with.
        worker_init_fn: Each worker calls it with its number as it starts, as in DataLoader.
        device: Where every tensor of a batch arrives. A GPU gets them a batch ahead of you, on a
            side stream, and pixels travel as uint8.
        dtype: A floating type. Frames, cameras and views become `(x / 255 - mean) / std` in it,
            padding included, on the device and after the transforms.
        mean: Three numbers up to 1, for red, green and blue. By default 0. It implies float32.
        std: Three numbers, as `mean`. By default 1.
        check_classes: Refuse a `ConcatDataset` whose parts give one number to two named classes.
            Pass False if you do not use `label`, or renumber it yourself.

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
        persistent_workers: bool = False,
        worker_init_fn: Callable[[int], object] | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        check_classes: bool = True,
    ) -> None:
        if isinstance(dataset, FrameStore):
            raise OptionError(
                "A Loader needs a Dataset; got a store. Try fs.ClipDataset(store, 16)."
            )
        if not len(dataset):
            raise OptionError("The dataset is empty. A Loader needs at least one sample.")
        if checks.flag("check_classes", check_classes):
            _check_classes(dataset)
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
        collate_fn = collate if collate_fn is None else collate_fn  # As DataLoader allows.
        normalize = None
        if dtype is not None or mean is not None or std is not None:
            normalize = Normalizer(dtype, mean, std)
            _require_pixels(dataset, collate_fn)
        num_workers = checks.integer("num_workers", num_workers, 0)
        threads = None if threads is None else checks.integer("threads", threads)
        prefetch, processes = checks.integer("prefetch", prefetch, 0), num_workers or 1
        storages = (leaf.store.selection.snapshot.storage for leaf in nesting.leaves(dataset))
        fetch_ahead = max((storage.batches_ahead for storage in storages), default=0)
        if fetch_ahead and nesting.is_wrapped(dataset) and not (threads or num_workers):
            warn_at_caller(
                "A wrapper of a store at a URL runs in your thread, and waits for each request in "
                "turn. Pass num_workers or, if it is thread-safe, threads=16."
            )
        default_threads = 1 if num_workers else min(cores.available(), _MOST_DEFAULT_THREADS)
        self._options = LoaderOptions(
            dataset,
            collate_fn,
            normalize,
            normalizes_on_device=self._device is not None,
            threads=threads or default_threads,
            threads_run_user_code=threads is not None,
            prefetch=math.ceil(prefetch / processes),
            fetch_ahead=math.ceil(fetch_ahead / processes),
        )
        self._pool = memory.Pool(self._options.threads + prefetch + 2, self._pins)
        self._workers = None
        if num_workers:
            persistent = checks.flag("persistent_workers", persistent_workers)
            self._workers = Workers(num_workers, self._options, persistent, worker_init_fn)
        self._state = state.LoaderState(dataset, batch_sampler)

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
        jobs = self._state.begin()
        position, normalize = self._state.position, self._options.normalize
        continuity = copy.copy(self._stripes.continuity) if self._stripes else None
        pending: deque[list[int]] = deque()

        def noted() -> Iterator[Job]:
            for job in jobs:
                pending.append(job.indices)
                yield job

        with closing(devices.deliver(self._read(noted()), self._device, self._pins)) as delivered:
            for batch, pixels in delivered:
                if normalize and self._device:
                    batch = normalize(batch, pixels, self._pool)
                indices = pending.popleft()
                if continuity:
                    continuity.check_order(indices)
                if self._state.position is position:  # Unless another pass has begun since.
                    position = self._state.position = position.after(indices)
                yield batch
        if self._state.position is position:
            self._state.finish()

    def _read(self, jobs: Iterator[Job]) -> Generator[Any, None, None]:
        if self._workers:
            return self._workers.read(jobs)
        return Pass(self._options, self._pool).read(jobs, devices.thread_setup(self._pins))


def _require_pixels(dataset: Any, collate_fn: Callable[[Any], Any]) -> None:
    kinds = (kind for leaf in nesting.leaves(dataset) for kind in leaf.sample_spec.kinds.values())
    if "pixels" not in kinds and not has_user_code(dataset, collate_fn):
        raise OptionError(
            "dtype, mean and std are for pixels, but the dataset has none. Name a camera in its "
            "fields, or leave them out."
        )


def _check_classes(dataset: Any) -> None:
    for mixture in (each for each in nesting.walk(dataset) if isinstance(each, ConcatDataset)):
        names: dict[int, str] = {}
        for leaf in nesting.leaves(mixture, stacks=False):
            for number, name in enumerate(leaf.store.classes):
                if name == str(number):  # A table gave this class no name.
                    continue
                if (other := names.setdefault(number, name)).casefold() != name.casefold():
                    raise InputError(
                        f"Label {number} is {other!r} in one of these datasets and {name!r} in "
                        "another. Give them one list, with --classes or annotate(classes=); or, if "
                        "you do not use their labels as they are, pass check_classes=False."
                    )
