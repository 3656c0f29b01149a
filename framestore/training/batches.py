"""How a Loader makes batches: fetch, decode, and then users' code.

Users' code is a transform, a wrapper or a `collate_fn`. A wrapper reads for itself, so beneath one
nothing is fetched or decoded ahead.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from framestore.common.shapes import Ints
from framestore.sampling.plan import Plan
from framestore.storage.storage import wait_for
from framestore.store.decode import EncodedFrames
from framestore.training import memory, nesting
from framestore.training.collate import collate
from framestore.training.epoch import BatchContext, use_context
from framestore.training.frame_dataset import Columns, FrameDataset
from framestore.training.jobs import Job, seeded
from framestore.training.normalize import Normalizer, PixelFields, pixel_fields
from framestore.training.pipeline import ordered_map
from framestore.training.sample import Sample, user_code, with_spec

MOST_AHEAD = 512 << 20  # Bytes of the batches that are fetched before their turn to be decoded.


class LoaderOptions(NamedTuple):
    """Those of a Loader that each of its processes needs."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    normalize: Normalizer | None
    normalizes_on_device: bool
    threads: int  # With 0, the caller's thread decodes.
    threads_run_user_code: bool
    prefetch: int  # Batches beyond one for each thread.
    fetch_ahead: int  # So many more may be fetched from a URL.


class _Part(NamedTuple):
    """The samples of a batch that come from one of our Datasets."""

    dataset: FrameDataset
    places: Ints  # In the batch.
    plan: Plan
    columns: Columns


class _Work(NamedTuple):
    job: Job
    context: BatchContext
    parts: list[_Part]

    def context_at(self, places: Ints) -> BatchContext:
        """For the samples at these places in the batch."""
        if self.job.repeats is None:
            return self.context
        # It starts again, since a wrapper may read several samples for an index.
        return self.context._replace(repeats=cycle(self.job.repeats[places].tolist()))


class Pass:
    """The batches of one pass, or of a worker's share of it."""

    def __init__(self, options: LoaderOptions, pool: memory.Pool) -> None:
        self._options, self._pool = options, pool
        self._is_wrapped = nesting.is_wrapped(options.dataset)
        self._spec = nesting.sample_spec(options.dataset)
        self._collate_options = collate_options(options.collate_fn)
        self._has_user_code = has_user_code(options.dataset, options.collate_fn)
        self._fetch_ahead = 0 if self._is_wrapped else options.fetch_ahead
        self._fetched_bytes: deque[int] = deque(maxlen=self._fetch_ahead)  # Of the last batches.

    def read(
        self, jobs: Iterator[Job], set_up: Callable[[], object] = lambda: None
    ) -> Generator[tuple[Any, PixelFields], None, None]:
        """Each job's batch, in order, with the pixels in it that are still to be normalised."""
        options = self._options
        with ExitStack() as stack:
            items: Iterator[Any] = jobs
            if self._fetch_ahead:
                fetchers = 1 + options.threads + options.prefetch + self._fetch_ahead
                stage = ordered_map(self._fetch, jobs, fetchers, self._fetch_depth)
                items = stack.enter_context(stage)

            def in_threads(function: Callable[[Any], Any]) -> Iterator[Any]:
                stage = ordered_map(function, items, options.threads, self._decode_depth, set_up)
                return (future.result() for future in stack.enter_context(stage))

            if options.threads and (options.threads_run_user_code or not self._has_user_code):
                yield from in_threads(lambda item: self._finish(self._decode(item)))
            elif options.threads and not self._is_wrapped:
                yield from (self._finish_seeded(work) for work in in_threads(self._decode))
            else:
                yield from (self._finish_seeded(self._decode(item)) for item in items)

    def _fetch_depth(self) -> int:
        """The next batches are taken to be as large as the largest of the last."""
        if not (sizes := list(self._fetched_bytes)):
            return 1
        return 1 + min(self._fetch_ahead, int(MOST_AHEAD // max(*sizes, 1)))

    def _decode_depth(self) -> int:
        """From a URL the first batch comes alone, which is soonest."""
        if self._fetch_ahead and not self._fetched_bytes:
            return 1
        return self._options.threads + self._options.prefetch

    def _fetch(self, job: Job) -> _Work:
        work = _Work(job, job.context(), [])
        if self._is_wrapped:
            return work
        # In order, since they draw from one series of seeds.
        for dataset, indices, places in nesting.resolve(self._options.dataset, job.indices):
            if dataset.continuity:
                dataset.continuity.check_rows(indices.tolist())
            plan = dataset.plan_batch(indices, work.context_at(places))
            work.parts.append(_Part(dataset, places, plan, dataset.fetch_batch(plan)))
        if self._fetch_ahead:
            self._fetched_bytes.append(sum(_bytes(part.columns) for part in work.parts))
        return work

    def _decode(self, item: Job | Future[_Work]) -> _Work:
        """From a disk, this thread fetches too."""
        if isinstance(item, Job):
            work = self._fetch(item)
        else:
            wait_for(item)
            work = item.result()
        parts = [
            part._replace(columns=part.dataset.decode_batch(part.columns, self._pool))
            for part in work.parts
        ]
        return work._replace(parts=parts)

    def _finish_seeded(self, work: _Work) -> tuple[Any, PixelFields]:
        if not self._has_user_code:
            return self._finish(work)
        with seeded(work.job.seed()):
            return self._finish(work)

    def _finish(self, work: _Work) -> tuple[Any, PixelFields]:
        with use_context(work.context), memory.use_pool(self._pool):
            batch, sample = self._as_decoded(work) or self._collated(work)
        if not (normalize := self._options.normalize):
            return batch, {}
        pixels = pixel_fields(sample, self._spec, self._collate_options or {})
        if self._options.normalizes_on_device:
            return batch, pixels
        return normalize(batch, pixels, self._pool), {}

    def _as_decoded(self, work: _Work) -> tuple[Any, Any] | None:
        """As `_collated`, where the columns of one Dataset are the batch already."""
        given = self._collate_options
        if len(work.parts) != 1 or given is None or given.get("length") or given.get("kinds"):
            return None
        [(dataset, _, plan, columns)] = work.parts
        if not (batch := dataset.as_batch(columns, plan)):
            return None
        names = columns if self._options.normalize else ()
        sample = Sample.of({name: columns[name][0] for name in names}, dataset.sample_spec)
        if transform := given.get("transform"):
            with user_code(_keys(work)):
                return transform(batch), sample
        return batch, sample

    def _collated(self, work: _Work) -> tuple[Any, Any]:
        """The batch, and one of its samples."""
        if self._is_wrapped:
            with user_code(()):
                read = self._read_wrappers(work)
        else:
            read = [(p.places, p.dataset.samples(p.columns, p.plan)) for p in work.parts]
        samples = first = read[0][1] if len(read) == 1 else _in_order(read)
        if type(samples) is list:
            first = next((sample for sample in samples if sample is not None), None)
        with user_code(_keys(work)):
            return self._options.collate_fn(samples), first

    def _read_wrappers(self, work: _Work) -> list[tuple[Ints, Any]]:
        """For each inner dataset: its samples' places in the batch, and those samples."""
        read = []
        for dataset, indices, places in nesting.resolve(self._options.dataset, work.job.indices):
            if getattr(dataset, "__getitems__", None):
                with use_context(work.context_at(places)):
                    samples = dataset.__getitems__(indices.tolist())
            else:
                samples = []
                for index, place in zip(indices.tolist(), places[:, None]):
                    with use_context(work.context_at(place)):
                        samples.append(dataset[index])
            if type(samples) is list:
                spec = nesting.sample_spec(dataset)
                samples = [with_spec(sample, spec) for sample in samples]
            read.append((places, samples))
        return read


def collate_options(collate_fn: Callable[[Any], Any]) -> dict[str, Any] | None:
    """The keywords that it gives our `collate`. None if it is another function."""
    if isinstance(collate_fn, partial) and collate_fn.func is collate:
        return collate_fn.keywords
    return {} if collate_fn is collate else None


def has_user_code(dataset: Any, collate_fn: Callable[[Any], Any]) -> bool:
    given = collate_options(collate_fn)
    if given is None or given.get("transform") or nesting.is_wrapped(dataset):
        return True
    return any(leaf.transform is not None for leaf in nesting.leaves(dataset))


def _keys(work: _Work) -> Iterator[str]:
    for part in work.parts:
        yield from part.dataset.video_keys(part.plan.video)


def _in_order(read: list[tuple[Ints, Any]]) -> list[Any]:
    samples = [sample for _, each in read for sample in each]
    return [samples[n] for n in np.argsort(np.concatenate([places for places, _ in read]))]


def _bytes(fetched: Columns) -> int:
    cameras = {v.chunks.stream: v.chunks for v in fetched.values() if isinstance(v, EncodedFrames)}
    arrays = (value.nbytes for value in fetched.values() if isinstance(value, np.ndarray))
    return sum(arrays) + sum(int(chunks.length.sum()) for chunks in cameras.values())
