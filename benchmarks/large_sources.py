"""`python -m benchmarks.large_sources FOLDER`: sources of 720p and 1080p, which a decoder must
also scale. They are made by enlarging the videos in FOLDER."""

from pathlib import Path

from benchmarks import measure, read, report, rivals, workload
from benchmarks.readers import CORES, Pattern
from benchmarks.speed import fastest
from benchmarks.targets import number, over, spread

_DECODERS = {rivals.TORCHCODEC: f"{CORES}×1 threads exact", rivals.SPDL: f"{CORES}×1 threads"}


def _row(videos: Path, work: Path, height: int, rounds: int) -> list[str]:
    size = f"{height * 16 // 9}:{height}"
    graph = f"scale={size}:force_original_aspect_ratio=increase,crop={size},setsar=1"
    options = "-vf", graph, *workload.H264, "-preset", "veryfast"
    folder = workload.fresh(work / "videos")
    for n, path in enumerate(workload.originals(videos)):
        workload.ffmpeg("-i", f"file:{path}", *options, folder / f"{n:04}.mp4")
    for codec in rivals.STORES.values():
        workload.build(folder, work / codec, "--codec", codec, size="256")
    # The decoders take seconds for a batch. So only the two fastest run, each with the settings
    # that win on small videos, and for the first two batches.
    field, raw = rivals.main_field(work), work / "raw"
    ours = {name: field[name] for name in rivals.STORES}
    peers = {
        name: field[name]._replace(settings={"": field[name].settings[setting]})
        for name, setting in _DECODERS.items()
    }
    results = read.race(ours, raw, {"clips": Pattern("random", 400)}, rounds)
    results |= read.race(peers, raw, {"clips": Pattern("random", 400, most_batches=2)}, rounds)
    rates = {name: result.warm["clips"] for name, result in results.items()}
    best = fastest(rates[name] for name in _DECODERS)
    sizes = {c: measure.size(work / c) / measure.size(folder) for c in rivals.STORES.values()}
    return [
        f"{height}p",
        *(spread(rates[name]) for name in _DECODERS),
        *(
            f"{spread(over(rates[name], best), '×')} at {number(sizes[codec], '×')}"
            for name, codec in rivals.STORES.items()
        ),
    ]


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    rows = [_row(videos, work, height, min(rounds, 3)) for height in (720, 1080)]
    return {"large sources": report.table(["source", *_DECODERS, *rivals.STORES], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
