"""`python -m benchmarks.curve FOLDER`: H.264's size against its speed, by crf and by setting."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import framestore as fs
from benchmarks import chart, competitors, fidelity, measure, readers, report, throughput, workload
from benchmarks.targets import format_number, format_rounds, ratios
from framestore.format.codecs.h264 import H264

_Point = tuple[int, Mapping[str, object], int]  # Frames in a group, x264's options, and the crf.
_CRF = H264.options["crf"].default
_CRFS = 14, 17, _CRF, 22, 24, 27, 30
# Other encoder settings, each at the crf that gives about the default's PSNR.
_OTHER_SETTINGS: dict[str, _Point] = {
    "groups of 9": (9, {}, 20),
    "groups of 65": (65, {"rc-lookahead": 65}, 20),
    "3 B-frames in a row": (25, {"bframes": 3}, 21),
    "15 B-frames in a row": (33, {"bframes": 15}, 18),
    "adaptive B-frames": (25, {"b-adapt": 1}, 22),
    "CABAC and deblocking": (25, {"cabac": 1, "no-deblock": 0}, 20),
}


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    workload.copy(videos, work / "videos", at_least=1)
    workload.build(work / "videos", work / "raw")
    points: dict[str, _Point] = {f"`--crf {crf}`": (H264.group, {}, crf) for crf in _CRFS}
    points |= _OTHER_SETTINGS
    stores = {name: work / str(n) for n, name in enumerate(points)}
    for name, (group, x264, crf) in points.items():
        with patch.object(H264, "x264", {**H264.x264, **x264}):
            fs.build(
                work / "videos",
                stores[name],
                size=workload.SIZE,
                codec="h264",
                crf=crf,
                group=group,
                quiet=True,
            )
    compared = {
        n: competitors.Competitor(s, {"": partial(readers.loader, s)}) for n, s in stores.items()
    }
    compared[competitors.TORCHCODEC] = competitors.decoders(work)[competitors.TORCHCODEC]
    results = throughput.measure_warm(
        compared, work / "raw", {"clips": readers.Pattern("random", 200)}, min(rounds, 3)
    )
    rows, drawn = [], {}
    for name, store in stores.items():
        gain = ratios(results[name].warm["clips"], results[competitors.TORCHCODEC].warm["clips"])
        size = measure.size(store) / measure.size(work / "videos")
        decibels = fidelity.pixel_error(work / "raw", store).decibels
        rows.append(
            [name, format_number(size, "×"), f"{decibels:.1f} dB", format_rounds(gain, "×")]
        )
        drawn[name.strip("`")] = size, median(gain), decibels
    chart.curve(drawn, len(_CRFS), out / "curve.png")
    return {"curve": report.table(["H.264", "size", "PSNR", "clips, over torchcodec"], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
