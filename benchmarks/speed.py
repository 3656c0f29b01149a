"""`python -m benchmarks.speed FOLDER`: framestore beside its peers, on the videos in FOLDER."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import median

import framestore as fs
from benchmarks import (
    chart,
    competitors,
    costs,
    fidelity,
    measure,
    race,
    readers,
    report,
    throughput,
    workload,
)
from benchmarks.competitors import DECODERS, H264, JPEG, RAW
from benchmarks.targets import Rounds, Target, format_number, format_rounds, ratios
from benchmarks.throughput import Result
from framestore.common import text

Results = Mapping[str, Result]
_COLUMNS = {  # The kind of reading, and the state of the page cache.
    "feeding a training step": (race.KIND, "warm"),
    "clips alone": ("clips", "warm"),
    "the same, cold cache": ("clips", "cold"),
    "in order": ("stripes", "warm"),
}


def fastest(rates: Iterable[Rounds | None]) -> Rounds:
    return max(filter(None, rates), key=median)


def _relative_size(work: Path, folder: str) -> float:
    """The size of a folder in `work`, as a multiple of the source videos'."""
    return measure.size(work / folder) / measure.size(work / "videos")


def reading_targets(results: Results, work: Path, loss: fidelity.PixelError) -> Iterator[Target]:
    def ratio(name: str, kind: str, *others: str) -> Rounds:
        return ratios(results[name].warm[kind], fastest(results[o].warm.get(kind) for o in others))

    copies, torchcodec = (competitors.COPY, competitors.COPIES), competitors.TORCHCODEC
    yield Target("H.264: size over the videos'", _relative_size(work, "h264"), at_most=2.2)
    yield Target("H.264: PSNR against raw", loss.decibels, "dB", 37)
    yield Target("H.264: mean error of the worst channel", loss.bias, "levels", at_most=0.5)
    for what, name, kind, others, unit, at_least in (
        ("H.264 clips, over the fastest decoder", H264, "clips", DECODERS, "×", 5),
        (
            "the same, over a keyframe every 2 frames",
            H264,
            "clips",
            [competitors.SHORT_GOP],
            "×",
            2.5,
        ),
        ("H.264 stripes, over torchcodec in order", H264, "stripes", [torchcodec], "×", 1),
        ("JPEG clips, over the fastest decoder", JPEG, "clips", DECODERS, "×", 7),
        ("raw clips, over the fastest decoder", RAW, "clips", DECODERS, "×", 50),
        ("the same, DataLoader with workers", competitors.WORKERS, "clips", DECODERS, "×", 9),
        ("raw stripes, over torchcodec in order", RAW, "stripes", [torchcodec], "×", 6),
        ("raw clips, of the faster bare copy", RAW, "clips", copies, "%", 0.8),
        ("raw stripes, of the faster bare copy", RAW, "stripes", copies, "%", 0.8),
        (
            "the same, DataLoader with no workers",
            competitors.NO_WORKERS,
            "stripes",
            copies,
            "%",
            0.35,
        ),
        ("64 single raw frames, of the faster bare copy", RAW, "frames", copies, "%", 0.7),
        ("`RandomCrop` and flip, of no crop", competitors.CROPPED, "clips", [RAW], "%", 0.8),
        (
            "`RandomResizedCrop`, of bare OpenCV",
            competitors.RESIZED,
            "clips",
            [competitors.OPENCV],
            "%",
            0.9,
        ),
        (
            "the same, if OpenCV antialiases too",
            competitors.RESIZED,
            "clips",
            [competitors.OPENCV_ANTIALIASED],
            "%",
            None,
        ),
    ):
        yield Target(what, ratio(name, kind, *others), unit, at_least)
    yield Target(
        "resizing: PSNR against torch's, at the worst scale",
        fidelity.resize_psnr(work / "raw"),
        "dB",
        45,
    )
    cold = results[RAW].from_disk["clips"]
    yield Target("raw clips, cold cache: bytes read for each byte used", cold, at_most=1.2)


def codecs(results: Results, work: Path, losses: dict[str, fidelity.PixelError]) -> str:
    """The table of the three codecs' sizes, speeds and PSNR."""

    def row(name: str, codec: str) -> list[str]:
        def gain(kind: str, cache: str) -> str:
            rates = {n: getattr(results[n], cache).get(kind) for n in (name, *DECODERS)}
            return format_rounds(ratios(rates.pop(name), fastest(rates.values())), "×")

        speeds = (gain(*column) for column in _COLUMNS.values())
        return [
            f"`{codec}`",
            format_number(_relative_size(work, codec), "×"),
            *speeds,
            _pixels(losses[codec].decibels),
        ]

    header = ["`--codec`", "size", *_COLUMNS, "pixels"]
    return report.table(header, (row(*item) for item in competitors.STORES.items()))


def _pixels(decibels: float) -> str:
    return "exact" if math.isinf(decibels) else f"{decibels:.1f} dB"


def speeds(results: Results) -> str:
    def row(name: str, result: Result) -> list[str]:
        rates = [getattr(result, cache).get(kind) for kind, cache in _COLUMNS.values()]
        rates.append(result.warm.get("frames"))
        best = "; ".join(dict.fromkeys(filter(None, result.best.values())))
        return [name, *(format_rounds(rate) if rate else "" for rate in rates), best]

    header = ["reader", *_COLUMNS, "single frames", "best settings"]
    return report.table(header, (row(*item) for item in results.items()))


def payback(results: Results, work: Path, seconds: Mapping[str, Rounds]) -> str:
    """The table of how many epochs each format takes to save the time that it took to make."""
    store = fs.FrameStore(work / "raw")
    samples = {
        race.KIND: len(store),
        "clips": len(store),
        "stripes": store.num_frames / readers.CLIP,
    }

    def epochs(name: str, folder: str, kind: str, cache: str) -> str:
        """Both sides read from the same kind of cache."""
        rates = {n: getattr(results[n], cache).get(kind) for n in (name, *DECODERS)}
        saved = samples[kind] * (-1 / median(rates.pop(name)) + 1 / median(fastest(rates.values())))
        return f"{math.ceil(median(seconds[folder]) / saved):,}" if saved > 0 else "never"

    rows = []
    for name, folder in (
        competitors.STORES | {competitors.FOLDER: "frames", competitors.SHORT_GOP: "short-gop"}
    ).items():
        paid = (epochs(name, folder, *column) for column in _COLUMNS.values())
        rows.append(
            [
                name,
                format_number(_relative_size(work, folder), "×"),
                format_rounds(seconds[folder], "s"),
                *paid,
            ]
        )
    header = ["format", "size", "time to make", *_COLUMNS]
    return report.table(header, rows)


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    measure.log("Converting the videos for each reader.")
    workload.copy(videos, work / "videos")
    startup = [*costs.startup_time()]  # Before builds keep the disk busy.
    seconds = costs.convert_videos(work, min(rounds, 2))
    found = [*costs.build_times(work, seconds), *startup, *costs.loader_memory(work / "raw")]
    found += costs.sound(work, rounds)
    compared = competitors.all_competitors(work)
    results = throughput.measure_warm(compared, work / "raw", throughput.WARM, rounds)
    race.run(work, results, rounds)
    throughput.measure_cold(compared, results, rounds)
    chart.speeds(
        results,
        {n: _relative_size(work, r.folder.name) for n, r in compared.items()},
        out / "speed.png",
    )
    losses = {c: fidelity.pixel_error(work / "raw", work / c) for c in competitors.STORES.values()}
    store = fs.FrameStore(work / "raw")
    data = f"{text.count(len(store), 'video')}, {store.num_frames:,} frames, at {workload.SIZE}. "
    return {
        "setting": data
        + report.setting("torchcodec", "decord", "spdl-io", "av", "opencv-python-headless")
        + f" Builds run ffmpeg {report.ffmpeg_version()}.",
        "codecs": codecs(results, work, losses),
        "speeds": speeds(results),
        "payback": payback(results, work, seconds),
        "targets": report.targets([*reading_targets(results, work, losses["h264"]), *found]),
    }


if __name__ == "__main__":
    report.main(__doc__, sections, rounds=3)
