"""`python -m benchmarks.large_sources FOLDER`: sources of 720p and 1080p, which a decoder must
also scale. They are made by enlarging the videos in FOLDER."""

from pathlib import Path

from benchmarks import competitors, measure, report, throughput, workload
from benchmarks.readers import Pattern
from benchmarks.speed import fastest
from benchmarks.targets import format_number, format_rounds, ratios

_DECODERS = {competitors.TORCHCODEC: "exact", competitors.SPDL: ""}


def _row(videos: Path, work: Path, height: int, rounds: int) -> list[str]:
    size = f"{height * 16 // 9}:{height}"
    graph = f"scale={size}:force_original_aspect_ratio=increase,crop={size},setsar=1"
    options = "-vf", graph, *workload.H264, "-preset", "veryfast"
    folder = workload.empty_folder(work / "videos")
    for n, path in enumerate(workload.originals(videos)):
        workload.ffmpeg("-i", f"file:{path}", *options, folder / f"{n:04}.mp4")
    for codec in competitors.STORES.values():
        workload.build(folder, work / codec, "--codec", codec, size="256")
    # The decoders take seconds for a batch. So only the two fastest run, each with the settings
    # that win on small videos, and for the first two batches.
    compared, raw = competitors.codecs_and_decoders(work), work / "raw"
    ours = {name: compared[name] for name in competitors.STORES}
    peers = {
        name: compared[name]._replace(settings={"": compared[name].settings[setting]})
        for name, setting in _DECODERS.items()
    }
    results = throughput.measure_warm(ours, raw, {"clips": Pattern("random", 400)}, rounds)
    results |= throughput.measure_warm(
        peers, raw, {"clips": Pattern("random", 400, max_batches=2)}, rounds
    )
    rates = {name: result.warm["clips"] for name, result in results.items()}
    best = fastest(rates[name] for name in _DECODERS)
    sizes = {c: measure.size(work / c) / measure.size(folder) for c in competitors.STORES.values()}
    return [
        f"{height}p",
        *(format_rounds(rates[name]) for name in _DECODERS),
        *(
            f"{format_rounds(ratios(rates[name], best), '×')} at {format_number(sizes[codec], '×')}"
            for name, codec in competitors.STORES.items()
        ),
    ]


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    rows = [_row(videos, work, height, min(rounds, 3)) for height in (720, 1080)]
    return {"large sources": report.table(["source", *_DECODERS, *competitors.STORES], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
