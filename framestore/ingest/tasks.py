"""The functions that workers run, be they threads here or processes on a cluster.

A task may run twice, even at once. A bad video is a value that it returns, never an error.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from framestore.errors import BuildError
from framestore.format import layout, shard
from framestore.format.manifest import Settings
from framestore.format.writer import Frame, ShardWriter
from framestore.ingest.packing import Job, Task
from framestore.problems import Problem
from framestore.sources.source import BadVideoError
from framestore.sources.timeline import Timeline
from framestore.sources.video import ffmpeg_binary, files
from framestore.sources.video.decode import Decoder
from framestore.text import quoted


@dataclass(frozen=True)
class Site:
    """The paths of a build, as every worker must see them."""

    source: Path
    root: Path
    running: Path | None  # A file in the build's scratch folder. None in a dry run.

    def heartbeat(self) -> Callable[[], None]:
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
        if not self.source.exists():
            raise BuildError(
                f"A worker cannot see {quoted(self.source)}. "
                "Workers must share the file system, at the same paths."
            )
        self.heartbeat()()


def preflight(site: Site) -> None:
    site.check()
    if site.running and not os.access(site.running.parent, os.W_OK):
        raise BuildError(
            f"A worker may not write to {quoted(site.root)}. Run workers as its owner."
        )
    ffmpeg_binary.find()


class Candidate(NamedTuple):
    key: str
    path: str
    known: tuple[str, ...]  # The fingerprints with which it is already stored.


def examine(
    batch: Sequence[Candidate], site: Site, settings: Settings
) -> dict[str, str | Job | BadVideoError]:
    """By key: the fingerprint if it is a known one, else what to decode, or why not."""
    site.check()
    beat = site.heartbeat()
    found: dict[str, str | Job | BadVideoError] = {}
    for key, path, known in batch:
        beat()
        try:
            fingerprint = files.fingerprint(path)
            if fingerprint in known:
                found[key] = fingerprint
                continue
            from framestore.sources.video.probe import probe  # PyAV is slow to import.

            properties = probe(path)
            height, width = properties.geometry(settings).stored
            frames = properties.stored_frames(settings)
            found[key] = Job(key, path, fingerprint, properties, width, height, frames)
        except BadVideoError as error:
            found[key] = BadVideoError(str(error))  # Its traceback would keep a decoder alive.
    return found


def faults(key: str, path: str, settings: Settings) -> int:
    """0 if the video decodes whole, 1 if with a warning, and 2 if not at all."""
    from framestore.sources.video.probe import probe

    try:
        files.fingerprint(path)
        decoder = Decoder(key, path, probe(path), settings, 1, lambda: None)
        for _ in decoder.frames():
            pass
    except BadVideoError:
        return 2
    return int(bool(decoder.warning))


def write_shard(
    task: Task,
    site: Site,
    threads: int,
    turn: AbstractContextManager[object],
    advance: Callable[[int], None] | None,
) -> dict[str, Any]:
    """Decode a task's videos into its shard, and return its `rows` and `failures`.

    It holds `turn` while it decodes, so that another task can start while this one syncs.
    """
    assert site.running
    site.check()
    final = layout.shard_path(site.root, task.name)
    if final.exists():
        return shard.attributes(final)
    folder, first = site.running.with_name(secrets.token_hex(12)), task.jobs[0]
    rows, failures = [], []
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with turn:
            site.check()
            out = ShardWriter(folder, first.height, first.width, task.settings.coder, threads)
            stack.enter_context(out)
            for job in task.jobs:
                try:
                    rows.append(_write_video(job, task, site, threads, out, advance))
                except BadVideoError as error:
                    site.check()  # A file system that went away is not the video's fault.
                    failures.append(Problem(key=job.key, reason=str(error)))
        contents = {"rows": rows, "failures": failures}
        if not rows:
            return contents
        out.finish(final, {"build_id": task.build_id, "settings": asdict(task.settings)} | contents)
    return shard.attributes(final)


def _write_video(
    job: Job,
    task: Task,
    site: Site,
    threads: int,
    out: ShardWriter,
    advance: Callable[[int], None] | None,
) -> dict[str, Any]:
    beat = site.heartbeat()

    def watched(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            beat()
            yield frame
            if advance:
                advance(1)

    decoder = Decoder(job.key, job.path, job.properties, task.settings, threads, beat)
    timeline = Timeline(job.properties.rate, task.settings.fps)
    with closing(decoder.frames()) as decoded:
        place = out.add(watched(timeline.frames(decoded)))
    origin = {"key": job.key, "fingerprint": job.fingerprint, "warning": decoder.warning}
    return {"shard": task.name, **origin, **place, **timeline.timing()}
