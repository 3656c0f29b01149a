"""`python -m benchmarks.speed FOLDER`: reading alone, and building, beside the peers."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import framestore as fs
from benchmarks import (
    competitors,
    fidelity,
    measure,
    readers,
    report,
    targets,
    throughput,
    workload,
)
from benchmarks.competitors import DECODERS, STORES
from benchmarks.targets import Rounds, format_number, format_rounds, ratios
from benchmarks.throughput import Rates, fastest
from framestore.common import text

_KINDS = {"clips": "clips", "cold": "the same, cold cache", "stripes": "in order"}


def convert_videos(work: Path, rounds: int) -> dict[str, list[float]]:
    """Convert the videos to every format that a reader needs. Returns the seconds of each."""
    videos = work / "videos"
    builds: dict[str, Callable[[], float]] = {
        "bare": partial(workload.bare_build, videos, work / "raw")
    }
    for codec in STORES.values():
        builds[codec] = partial(workload.build, videos, work / codec, "--codec", codec)
    seconds = measure.interleave(builds, rounds)
    seconds["short-gop"] = [workload.reencode(videos, work / "short-gop")]
    seconds["frames"] = [workload.jpeg_folder(videos, work / "frames")]
    return seconds


def _relative_size(work: Path, folder: str) -> float:
    return measure.size(work / folder) / measure.size(work / "videos")


def codecs(rates: Mapping[str, Rates], work: Path) -> str:
    """The table of the three codecs' sizes, speeds and PSNR."""
    rows = []
    for name, codec in STORES.items():
        gains = {k: ratios(rates[k][name], fastest(rates[k], DECODERS)) for k in _KINDS}
        size = _relative_size(work, codec)
        decibels = fidelity.store_psnr(work / "raw", work / codec)
        targets.check(f"{codec} clips, over the fastest decoder", gains["clips"])
        if codec == "h264":
            targets.check("H.264: size over the videos'", [size])
            targets.check("H.264: dB against raw", [decibels])
        speeds = (format_rounds(gain, "×") for gain in gains.values())
        pixels = "exact" if math.isinf(decibels) else f"{decibels:.1f} dB"
        rows.append([f"`{codec}`", format_number(size, "×"), *speeds, pixels])
    return report.table(["`--codec`", "size", *_KINDS.values(), "pixels"], rows)


def speeds(rates: Mapping[str, Rates]) -> str:
    rows = (
        [name, *(format_rounds(rates[k][name]) if name in rates[k] else "" for k in _KINDS)]
        for name in rates["clips"]
    )
    return report.table(["reader", *_KINDS.values()], rows)


def payback(rates: Mapping[str, Rates], work: Path, seconds: Mapping[str, Rounds]) -> str:
    """The table of how many epochs each format takes to save the time that it took to make."""
    store = fs.FrameStore(work / "raw")

    def epochs(name: str, folder: str, kind: str) -> str:
        samples = store.num_frames / readers.CLIP if kind == "stripes" else len(store)
        saved = samples / median(fastest(rates[kind], DECODERS)) - samples / median(
            rates[kind][name]
        )
        return f"{math.ceil(median(seconds[folder]) / saved):,}" if saved > 0 else "never"

    folders = STORES | {competitors.FOLDER: "frames", competitors.SHORT_GOP: "short-gop"}
    rows = []
    for name, folder in folders.items():
        costs = (
            format_number(_relative_size(work, folder), "×"),
            format_rounds(seconds[folder], "s"),
        )
        rows.append([name, *costs, *(epochs(name, folder, kind) for kind in _KINDS)])
    return report.table(["format", "size", "time to make", *_KINDS.values()], rows)


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    measure.log("Converting the videos for each reader.")
    workload.copy(videos, work / "videos")
    seconds = convert_videos(work, min(rounds, 3))
    targets.check(
        "a raw build's time, over plain ffmpeg's", ratios(seconds["raw"], seconds["bare"])
    )
    compared = competitors.all_competitors(work)
    rates = {k: throughput.measure_rates(compared, work / "raw", k, rounds) for k in _KINDS}
    store = fs.FrameStore(work / "raw")
    data = f"{text.count(len(store), 'video')}, {store.num_frames:,} frames, at {workload.SIZE}. "
    packages = "torchvision", "torchcodec", "decord", "spdl-io", "av", "opencv-python-headless"
    ffmpeg = f"Builds run ffmpeg {report.ffmpeg_version()}."
    return {
        "setting": f"{data}{report.setting(*packages)} {ffmpeg}",
        "codecs": codecs(rates, work),
        "speeds": speeds(rates),
        "payback": payback(rates, work, seconds),
    }


if __name__ == "__main__":
    report.main(__doc__, sections)
