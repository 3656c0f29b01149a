"""How a Loader makes one batch of its indices, whatever Datasets and wrappers they lead to."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from framestore.common.shapes import Ints
from framestore.errors import FrameStoreError
from framestore.training import memory, nesting, samples
from framestore.training.collate import collate
from framestore.training.epoch import BatchContext, carried
from framestore.training.frame_dataset import FetchedBatch, FrameDataset, with_video_key
from framestore.training.normalize import Normalizer
from framestore.training.samples import DecodedBatch, Samples

Collate = Callable[[Any], Any]


class BatchReader:
    """What the batches of one Loader share."""

    def __init__(
        self, dataset: Any, collate_fn: Collate, pool: memory.Pool, normalize: Normalizer | None
    ) -> None:
        self.dataset, self.pool, self.normalize = dataset, pool, normalize
        self.is_wrapped = not all(map(_is_ours, nesting.reached(dataset)))
        function = collate_fn.func if isinstance(collate_fn, partial) else collate_fn
        self.collate_is_ours = function is collate
        if self.collate_is_ours and "layout" not in getattr(collate_fn, "keywords", ()):
            collate_fn = partial(collate_fn, layout=nesting.layout(dataset))  # type: ignore[call-arg]
        self.collate = collate_fn
        # For prefetching: None until a batch has been fetched; then a wrapper's largest, in bytes.
        self.largest: int | None = None


class _Part(NamedTuple):
    """The samples of a batch that come from one inner dataset."""

    dataset: Any
    indices: Ints  # In that dataset.
    places: Ints  # In the batch.
    fetched: FetchedBatch | None = None  # A wrapper's are not, since it reads for itself.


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
            yield _Part(dataset, indices, places, dataset.fetch_batch(plan))

    def _collated(self, fetched: Iterable[_Part]) -> Any:
        reader, parts, read = self._reader, [], []
        for part in fetched:
            parts.append(part)
            read.append(self._decoded(part))
        given = read[0] if len(read) == 1 else _joined(parts, read, reader.pool)
        if not reader.collate_is_ours and isinstance(given, Samples):
            given.marked()
        with with_video_key(partial(self._keys, parts)):
            return reader.collate(given)

    def _decoded(self, part: _Part) -> DecodedBatch | Samples | Any:
        reader, dataset = self._reader, part.dataset
        if part.fetched is None:
            return _read_wrapper(dataset, part.indices.tolist(), reader.pool)
        decoded = dataset.decode_batch(part.fetched, reader.pool)
        is_whole = len(part.indices) == len(self._indices)
        if is_whole and reader.collate_is_ours and dataset.transform is None:
            return decoded  # To make small tensors for each sample would only cost time.
        return dataset.samples(decoded, part.fetched.plan)

    def _keys(self, parts: list[_Part]) -> Iterator[str]:
        for dataset, indices, _, fetched in parts:
            if isinstance(dataset, FrameDataset):
                plan = fetched.plan if fetched else dataset.plan_batch(indices, self._context)
                yield from dataset.video_keys(plan.video)


def _read_wrapper(dataset: Any, indices: list[int], pool: memory.Pool) -> Any:
    """Its samples, with the specs of those of ours that it made them from."""
    if batched := getattr(dataset, "__getitems__", None):
        with samples.recording() as recorded:
            read = batched(indices)
        if type(read) is not list:
            return read
        is_one_each = len(recorded) == len(read)
        return Samples(
            read, recorded if is_one_each else [samples.merged(recorded)] * len(read), pool
        )
    read, specs = [], []
    for index in indices:
        with samples.recording() as recorded:
            read.append(dataset[index])
        specs.append(samples.merged(recorded))
    return Samples(read, specs, pool)


def _joined(parts: list[_Part], read: list[Any], pool: memory.Pool) -> Samples:
    """The samples of all parts, in the batch's order."""
    flat = [
        (sample, each.spec_of(sample) if isinstance(each, Samples) else None)
        for each in read
        for sample in each
    ]
    ordered = [flat[n] for n in np.argsort(np.concatenate([part.places for part in parts]))]
    return Samples((sample for sample, _ in ordered), (spec for _, spec in ordered), pool)


def _is_ours(dataset: object) -> TypeGuard[FrameDataset]:
    """False for a subclass with indexing of its own, which must not be bypassed."""
    names = "__getitem__", "__getitems__"
    return all(getattr(type(dataset), n, None) is getattr(FrameDataset, n) for n in names)
