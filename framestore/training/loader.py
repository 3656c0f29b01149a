"""The fast path: threads that write straight into the batch."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, TypeGuard, cast

import numpy as np
import torch
from torch.utils.data import BatchSampler

from framestore.common import checks, cores
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.store.framestore import FrameStore
from framestore.training import memory, nesting, progress, ranks
from framestore.training.collate import Samples, collate
from framestore.training.epoch import Turn, carried
from framestore.training.frame_dataset import FrameDataset, blaming
from framestore.training.samplers import DefaultSampler, EpochSampler
from framestore.training.threads import Decode, Pace, ReadAhead, Threads

_MOST_DEFAULT_THREADS = 8
_Part = tuple[Any, Ints, Ints]  # Of a batch, as `nesting.resolve` gives it.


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
        self.batch_size = progress.batch_size(batch_sampler)
        default = min(cores.available(), _MOST_DEFAULT_THREADS)
        threads = default if threads is None else checks.integer("threads", threads)
        due = threads + checks.integer("prefetch", prefetch, 0)
        storages = (leaf.store.selection.snapshot.storage for leaf in nesting.leaves(dataset))
        ahead = max((storage.batches_ahead for storage in storages), default=0)
        self._pace = Pace(threads, due, ahead, not all(map(_is_ours, nesting.reached(dataset))))
        self._pinned = pin_memory and torch.cuda.is_available()
        self._pool = memory.Pool(due + 2, self._pinned)
        collate_fn = collate if collate_fn is None else collate_fn  # As DataLoader allows.
        self._plain = collate_fn is collate
        self._collate = _with_layout(collate_fn, dataset)
        self._progress = progress.Progress(dataset, batch_sampler)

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
        self._progress.set_epoch(n)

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
        return self._progress.state_dict()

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
        self._progress.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        batches = self._progress.begin()
        position = self._progress.position
        numbered = enumerate(batches, position.batches)
        continuity = copy.copy(self._stripes.continuity) if self._stripes else None
        pending: deque[list[int]] = deque()
        failure: Exception | None = None
        # A new thread would otherwise pin through GPU 0, and leave a context there.
        start = (
            partial(torch.cuda.set_device, torch.cuda.current_device()) if self._pinned else None
        )
        with closing((ReadAhead if self._pace.ahead else Threads)(self._pace, start)) as threads:
            while True:
                try:
                    for number, indices in islice(numbered, 0 if failure else threads.room()):
                        which = np.array(indices, np.int64), position.turn(number)
                        threads.add(partial(self._read, *which), partial(self._fetch, *which))
                        pending.append(indices)
                except Exception as error:  # It waits its turn, however far ahead it was met.
                    failure = error
                if not pending:
                    break
                indices, batch = pending.popleft(), threads.take()
                if continuity:
                    continuity.check_order(indices)
                if self._progress.position is position:  # Unless another pass has begun since.
                    position = self._progress.position = position.after(indices)
                yield batch
            if failure:
                raise failure
            if self._progress.position is position:
                self._progress.finish()

    def _read(self, indices: Ints, turn: Turn) -> Any:
        parts = list(nesting.resolve(self.dataset, indices))
        return self._decode(parts, self._fetch_parts(parts, turn), turn)

    def _fetch(self, indices: Ints, turn: Turn) -> Decode:
        parts = list(nesting.resolve(self.dataset, indices))
        return partial(self._decode, parts, list(self._fetch_parts(parts, turn)), turn)

    def _fetch_parts(self, parts: list[_Part], turn: Turn) -> Iterator[Decode]:
        """In order, since they draw from one series of seeds."""
        for dataset, indices, _ in parts:
            if _is_ours(dataset):
                if dataset.continuity:
                    dataset.continuity.check_rows(indices.tolist())
                fetched = dataset.fetch_batch(dataset.plan_batch(indices, turn))
                collated = self._comes_collated(parts)
                yield partial(dataset.decode_batch, fetched, self._pool, collated=collated)
            else:
                yield partial(_index, dataset, indices.tolist())

    def _comes_collated(self, parts: list[_Part]) -> bool:
        return self._plain and len(parts) == 1 and _is_ours(parts[0][0])

    def _decode(self, parts: list[_Part], fetched: Iterable[Decode], turn: Turn) -> Any:
        with carried(turn):  # For wrappers, transforms and collate_fn.
            read = [decode() for decode in fetched]
            batch = read[0] if self._comes_collated(parts) else self._collated(parts, read, turn)
        # Frames are pinned from the start. This pins the small fields, and what a transform made.
        return memory.map_tensors(torch.Tensor.pin_memory, batch) if self._pinned else batch

    def _collated(self, parts: list[_Part], read: list[Any], turn: Turn) -> Any:
        samples = read[0]
        if len(parts) > 1:
            flat = [sample for part in read for sample in part]
            samples = [flat[i] for i in np.argsort(np.concatenate([part[2] for part in parts]))]

        def keys() -> Iterator[str]:
            for leaf, inner, _ in parts:
                if isinstance(leaf, FrameDataset):
                    yield from leaf.video_keys(leaf.plan_batch(inner, turn).plan.video)

        with blaming(keys):
            return self._collate(Samples(samples, self._pool) if type(samples) is list else samples)


def _index(dataset: Any, indices: list[int]) -> Any:
    batched = getattr(dataset, "__getitems__", None)
    return batched(indices) if batched else [dataset[i] for i in indices]


def _is_ours(dataset: object) -> TypeGuard[FrameDataset]:
    """False for a subclass with indexing of its own, which must not be bypassed."""
    names = "__getitem__", "__getitems__"
    return all(getattr(type(dataset), n, None) is getattr(FrameDataset, n) for n in names)


def _with_layout(function: Callable[[list[Any]], Any], dataset: Any) -> Callable[[list[Any]], Any]:
    ours = function is collate or (isinstance(function, partial) and function.func is collate)
    if ours and "layout" not in getattr(function, "keywords", ()):
        return partial(function, layout=nesting.layout(dataset))  # type: ignore[call-arg]
    return function
