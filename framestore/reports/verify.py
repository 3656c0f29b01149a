"""Checking every video against its checksum."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from framestore import machine, progress, text
from framestore.checks import Ints
from framestore.format.manifest import Problem
from framestore.format.shard import DamageError
from framestore.format.snapshot import Snapshot


@dataclass(frozen=True)
class Verdict:
    videos: int
    frames: int
    damaged: list[Problem]

    def lines(self) -> Iterator[str]:
        yield from (text.printable(f"damaged: {p['key']}: {p['reason']}") for p in self.damaged)
        videos = text.count(self.videos, "video")
        if self.damaged:
            yield (
                f"Damage in {len(self.damaged):,} of {videos}. "
                "`framestore build SOURCE STORE --repair` decodes just those again."
            )
        else:
            yield f"Intact: {videos}, {text.count(self.frames, 'frame')}."


def verify(snapshot: Snapshot, threads: int | None = None, quiet: bool = False) -> Verdict:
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
    damaged = [Problem(key=index.keys[video].as_py(), reason=cause) for video, cause in causes]
    return Verdict(len(index), frames, damaged)
