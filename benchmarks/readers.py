"""Every reader, as a function that gives the batches of one epoch."""

import math
import mmap
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from threading import get_ident
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

import framestore as fs
from benchmarks.peers import Opener
from framestore.common import cores
from framestore.sampling.plan import Plan
from framestore.training.epoch import BatchContext
from framestore.training.memory import aligned

ROWS, CLIP, STRIDE = 8, 16, 4
CORES = cores.available()
CROP = fs.RandomResizedCrop(224, flip=True)
Epoch = Callable[[], Generator[Any, None, None]]


@dataclass(frozen=True)
class Pattern:
    """Stripes, or clips in a shuffled order. All readers are asked for the same frames."""

    sampling: str
    clips_per_video: int = 1
    max_batches: int | None = None
    rows: int = ROWS
    frames: int = CLIP

    def dataset(self, store: Path, **options: Any) -> Any:
        if self.sampling == "stripes":
            return fs.StripeDataset(fs.FrameStore(store), self.rows, self.frames, **options)
        return fs.ClipDataset(
            fs.FrameStore(store),
            self.frames,
            stride=STRIDE,
            sampling=self.sampling,
            clips_per_video=self.clips_per_video,
            tail="drop",  # The peers read evenly spaced frames.
            seed=0,
            **options,
        )

    def batches(self, dataset: Any) -> list[list[int]]:
        order = list(fs.EpochSampler(dataset, shuffle=self.sampling != "stripes"))
        starts = range(0, len(order), self.rows)[: self.max_batches]
        return [order[start : start + self.rows] for start in starts]


def stretches(plan: Plan) -> Iterator[tuple[int, slice, int, range]]:
    """(sample, slots, video, frames) for each part of a sample that shows one video.

    In the patterns here, those frames are evenly spaced.
    """
    for sample, (videos, frames) in enumerate(zip(plan.video.tolist(), plan.frame.tolist())):
        first = 0
        for video, same in groupby(videos):
            count = len(list(same))
            step = frames[first + 1] - frames[first] if count > 1 else 1
            wanted = range(frames[first], frames[first + count - 1] + 1, step)
            yield sample, slice(first, first + count), video, wanted
            first += count


def loader(
    store: Path, pattern: Pattern, workers: int = 0, threads: int | None = None, **options: Any
) -> Epoch:
    """`options` are the Dataset's."""
    dataset = pattern.dataset(store, **options)
    batches = fs.Loader(
        dataset,
        batch_sampler=pattern.batches(dataset),
        threads=threads,
        num_workers=workers,
        persistent_workers=True,
    )

    def epoch() -> Generator[Any, None, None]:
        batches.set_epoch(0)  # The peers read that one again and again.
        return (batch["frames"] for batch in batches)

    return epoch


def dataloader(store: Path, pattern: Pattern) -> Epoch:
    dataset = pattern.dataset(store)
    batches = DataLoader(
        dataset,
        batch_sampler=pattern.batches(dataset),
        collate_fn=fs.collate,
        num_workers=CORES,
        persistent_workers=True,
    )

    def epoch() -> Generator[Any, None, None]:
        for batch in batches:
            # So that the mapping of shared memory is timed too.
            batch["frames"].numpy().ravel()[:: mmap.PAGESIZE].max()
            yield batch["frames"]

    return epoch


def peer(raw: Path, opener: Opener, pattern: Pattern) -> Epoch:
    """Another tool, under the best conditions for it.

    Its frame numbers are worked out beforehand, its files stay open, and a thread for each core
    fills one reused batch without waiting for the others or for the caller.
    """
    dataset = pattern.dataset(raw)

    def shares_of(batch: list[int]) -> list[list[Any]]:
        shares: list[list[Any]] = [[] for _ in range(CORES)]
        for stretch in stretches(dataset.plan_batch(np.array(batch), BatchContext(0))):
            shares[stretch[0] % CORES].append(stretch)
        return shares

    work = [(len(batch), shares_of(batch)) for batch in pattern.batches(dataset)]
    shape = pattern.rows, pattern.frames, *dataset.store[0].shape[1:]
    out = aligned(math.prod(shape)).reshape(shape)  # As a Loader's, which can double the speed.
    # A row of stripes stays with one thread, so that its decoder reads in order.
    pools = [ThreadPoolExecutor(CORES)] * CORES
    if pattern.sampling == "stripes":
        pools = [ThreadPoolExecutor(1) for _ in range(CORES)]
    opened = cache(lambda thread, video: opener(video))

    def fill(runs: Sequence[Any]) -> None:
        for row, slots, video, frames in runs:
            opened(get_ident(), video)(frames, out[row, slots])

    def epoch() -> Generator[Any, None, None]:
        pending: deque[list[Future[None]]] = deque()
        try:
            for number, (rows, _) in enumerate(work):
                for ahead in range(number + len(pending), min(number + 3, len(work))):
                    shares = zip(pools, work[ahead][1])
                    pending.append([pool.submit(fill, runs) for pool, runs in shares])
                for future in pending.popleft():
                    future.result()
                yield out[:rows]
        finally:
            wait([future for futures in pending for future in futures if not future.cancel()])

    return epoch
