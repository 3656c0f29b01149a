"""Checking videos against their checksums, and what `verify` says of the result."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

from framestore.common import cores, progress, text
from framestore.common.shapes import Ints
from framestore.common.text import Problem
from framestore.format.shard import DamageError
from framestore.format.snapshot import Snapshot
from framestore.store.selection import AllVideos

Damage = list[tuple[int, str]]  # Videos' ids, each with the reason.


@dataclass(frozen=True)
class VerifyReport:
    videos: int
    frames: int
    damaged: list[Problem]

    def lines(self, remedy: str) -> Iterator[str]:
        yield from (text.printable(f"damaged: {p['key']}: {p['reason']}") for p in self.damaged)
        videos = text.count(self.videos, "video")
        if self.damaged:
            yield f"Damage in {len(self.damaged):,} of {videos}. {remedy}"
        else:
            yield f"Intact: {videos}, {text.count(self.frames, 'frame')}."


def verify(snapshot: Snapshot) -> VerifyReport:
    frames = AllVideos(snapshot).frames
    return VerifyReport(len(frames), int(frames.sum()), find_damage(snapshot))


def find_damage(
    snapshot: Snapshot, threads: int | None = None, quiet: bool = False
) -> list[Problem]:
    """Read every byte."""
    threads = threads or max(cores.available(), snapshot.storage.batches_ahead)
    stopped = threading.Event()

    def check(videos: Ints) -> Damage:
        return list(_check_checksums(snapshot, videos, step))

    def step(frames: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(frames)

    with progress.bar("Verifying", int(AllVideos(snapshot).frames.sum()), quiet) as advance:
        try:
            return _check_shards(snapshot, check, threads)
        finally:
            stopped.set()


def find_missing(snapshot: Snapshot) -> list[Problem]:
    """Look only at the files' lengths, which shows a copy that was cut short."""

    def check(videos: Ints) -> Damage:
        try:
            snapshot.locate(videos[0])[0].check_lengths()
        except DamageError as error:
            return [(video, _reason(snapshot, video, error)) for video in videos.tolist()]
        return []

    # Many threads, since each mostly waits, on a network's file system too.
    return _check_shards(snapshot, check, max(16, 2 * snapshot.storage.batches_ahead))


def _check_shards(
    snapshot: Snapshot, check: Callable[[Ints], Damage], threads: int
) -> list[Problem]:
    """Call `check` with the videos of each shard."""
    pool, videos = ThreadPoolExecutor(threads), AllVideos(snapshot)
    try:
        results = list(pool.map(check, (videos.ids[at] for at in videos.by_shard())))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a stalled read.
    damage = sorted(found for result in results for found in result)
    return [Problem(key=snapshot.index.keys[n].as_py(), reason=reason) for n, reason in damage]


def _check_checksums(
    snapshot: Snapshot, videos: Ints, advance: Callable[[int], None]
) -> Iterator[tuple[int, str]]:
    """The damaged ones among the videos of one shard."""
    index, tables = snapshot.index, None
    for video in videos.tolist():
        try:
            shard, start = snapshot.locate(video)
            tables = shard.check_metadata() if tables is None else tables
            frames = range(start, start + index.frames.item(video))
            found = shard.checksum(tables, frames, index.samples(video), advance)
            if found != index.table["checksum"][video].as_py():
                yield video, "what is stored of it does not match its checksum"
        except DamageError as error:
            yield video, _reason(snapshot, video, error)


def _reason(snapshot: Snapshot, video: int, error: DamageError) -> str:
    return f"shard {snapshot.index.shard_names[snapshot.index.shard[video]]}: {error.cause}"
