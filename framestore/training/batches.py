"""How a Loader makes one batch of its indices, whatever Datasets and wrappers they lead to."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from framestore.common.shapes import Ints
from framestore.errors import FrameStoreError
from framestore.sampling.plan import Plan
from framestore.training import memory, nesting
from framestore.training.collate import collate
from framestore.training.epoch import BatchContext, carried
from framestore.training.frame_dataset import Columns, FrameDataset, with_video_key
from framestore.training.normalize import Normalizer
from framestore.training.sample import with_spec

Collate = Callable[[Any], Any]


class BatchReader:
    """What the batches of one Loader share."""

    def __init__(
        self, dataset: Any, collate_fn: Collate, pool: memory.Pool, normalize: Normalizer | None
    ) -> None:
        self.dataset, self.pool, self.normalize = dataset, pool, normalize
        self.is_wrapped = not all(map(_is_ours, nesting.reached(dataset)))
        self.collate = collate_fn
        # For prefetching: None until a batch has been fetched; then a wrapper's largest, in bytes.
        self.largest: int | None = None


class _Part(NamedTuple):
    """The samples of a batch that come from one inner dataset."""

    dataset: Any
    indices: Ints  # In that dataset.
    places: Ints  # In the batch.
    fetched: tuple[Plan, Columns] | None = None  # A wrapper's are not, since it reads for itself.


class BatchTask:
    """One batch, as `prefetch` takes it."""

    def __init__(self, reader: BatchReader, indices: list[int], context: BatchContext) -> None:
        self._reader, self._context = reader, context
        self._indices = np.array(indices, np.int64)
        self._parts: list[_Part] | None = None
        self._batch: list[Any] = []

    def size(self) -> int | None:
        reader = self._reader
        if reader.largest is None or reader.is_wrapped:
            return reader.largest
        try:
            parts = list(nesting.resolve(reader.dataset, self._indices))
        except FrameStoreError:  # It is raised again in its turn.
            return 0
        return sum(dataset.stored_bytes(indices, self._context) for dataset, indices, _ in parts)

    def fetch(self) -> None:
        size = 0
        if self._reader.is_wrapped:  # In users' code, fetching cannot be told from decoding.
            self._batch.append(self.finish())
            size = memory.total_bytes(self._batch)
        else:
            self._parts = list(self._fetched_parts())
        self._reader.largest = max(self._reader.largest or 0, size)

    def finish(self) -> Any:
        if self._batch:
            return self._batch.pop()
        with carried(self._context):  # For wrappers, transforms and collate_fn.
            batch = self._collated(self._parts or self._fetched_parts())
        normalize = self._reader.normalize
        return normalize(batch, self._reader.pool) if normalize else batch

    def _fetched_parts(self) -> Iterator[_Part]:
        """In order, since they draw from one series of seeds."""
        for dataset, indices, places in nesting.resolve(self._reader.dataset, self._indices):
            if not _is_ours(dataset):
                yield _Part(dataset, indices, places)
                continue
            if dataset.continuity:
                dataset.continuity.check_rows(indices.tolist())
            plan = dataset.plan_batch(indices, self._context)
            yield _Part(dataset, indices, places, (plan, dataset.fetch_batch(plan)))

    def _collated(self, fetched: Iterable[_Part]) -> Any:
        reader, parts, samples = self._reader, [], [None] * len(self._indices)
        for part in fetched:
            parts.append(part)
            is_whole = len(part.indices) == len(samples)
            if part.fetched is None:
                read = _read_wrapper(part.dataset, part.indices.tolist())
            else:
                plan, columns = part.fetched
                columns = part.dataset.decode_batch(columns, reader.pool)
                batch = part.dataset.as_batch(columns, plan)
                if is_whole and reader.collate is collate and batch:
                    return batch
                read = part.dataset.samples(columns, plan)
            if is_whole:
                samples = read
            for place, sample in zip([] if is_whole else part.places.tolist(), read):
                samples[place] = sample
        memory.BATCH_POOL.set(reader.pool)
        with with_video_key(partial(self._keys, parts)):
            return reader.collate(samples)

    def _keys(self, parts: list[_Part]) -> Iterator[str]:
        for dataset, indices, _, fetched in parts:
            if isinstance(dataset, FrameDataset):
                plan = fetched[0] if fetched else dataset.plan_batch(indices, self._context)
                yield from dataset.video_keys(plan.video)


def _read_wrapper(dataset: Any, indices: list[int]) -> Any:
    batched, spec = getattr(dataset, "__getitems__", None), nesting.sample_spec(dataset)
    read = batched(indices) if batched else [dataset[index] for index in indices]
    return [with_spec(sample, spec) for sample in read] if type(read) is list else read


def _is_ours(dataset: object) -> TypeGuard[FrameDataset]:
    """False for a subclass with indexing of its own, which must not be bypassed."""
    names = "__getitem__", "__getitems__"
    return all(getattr(type(dataset), n, None) is getattr(FrameDataset, n) for n in names)
