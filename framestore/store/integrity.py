"""Checking every video against its checksum."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from framestore import machine, progress
from framestore.checks import Ints
from framestore.format.shard import DamageError
from framestore.format.snapshot import Snapshot
from framestore.problems import Problem


def find_damage(
    snapshot: Snapshot, threads: int | None = None, quiet: bool = False
) -> list[Problem]:
    index, stopped = snapshot.index, threading.Event()
    checksums, frames = index.table["checksum"], int(index.frames.sum())

    def check(videos: Ints, advance: Callable[[int], None]) -> dict[int, str]:
        def step(done: int) -> None:
            if stopped.is_set():
                raise CancelledError
            advance(done)

        causes, checked = {}, False
        for video in videos.tolist():
            try:
                shard, start = snapshot.locate(video)
                if not checked:
                    shard.check_metadata()
                    checked = True
                found = shard.checksum(start, start + index.frames.item(video), step)
                if found != checksums[video].as_py():
                    causes[video] = "its frames or times do not match their checksum"
            except DamageError as error:
                causes[video] = f"shard {index.shard_names[index.shard[video]]}: {error.cause}"
        return causes

    order = np.argsort(index.shard, kind="stable")
    shards = np.split(order, np.flatnonzero(np.diff(index.shard[order])) + 1)
    with (
        progress.bar("Verifying", frames, quiet) as advance,
        ThreadPoolExecutor(threads or machine.cores()) as pool,
    ):
        try:
            results = list(pool.map(lambda videos: check(videos, advance), shards))
        finally:
            stopped.set()
    causes = sorted(item for result in results for item in result.items())
    return [Problem(key=index.keys[video].as_py(), reason=cause) for video, cause in causes]
