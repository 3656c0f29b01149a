"""`python -m benchmarks.large_sources FOLDER`: sources of 720p and 1080p, which a decoder must
also scale. They are made by enlarging the videos in FOLDER."""

from pathlib import Path

from benchmarks import competitors, measure, report, throughput, workload
from benchmarks.targets import format_number, format_rounds, ratios

_DECODERS = competitors.TORCHCODEC, competitors.SPDL


def _row(videos: Path, work: Path, height: int, rounds: int) -> list[str]:
    size = f"{height * 16 // 9}:{height}"
    graph = f"scale={size}:force_original_aspect_ratio=increase,crop={size},setsar=1"
    options = "-vf", graph, *workload.H264, "-preset", "veryfast"
    folder = workload.empty_folder(work / "videos")
    for n, path in enumerate(workload.originals(videos)):
        workload.ffmpeg("-i", f"file:{path}", *options, folder / f"{n:04}.mp4")
    for codec in competitors.STORES.values():
        workload.build(folder, work / codec, "--codec", codec, size="256")
    # The decoders take seconds for a batch. So only two run, with one setting each.
    compared = competitors.stores_and_decoders(work)
    del compared[competitors.DECORD], compared[competitors.TORCHCODEC].settings["approximate"]
    rates = throughput.measure_rates(compared, work / "raw", "clips", rounds)
    best = throughput.fastest(rates, _DECODERS)
    sizes = {c: measure.size(work / c) / measure.size(folder) for c in competitors.STORES.values()}
    return [
        f"{height}p",
        *(format_rounds(rates[name]) for name in _DECODERS),
        *(
            f"{format_rounds(ratios(rates[name], best), '×')} at {format_number(sizes[codec], '×')}"
            for name, codec in competitors.STORES.items()
        ),
    ]


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    rows = [_row(videos, work, height, rounds) for height in (720, 1080)]
    return {"large sources": report.table(["source", *_DECODERS, *competitors.STORES], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections, rounds=3)
