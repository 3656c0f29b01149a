"""The fast path: threads that write straight into the batch."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import BatchSampler

from framestore import checks, machine
from framestore.errors import OptionError
from framestore.sampling import draws
from framestore.store.framestore import FrameStore
from framestore.training import context, wrappers
from framestore.training.base import FrameDataset, blaming
from framestore.training.collate import collate
from framestore.training.context import Context
from framestore.training.memory import Pool
from framestore.training.samplers import EpochSampler, refuse_shuffled, stripes_in
from framestore.training.schedule import DefaultSampler, Position, Schedule

_MOST_DEFAULT_THREADS = 8


class Loader:
    """Yields what DataLoader would, in the same order, with no worker processes and no pickling.

    It has `threads + prefetch` batches under way. Each pass is the next epoch. A batch stays
    valid for as long as the caller holds it.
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
        self.dataset, self._stripes = dataset, stripes_in(dataset)
        if batch_sampler is None:
            batch_sampler = self._batches(batch_size, shuffle, sampler, drop_last)
        elif batch_size is not None or shuffle or sampler is not None or drop_last:
            raise OptionError(
                "batch_sampler excludes batch_size, shuffle, sampler and drop_last. Leave them out."
            )
        self.batch_sampler = batch_sampler
        self.sampler = getattr(batch_sampler, "sampler", None)
        self.batch_size: int | None = getattr(batch_sampler, "batch_size", None)
        default = min(machine.cores(), _MOST_DEFAULT_THREADS)
        self._threads = default if threads is None else checks.whole("threads", threads)
        self._ahead = self._threads + checks.whole("prefetch", prefetch, 0)
        self._pinned = pin_memory and torch.cuda.is_available()
        self._pool = Pool(self._ahead + 2, self._pinned)
        collate_fn = collate if collate_fn is None else collate_fn  # As DataLoader allows.
        self._plain = collate_fn is collate
        self._collate = _with_layout(collate_fn, dataset)
        self._schedule = Schedule(dataset, batch_sampler)

    def _batches(
        self, batch_size: int | None, shuffle: bool, sampler: Iterable[int] | None, drop_last: bool
    ) -> BatchSampler:
        if shuffle and sampler is not None:
            raise OptionError(
                "shuffle=True and sampler exclude each other. Let the sampler shuffle."
            )
        if stripes := self._stripes:
            if shuffle:
                refuse_shuffled(stripes)
            if batch_size not in (None, stripes.batch_size):
                stripes._continuity.refuse(f"batch_size={batch_size} is not the dataset's")
            batch_size = stripes.batch_size
            sampler = EpochSampler(self.dataset) if sampler is None else sampler
        return BatchSampler(
            DefaultSampler(self.dataset, shuffle) if sampler is None else sampler,
            1 if batch_size is None else checks.whole("batch_size", batch_size),
            bool(drop_last),
        )

    def __len__(self) -> int:
        return len(cast(Sized, self.batch_sampler))

    def set_epoch(self, n: int) -> None:
        """Make the next pass epoch `n`."""
        self._schedule.set_epoch(n)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded, as plain numbers and strings."""
        return self._schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield just the batches that remained."""
        self._schedule.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        schedule = self._schedule
        batches = schedule.begin()
        position = schedule.position
        numbered = enumerate(batches, position.batches)
        continuity = copy.copy(self._stripes._continuity) if self._stripes else None
        pending: deque[tuple[list[int], Future[Any]]] = deque()
        # A new thread would otherwise pin through GPU 0, and leave a context there.
        start = (
            partial(torch.cuda.set_device, torch.cuda.current_device()) if self._pinned else None
        )
        threads = ThreadPoolExecutor(self._threads, "framestore-loader", start)
        try:
            while True:
                for number, indices in islice(numbered, self._ahead - len(pending)):
                    pending.append(
                        (indices, threads.submit(self._fetch, indices, number, position))
                    )
                if not pending:
                    break
                indices, future = pending.popleft()
                batch = future.result()
                if continuity:
                    continuity.check_order(indices)
                if schedule.position is position:  # Unless another pass has begun since.
                    position = schedule.position = position.after(indices)
                yield batch
            if schedule.position is position:
                schedule.finish()
        finally:
            threads.shutdown(cancel_futures=True)

    def _fetch(self, indices: list[int], number: int, position: Position) -> Any:
        # Each batch counts from a seed of its own, so that no draw depends on the threads' timing.
        seeds = count(draws.mix(position.entropy, number).item() >> 2)
        context.current.set(Context(self._pool, position.epoch, position.entropy, seeds.__next__))
        batch = self._read(indices)
        return _pin(batch) if self._pinned else batch

    def _read(self, indices: list[int]) -> Any:
        parts = list(wrappers.resolve(self.dataset, np.array(indices, np.int64)))
        if self._plain and len(parts) == 1:
            leaf, inner, _ = parts[0]
            if isinstance(leaf, FrameDataset) and leaf._is_plain:
                leaf._check_batch(inner.tolist())
                return leaf._batch(inner)
        fetched = [_samples(leaf, inner.tolist()) for leaf, inner, _ in parts]
        samples = fetched[0]
        if len(parts) > 1:
            flat = [sample for part in fetched for sample in part]
            samples = [flat[i] for i in np.argsort(np.concatenate([part[2] for part in parts]))]

        def keys() -> Iterator[str]:
            for leaf, inner, _ in parts:
                if isinstance(leaf, FrameDataset):
                    yield from leaf._keys(inner)

        with blaming(keys):
            return self._collate(samples)


def _samples(dataset: Any, indices: list[int]) -> list[Any]:
    batched = getattr(dataset, "__getitems__", None)
    samples: list[Any] = batched(indices) if batched else [dataset[i] for i in indices]
    return samples


def _with_layout(function: Callable[[list[Any]], Any], dataset: Any) -> Callable[[list[Any]], Any]:
    ours = function is collate or (isinstance(function, partial) and function.func is collate)
    if ours and "layout" not in getattr(function, "keywords", ()):
        return partial(function, layout=wrappers.layout(dataset))  # type: ignore[call-arg]
    return function


def _pin(value: Any) -> Any:
    """Pin the small fields, and what a transform made. Frames are pinned from the start."""
    if isinstance(value, torch.Tensor):
        return value.pin_memory() if value.is_cpu else value
    if type(value) is dict:
        return {name: _pin(field) for name, field in value.items()}
    return type(value)(map(_pin, value)) if type(value) in (list, tuple) else value
