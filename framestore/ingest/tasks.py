"""The functions that workers run, be they threads here or processes on a cluster.

Each takes the paths first. It may run twice, even at once. A bad video is a value that it returns,
never an error.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from framestore.common.text import Problem, quoted
from framestore.errors import BadVideoError, BuildError
from framestore.format import layout, shard
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Chunk, ShardWriter
from framestore.ingest.packing import Job, ShardTask
from framestore.sources.geometry import camera_columns
from framestore.sources.source import Heartbeat, ProbedVideo, Tools, VideoInfo
from framestore.storage.local import LocalStorage


@dataclass(frozen=True)
class BuildPaths:
    """The paths of a build, as every worker must see them."""

    source: Path | None  # None if it is a URL.
    root: Path
    running: Path | None  # A file in the build's scratch folder. None in a dry run.

    def heartbeat(self) -> Heartbeat:
        """A cheap function that raises once `running` is gone.

        Removing that file is how a build stops its tasks, on any executor and any machine.
        """
        due = 0.0

        def beat() -> None:
            nonlocal due
            if self.running and time.monotonic() >= due:
                due = time.monotonic() + 0.2
                if not self.running.exists():
                    raise BuildError(
                        f"A worker cannot see the build in {quoted(self.root)}, or it has ended. "
                        "Workers must share the file system, at the same paths."
                    )

        return beat

    def check(self) -> None:
        if self.source and not self.source.exists():
            raise BuildError(
                f"A worker cannot see {quoted(self.source)}. "
                "Workers must share the file system, at the same paths."
            )
        self.heartbeat()()


def preflight(paths: BuildPaths, tools: Iterable[Tools]) -> None:
    paths.check()
    if paths.running and not os.access(paths.running.parent, os.W_OK):
        raise BuildError(
            f"A worker may not write to {quoted(paths.root)}. Run workers as its owner."
        )
    for require in tools:
        require()


def write_shard(
    paths: BuildPaths,
    task: ShardTask,
    threads: int,
    decode_slots: AbstractContextManager[object],
    advance: Callable[[int], None] | None,
) -> dict[str, Any]:
    """Decode a task's videos into its shard, and return its `rows` and `failures`.

    It holds one of `decode_slots` only to decode, so another task can start while this one syncs.
    """
    assert paths.running
    paths.check()
    final = layout.shard_path(paths.root, task.name)
    if final.exists():
        return shard.attributes(LocalStorage(paths.root), task.name)
    folder, first = paths.running.with_name(secrets.token_hex(12)), task.jobs[0]
    rows, failures = [], []
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with decode_slots:
            paths.check()
            out = stack.enter_context(new_shard(folder, first.info, task.settings, threads))
            for job in task.jobs:
                try:
                    rows.append(_write_job(job, paths.heartbeat(), threads, out, advance))
                except BadVideoError as error:
                    paths.check()  # A file system that went away is not the video's fault.
                    failures.append(Problem(key=job.key, reason=str(error)))
        if not rows:
            return {"rows": rows, "failures": failures}
        about = {
            "build_id": task.build_id,
            "settings": task.settings.encode(),
            "failures": failures,
        }
        out.finish(final, rows, about)
    return shard.attributes(LocalStorage(paths.root), task.name)


def new_shard(folder: Path, like: VideoInfo, settings: Settings, threads: int) -> ShardWriter:
    channels = settings.audio_channels
    return ShardWriter(folder, like.sizes, settings.coder, threads, like.arrays, channels)


def write_video(
    out: ShardWriter,
    probed: ProbedVideo,
    threads: int,
    beat: Heartbeat,
    watched: Callable[[Iterator[Chunk]], Iterator[Chunk]],
    required_checksum: str | None = None,
) -> Row:
    """Returns its index row, less its key, its fingerprint and its labels."""

    def approve(checksum: str) -> None:
        if streams.approve:
            streams.approve(checksum)
        if required_checksum not in (None, checksum):
            raise BadVideoError(
                "damaged in the store, and SOURCE has it in another size, rate or codec, or with "
                "other sound or cameras; repair from the videos, or from an unchanged copy"
            )

    with probed.read(threads, beat) as streams:
        chunks = watched(streams.chunks or out.encoded(streams.frames))
        place = out.add_chunks(chunks, streams.arrays, streams.audio, approve)
    geometry = camera_columns({name: each.columns() for name, each in probed.info.cameras.items()})
    return place | geometry | streams.columns()


def _write_job(
    job: Job,
    beat: Heartbeat,
    threads: int,
    out: ShardWriter,
    advance: Callable[[int], None] | None,
) -> Row:
    def watched(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        frames = 0
        for chunk in chunks:
            beat()
            yield chunk
            frames += (count := len(chunk.times) if chunk.camera == 0 else 0)
            if advance:
                advance(count)
        if job.required_frames not in (None, frames):
            raise BadVideoError(
                f"to add its array would store it again with {frames:,} frames, and it has "
                f"{job.required_frames:,}; pass --replace for that"
            )
        row["content_hash"] = source.content_hash(beat)
        if (source.fingerprint(), source.modified()) != (job.fingerprint, job.modified):
            raise BadVideoError("it changed during the build; build again to store it")

    source = job.source
    row = {"key": job.key, "fingerprint": job.fingerprint, "modified": job.modified}
    row |= write_video(out, job.probed, threads, beat, watched, job.required_checksum)
    return row | {"copy_of": source.copy_of()}
