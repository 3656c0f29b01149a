"""What it costs to get there: building, starting the command, and a Loader's memory."""

import gc
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import measure, read, readers, workload
from benchmarks.targets import Target, over


def make_forms(work: Path, rounds: int) -> dict[str, list[float]]:
    """Make every form of the videos, and return the seconds that each took."""
    videos, raw = work / "videos", work / "raw"

    def build(codec: str) -> float:
        return workload.build(videos, work / codec, "--codec", codec).seconds

    builds: dict[str, Callable[[], float]] = {"bare": lambda: workload.bare_build(videos, raw)}
    builds |= {codec: partial(build, codec) for codec in ("raw", "jpeg", "h264")}
    builds["again"] = lambda: (
        measure.run(measure.FRAMESTORE, "build", videos, raw, "--quiet").seconds
    )
    seconds = measure.in_turns(builds, rounds)
    seconds["short-gop"] = [workload.reencode(videos, work / "short-gop")]
    seconds["frames"] = [workload.jpeg_folder(videos, work / "frames")]
    return seconds


def building(work: Path, seconds: dict[str, list[float]]) -> Iterator[Target]:
    raw = seconds["raw"]
    yield Target("H.264 build: time over JPEG's", over(seconds["h264"], seconds["jpeg"]), most=2)
    yield Target("raw build: time over bare ffmpegs'", over(raw, seconds["bare"]), most=1.3)
    yield Target("building again with nothing new", over(seconds["again"], raw), "%", most=0.1)
    long = workload.fresh(work / "long") / "long.mkv"
    workload.ffmpeg("-stream_loop", 9, "-i", measure.files(work / "videos")[0], "-c", "copy", long)
    for codec in ("raw", "jpeg", "h264"):
        cores = workload.build(long, work / "long.store", "--codec", codec).cores
        yield Target(f"{codec} build of one long video: cores busy", cores, "cores")
    workload.fresh(work / "long.store")


def starting() -> Iterator[Target]:
    commands = {
        "help": lambda: measure.run(measure.FRAMESTORE, "--help").seconds,
        "typer": lambda: measure.run(sys.executable, "-c", "import typer").seconds,
    }
    took = measure.in_turns(commands, 11)
    yield Target("`framestore --help` over `import typer`", over(*took.values()), most=2)


def sound(work: Path, rounds: int) -> Iterator[Target]:
    store, plain = work / "sound", readers.Pattern("random", 40)
    for rate, channels in ((16_000, 1), (48_000, 2)):
        workload.build(work / "videos", store, "--audio", rate, "--audio-channels", channels)
        measure.fill_cache(store)
        patterns = replace(plain, fields=("audio",)), plain
        turns = {p: partial(read.rate, readers.loader(store, p), 1.0) for p in patterns}
        measure.in_turns(turns, 1)
        what = f"raw clips with sound at {rate:,} Hz × {channels}, of those without"
        yield Target(what, over(*measure.in_turns(turns, rounds).values()), "%", 0.8)
    workload.fresh(store)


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
