"""Costs other than reading frames: building, starting the command, sound, a Loader's memory."""

import gc
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import measure, readers, throughput, workload
from benchmarks.targets import Target, ratios


def convert_videos(work: Path, rounds: int) -> dict[str, list[float]]:
    """Convert the videos to every format that a reader needs. Returns the seconds of each."""
    videos, raw = work / "videos", work / "raw"

    def build(codec: str) -> float:
        return workload.build(videos, work / codec, "--codec", codec).seconds

    builds: dict[str, Callable[[], float]] = {"bare": lambda: workload.bare_build(videos, raw)}
    builds |= {codec: partial(build, codec) for codec in ("raw", "jpeg", "h264")}
    builds["again"] = lambda: (
        measure.run(measure.FRAMESTORE, "build", videos, raw, "--quiet").seconds
    )
    seconds = measure.interleave(builds, rounds)
    seconds["short-gop"] = [workload.reencode(videos, work / "short-gop")]
    seconds["frames"] = [workload.jpeg_folder(videos, work / "frames")]
    return seconds


def build_times(work: Path, seconds: dict[str, list[float]]) -> Iterator[Target]:
    raw = seconds["raw"]
    yield Target(
        "H.264 build: time over JPEG's", ratios(seconds["h264"], seconds["jpeg"]), at_most=2
    )
    yield Target("raw build: time over plain ffmpeg's", ratios(raw, seconds["bare"]), at_most=1.3)
    yield Target(
        "building again with nothing new, of the first build's time",
        ratios(seconds["again"], raw),
        "%",
        at_most=0.1,
    )
    long = workload.empty_folder(work / "long") / "long.mkv"
    workload.ffmpeg("-stream_loop", 9, "-i", measure.files(work / "videos")[0], "-c", "copy", long)
    for codec in ("raw", "jpeg", "h264"):
        cores = workload.build(long, work / "long.store", "--codec", codec).cores
        yield Target(f"{codec} build of one long video: cores busy", cores, "cores")
    workload.empty_folder(work / "long.store")


def startup_time() -> Iterator[Target]:
    commands = {
        "help": lambda: measure.run(measure.FRAMESTORE, "--help").seconds,
        "typer": lambda: measure.run(sys.executable, "-c", "import typer").seconds,
    }
    took = measure.interleave(commands, 11)
    yield Target("`framestore --help` over `import typer`", ratios(*took.values()), at_most=2)


def sound(work: Path, rounds: int) -> Iterator[Target]:
    store, plain = work / "sound", readers.Pattern("random", 40)
    for rate, channels in ((16_000, 1), (48_000, 2)):
        workload.build(work / "videos", store, "--audio", rate, "--audio-channels", channels)
        measure.warm_page_cache(store)
        patterns = replace(plain, fields=("audio",)), plain
        turns = {
            p: partial(
                throughput.samples_per_second, readers.loader(store, p), throughput.TURN_SECONDS
            )
            for p in patterns
        }
        measure.interleave(turns, 1)
        what = f"raw clips with sound at {rate:,} Hz × {channels}, of those without"
        yield Target(what, ratios(*measure.interleave(turns, rounds).values()), "%", 0.8)
    workload.empty_folder(store)


def loader_memory(raw: Path) -> Iterator[Target]:
    epoch = readers.loader(raw, readers.Pattern("random", 10))
    gc.collect()
    before, after = measure.memory("RssAnon"), []
    for _ in range(20):
        batch = max(math.prod(frames.shape) for frames in epoch())
        after.append((measure.memory("RssAnon") - before) / batch)
    bound = readers.CORES + 2 + 2  # Threads, prefetch, and two that the loop holds.
    yield Target("a Loader's memory over 20 epochs, at most", max(after), "batches", at_most=bound)
    yield Target("its growth from epoch 10 to 20", after[19] - after[9], "batches", at_most=1)
