"""`python -m benchmarks.speed FOLDER`: framestore beside its peers, on the videos in FOLDER."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import median

import framestore as fs
from benchmarks import chart, costs, fidelity, measure, read, readers, report, rivals, workload
from benchmarks.read import Result
from benchmarks.rivals import DECODERS, H264, JPEG, RAW
from benchmarks.targets import Rounds, Target, number, over, spread
from framestore.common import text

Results = Mapping[str, Result]


def fastest(rates: Iterable[Rounds | None]) -> Rounds:
    return max(filter(None, rates), key=median)


def _size(work: Path, form: str) -> float:
    return measure.size(work / form) / measure.size(work / "videos")


def reading(results: Results, work: Path) -> Iterator[Target]:
    def ratio(name: str, kind: str, *others: str) -> Rounds:
        return over(results[name].warm[kind], fastest(results[o].warm.get(kind) for o in others))

    copies, torchcodec = (rivals.COPY, rivals.COPIES), rivals.TORCHCODEC
    loss = fidelity.loss(work / "raw", work / "h264")
    yield Target("H.264: size over the videos'", _size(work, "h264"), most=2.2)
    yield Target("H.264: PSNR against raw", loss.decibels, "dB", 37)
    yield Target("H.264: mean error of the worst channel", loss.bias, "levels", most=0.5)
    for what, name, kind, others, unit, least in (
        ("H.264 clips, over the fastest decoder", H264, "clips", DECODERS, "×", 5),
        ("the same, over a keyframe every 2 frames", H264, "clips", [rivals.SHORT_GOP], "×", 2.5),
        ("H.264 stripes, over torchcodec in order", H264, "stripes", [torchcodec], "×", 1),
        ("JPEG clips, over the fastest decoder", JPEG, "clips", DECODERS, "×", 7),
        ("raw clips, over the fastest decoder", RAW, "clips", DECODERS, "×", 50),
        ("the same, DataLoader with workers", rivals.WORKERS, "clips", DECODERS, "×", 9),
        ("raw stripes, over torchcodec in order", RAW, "stripes", [torchcodec], "×", 6),
        ("raw clips, of the faster bare copy", RAW, "clips", copies, "%", 0.75),
        ("raw stripes, of the faster bare copy", RAW, "stripes", copies, "%", 0.75),
        ("the same, DataLoader with no workers", rivals.NO_WORKERS, "stripes", copies, "%", 0.35),
        ("`RandomCrop` and flip, of no crop", rivals.CROPPED, "clips", [RAW], "%", 0.8),
        ("`RandomResizedCrop`, of bare OpenCV", rivals.RESIZED, "clips", [rivals.OPENCV], "%", 0.9),
        (
            "the same, if that antialiases too",
            rivals.RESIZED,
            "clips",
            [rivals.OPENCV_SMOOTH],
            "%",
            None,
        ),
    ):
        yield Target(what, ratio(name, kind, *others), unit, least)
    yield Target(
        "resizing: PSNR against torch's, at the worst scale",
        fidelity.resizing(work / "raw"),
        "dB",
        45,
    )
    cold = results[RAW].from_disk["clips"]
    yield Target("raw clips, emptied cache: bytes read for each byte used", cold, most=1.2)


def codecs(results: Results, work: Path) -> str:
    """The README's table."""

    def row(name: str, codec: str) -> list[str]:
        def gain(kind: str, cache: str) -> str:
            rates = {n: getattr(results[n], cache).get(kind) for n in (name, *DECODERS)}
            return spread(over(rates.pop(name), fastest(rates.values())), "×")

        pixels = fidelity.loss(work / "raw", work / codec).decibels
        speeds = gain("clips", "warm"), gain("clips", "cold"), gain("stripes", "warm")
        return [f"`{codec}`", number(_size(work, codec), "×"), *speeds, _pixels(pixels)]

    header = ["`--codec`", "size", "random clips", "the same, cold cache", "in order", "pixels"]
    return report.table(header, (row(*item) for item in rivals.STORES.items()))


def _pixels(decibels: float) -> str:
    return "exact" if math.isinf(decibels) else f"{decibels:.1f} dB"


def speeds(results: Results) -> str:
    def row(name: str, result: Result) -> list[str]:
        rates = (by.get(kind) for by in (result.warm, result.cold) for kind in read.WARM)
        best = "; ".join(dict.fromkeys(result.best.values()))
        return [name, *(spread(rate) if rate else "" for rate in rates), best]

    header = ["reader", "clips", "stripes", "cold clips", "cold stripes", "best settings"]
    return report.table(header, (row(*item) for item in results.items()))


def payback(results: Results, work: Path, seconds: Mapping[str, Rounds]) -> str:
    store = fs.FrameStore(work / "raw")
    samples = {"clips": len(store), "stripes": store.num_frames / readers.CLIP}

    def epochs(name: str, form: str, kind: str, cache: str) -> str:
        """Both sides read from the same kind of cache."""
        rates = {n: getattr(results[n], cache).get(kind) for n in (name, *DECODERS)}
        saved = samples[kind] * (-1 / median(rates.pop(name)) + 1 / median(fastest(rates.values())))
        return f"{math.ceil(median(seconds[form]) / saved):,}" if saved > 0 else "never"

    rows = []
    for name, form in (
        rivals.STORES | {rivals.FOLDER: "frames", rivals.SHORT_GOP: "short-gop"}
    ).items():
        paid = (" / ".join(epochs(name, form, k, c) for c in ("warm", "cold")) for k in read.WARM)
        rows.append([name, number(_size(work, form), "×"), spread(seconds[form], "s"), *paid])
    header = ["form", "size", "time to make", "epochs of clips", "epochs of stripes"]
    return report.table(header, rows)


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    measure.say("Making each form of the videos.")
    workload.copy(videos, work / "videos")
    starting = [*costs.starting()]  # While the disk is still quiet.
    seconds = costs.make_forms(work, min(rounds, 3))
    found = [*costs.building(work, seconds), *starting, *costs.loader_memory(work / "raw")]
    found += costs.sound(work, rounds)
    field = rivals.whole_field(work)
    results = read.race(field, work / "raw", read.WARM, rounds)
    read.race_cold(field, results)
    chart.speeds(
        results, {n: _size(work, r.folder.name) for n, r in field.items()}, out / "speed.png"
    )
    store = fs.FrameStore(work / "raw")
    data = f"{text.count(len(store), 'video')}, {store.num_frames:,} frames, at {workload.SIZE}. "
    return {
        "setting": data
        + report.setting("torchcodec", "decord", "spdl-io", "av", "opencv-python-headless")
        + f" Builds run ffmpeg {report.ffmpeg_version()}.",
        "codecs": codecs(results, work),
        "speeds": speeds(results),
        "payback": payback(results, work, seconds),
        "targets": report.targets([*reading(results, work), *found]),
    }


if __name__ == "__main__":
    report.main(__doc__, sections)
