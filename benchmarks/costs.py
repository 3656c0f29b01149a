"""What it costs to get there: building, starting the command, and a Loader's memory."""

import gc
import math
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measure, readers, workload
from benchmarks.targets import Target


def make_forms(work: Path, rounds: int) -> dict[str, float]:
    """Make every form of the videos, and return the seconds that each took."""
    videos, raw = work / "videos", work / "raw"
    builds = {
        "exact": lambda: workload.bare_build(videos, raw, exact=True),
        "default": lambda: workload.bare_build(videos, raw, exact=False),
        "jpeg": lambda: workload.build(videos, work / "jpeg", "--codec", "jpeg").seconds,
        "raw": lambda: workload.build(videos, raw).seconds,  # Last, so that it stays.
    }
    seconds = measure.in_turns(builds, rounds)
    again = measure.FRAMESTORE, "build", videos, raw, "--quiet"
    seconds |= measure.in_turns({"again": lambda: measure.run(*again).seconds}, rounds)
    seconds["short-gop"] = workload.reencode(videos, work / "short-gop")
    seconds["frames"] = workload.jpeg_folder(videos, work / "frames")
    return seconds


def building(work: Path, seconds: dict[str, float]) -> Iterator[Target]:
    raw = seconds["raw"]
    yield Target("raw build: time over bare ffmpegs, same pixels", raw / seconds["exact"], most=1.3)
    yield Target("the same, over ffmpeg's default, inexact colours", raw / seconds["default"])
    yield Target("building again with nothing new", seconds["again"] / raw, "%", most=0.1)
    long = workload.fresh(work / "long") / "long.mkv"
    workload.ffmpeg("-stream_loop", 19, "-i", measure.files(work / "videos")[0], "-c", "copy", long)
    for codec in ("raw", "jpeg"):
        cores = workload.build(long, work / "long.store", "--codec", codec).cores
        yield Target(f"{codec} build of one long video: cores busy", cores, "cores")
    workload.fresh(work / "long.store")


def starting() -> Iterator[Target]:
    commands = {
        "help": lambda: measure.run(measure.FRAMESTORE, "--help").seconds,
        "typer": lambda: measure.run(sys.executable, "-c", "import typer").seconds,
    }
    took = measure.in_turns(commands, 41)
    yield Target("`framestore --help` over `import typer`", took["help"] / took["typer"], most=2)


def loader_memory(raw: Path) -> Iterator[Target]:
    epoch = readers.loader(raw, readers.Pattern("random", 10))
    gc.collect()
    before, after = measure.memory("RssAnon"), []
    for _ in range(20):
        batch = max(math.prod(frames.shape) for frames in epoch())
        after.append((measure.memory("RssAnon") - before) / batch)
    bound = readers.CORES + 2 + 2  # Threads, prefetch, and the two that a loop holds in passing.
    yield Target("a Loader's memory over 20 epochs, at most", max(after), "batches", most=bound)
    yield Target("its growth from epoch 10 to 20", after[19] - after[9], "batches", most=1)
