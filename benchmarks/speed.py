"""`python -m benchmarks.speed FOLDER`: framestore beside its peers, on videos from FOLDER."""

import argparse
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import framestore as fs
from benchmarks import chart, costs, measure, read, readers, report, workload
from benchmarks.read import Result
from benchmarks.targets import Target
from framestore import text


def _decoder(results: Mapping[str, Result], kind: str) -> float:
    return max(results[name].warm[kind] for name in (read.TORCHCODEC, read.DECORD))


def reading(results: Mapping[str, Result], work: Path) -> Iterator[Target]:
    clips, stripes = ({n: r.warm[kind] for n, r in results.items()} for kind in read.WARM)
    raw, jpeg, decoder = clips[read.RAW], clips[read.JPEG], _decoder(results, "clips")
    copy = max(clips[read.COPY], clips[read.COPIES])
    yield Target("raw clips, `Loader`, of the faster bare copy", raw / copy, "%", 0.75)
    yield Target("the same, over the faster decoder", raw / decoder, "×", 50)
    yield Target("the same, of stripes", raw / stripes[read.RAW], "%", 0.8)
    yield Target("with a random crop and flip, of none", clips[read.CROPPED] / raw, "%", 0.8)
    workers = clips[read.WORKERS] / decoder
    yield Target("raw clips, DataLoader with workers, over the faster decoder", workers, "×", 9)
    cold = results[read.RAW].from_disk["clips"]
    yield Target("raw clips, emptied cache: bytes read for each byte used", cold, most=1.2)
    ours, copy = stripes[read.RAW], max(stripes[read.COPY], stripes[read.COPIES])
    yield Target("raw stripes, `Loader`, of the faster bare copy", ours / copy, "%", 0.75)
    yield Target("the same, over torchcodec in order", ours / stripes[read.TORCHCODEC], "×", 6)
    alone = stripes[read.NO_WORKERS] / copy
    yield Target("raw stripes, DataLoader with no workers, of that copy", alone, "%", 0.35)
    yield Target("JPEG clips, `Loader`, over the faster decoder", jpeg / decoder, "×", 7)
    yield Target("the same, over the re-encoded video", jpeg / clips[read.SHORT_GOP], "×", 2)
    smaller = measure.size(work / "raw") / measure.size(work / "jpeg")
    yield Target("raw store's size over the JPEG store's", smaller, "×", 12)
    pairs = zip(fs.FrameStore(work / "raw"), fs.FrameStore(work / "jpeg"))
    quality = fmean(read.decibels(one[::30], other[::30]) for one, other in pairs)
    yield Target("JPEG store's PSNR against raw", quality, "dB", 38)


def speeds(results: Mapping[str, Result]) -> str:
    def row(name: str, result: Result) -> list[str]:
        rates = (f"{by[kind]:,.0f}" for by in (result.warm, result.cold) for kind in read.WARM)
        psnr = "exact" if math.isinf(result.decibels) else f"{result.decibels:.1f} dB"
        best = "; ".join(dict.fromkeys(result.best.values()))
        return [name, *rates, "" if name == read.CROPPED else psnr, best]

    header = ["reader", "clips", "stripes", "cold clips", "cold stripes", "pixels", "best settings"]
    return report.table(header, (row(*item) for item in results.items()))


def payback(results: Mapping[str, Result], work: Path, seconds: Mapping[str, float]) -> str:
    store = fs.FrameStore(work / "raw")
    samples = {"clips": len(store), "stripes": store.num_frames / readers.CLIP}

    def epochs(result: Result, kind: str, speed: Mapping[str, float]) -> str:
        saved = samples[kind] * (1 / _decoder(results, kind) - 1 / speed[kind])
        return f"{math.ceil(seconds[result.form] / saved):,}" if saved > 0 else "never"

    rows = [["the videos", text.size(measure.size(work / "videos")), "", "", ""]]
    for label, name in (
        ("re-encoded, a keyframe every 2 frames", read.SHORT_GOP),
        ("folder of JPEGs", read.FOLDER),
        ("framestore JPEG", read.JPEG),
        ("framestore raw", read.RAW),
    ):
        one = results[name]
        paid = (" / ".join(epochs(one, k, by) for by in (one.warm, one.cold)) for k in read.WARM)
        size = text.size(measure.size(work / one.form))
        rows.append([label, size, f"{seconds[one.form]:.1f} s", *paid])
    header = ["form", "bytes on disk", "time to make", "epochs of clips", "epochs of stripes"]
    return report.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--as-is", action="store_true", help="do not cut standard clips")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--out", type=Path, default=report.DOCS, help="for the page and chart")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".store", "bench-", ".") as name:  # /tmp may be memory, not a disk.
        work = Path(name).resolve()
        measure.say("Making each form of the videos.")
        (workload.take if options.as_is else workload.cut)(options.folder, work / "videos")
        starting = [*costs.starting()]  # While the disk is still quiet.
        seconds = costs.make_forms(work, min(options.rounds, 5))
        found = [*costs.building(work, seconds), *starting]
        found += costs.loader_memory(work / "raw")
        results = read.race(work, options.rounds, options.seconds)
        store = fs.FrameStore(work / "raw")
        size = "{2}×{1}".format(*store[0].shape)
        data = f"{text.count(len(store), 'video')} of {size}, {store.num_frames:,} frames in all. "
        sections = {
            "setting": data + report.setting("torchcodec", "decord", "zarr"),
            "speeds": speeds(results),
            "payback": payback(results, work, seconds),
            "targets": report.targets([*reading(results, work), *found]),
        }
    report.publish(options.out, sections)
    caption = f"Random 16-frame clips a second ({size}, {readers.CORES} cores, warm cache)"
    chart.draw(results, caption, options.out / "speed.png")


if __name__ == "__main__":
    main()
