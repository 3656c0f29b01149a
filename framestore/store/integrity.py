"""Checking videos against their checksums."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from framestore.common import cores, progress
from framestore.common.shapes import Ints
from framestore.common.text import Problem
from framestore.format.checksum import checksum
from framestore.format.shard import DamageError
from framestore.format.snapshot import Snapshot
from framestore.store.selection import AllVideos


def find_damage(
    snapshot: Snapshot, threads: int | None = None, quiet: bool = False
) -> list[Problem]:
    """Read every byte."""
    index, stopped = snapshot.index, threading.Event()

    def check(videos: Ints) -> list[tuple[int, str]]:
        return list(_damaged(snapshot, videos, step))

    def step(frames: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(frames)

    with (
        progress.bar("Verifying", int(index.frames.sum()), quiet) as advance,
        ThreadPoolExecutor(
            threads or max(cores.available(), snapshot.storage.batches_ahead)
        ) as pool,
    ):
        try:
            results = list(pool.map(check, AllVideos(snapshot).by_shard()))
        finally:
            stopped.set()
    return _problems(snapshot, (found for result in results for found in result))


def find_missing(snapshot: Snapshot) -> list[Problem]:
    """Look only at the files' lengths, which shows a copy that was cut short."""

    def check(videos: Ints) -> list[tuple[int, str]]:
        try:
            snapshot.locate(videos[0])[0].check_lengths()
        except DamageError as error:
            return [(video, _cause(snapshot, video, error)) for video in videos.tolist()]
        return []

    # Each look is mostly waiting, on a network's file system too.
    with ThreadPoolExecutor(max(16, 2 * snapshot.storage.batches_ahead)) as pool:
        results = list(pool.map(check, AllVideos(snapshot).by_shard()))
    return _problems(snapshot, (found for result in results for found in result))


def _damaged(
    snapshot: Snapshot, videos: Ints, advance: Callable[[int], None]
) -> Iterator[tuple[int, str]]:
    """Of the videos of one shard."""
    index, table = snapshot.index, None
    for video in videos.tolist():
        try:
            shard, start = snapshot.locate(video)
            table = shard.check_metadata() if table is None else table
            frames = range(start, start + index.frames.item(video))
            found = checksum(shard, table, frames, index.samples(video), advance)
            if found != index.table["checksum"][video].as_py():
                yield video, "what is stored of it does not match its checksum"
        except DamageError as error:
            yield video, _cause(snapshot, video, error)


def _cause(snapshot: Snapshot, video: int, error: DamageError) -> str:
    return f"shard {snapshot.index.shard_names[snapshot.index.shard[video]]}: {error.cause}"


def _problems(snapshot: Snapshot, causes: Iterable[tuple[int, str]]) -> list[Problem]:
    return [Problem(key=snapshot.index.keys[n].as_py(), reason=why) for n, why in sorted(causes)]
