"""`python -m benchmarks.large_sources FOLDER`: sources of 720p and 1080p, which a decoder must
also scale. They are made by enlarging the videos in FOLDER."""

from pathlib import Path

from benchmarks import measure, read, report, rivals, workload
from benchmarks.readers import Pattern
from benchmarks.speed import fastest
from benchmarks.targets import number, over, spread


def _row(videos: Path, work: Path, height: int, rounds: int) -> list[str]:
    size = f"{height * 16 // 9}:{height}"
    graph = f"scale={size}:force_original_aspect_ratio=increase,crop={size},setsar=1"
    options = "-vf", graph, *workload.H264, "-preset", "veryfast"
    folder = workload.fresh(work / "videos")
    for n, path in enumerate(workload.originals(videos)):
        workload.ffmpeg("-i", f"file:{path}", *options, folder / f"{n:04}.mp4")
    for codec in rivals.STORES.values():
        workload.build(folder, work / codec, "--codec", codec, size="256")
    pattern = {"clips": Pattern("random", 40, most_batches=2)}
    results = read.race(rivals.main_field(work), work / "raw", pattern, rounds)
    rates = {name: result.warm["clips"] for name, result in results.items()}
    best = fastest(rates[name] for name in rivals.DECODERS)
    sizes = {c: measure.size(work / c) / measure.size(folder) for c in rivals.STORES.values()}
    return [
        f"{height}p",
        *(spread(rates[name]) for name in rivals.DECODERS),
        *(
            f"{spread(over(rates[name], best), '×')} at {number(sizes[codec], '×')}"
            for name, codec in rivals.STORES.items()
        ),
    ]


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    rows = [_row(videos, work, height, min(rounds, 3)) for height in (720, 1080)]
    return {"large sources": report.table(["source", *rivals.DECODERS, *rivals.STORES], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
