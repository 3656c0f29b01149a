"""`python -m benchmarks.fidelity FOLDER`: each codec's size, how far its pixels are from the raw
store's, and whether a pretrained image classifier notices. It downloads the model."""

import math
from pathlib import Path

import numpy as np
import torch

import framestore as fs
from benchmarks import measure, report, workload
from benchmarks.targets import format_number
from framestore.common.shapes import Pixels

MODEL = "microsoft/resnet-50"
_STRIDE = 4  # Shares no factor with a codec's group length, so all kinds of frame are sampled.


def psnr(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def store_psnr(raw: Path, other: Path) -> float:
    """From the mean squared error of all frames together."""
    squares, values, seen = 0.0, 0, set()
    exact = fs.FrameStore(raw)
    for one, two, checksum in zip(exact, fs.FrameStore(other), exact.table["checksum"].to_pylist()):
        if checksum in seen:  # A copy of a video that was already compared.
            continue
        for first, second in zip(one, two):
            squares += float(np.square(second.astype(np.float32) - first).sum())
            values += first.size
        seen.add(checksum)
    return psnr(squares / values)


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(MODEL).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def answers(store: Path, shift: int = 0) -> torch.Tensor:
        def top_classes(frames: Pixels) -> torch.Tensor:
            top, left = (frames.shape[1] - 224) // 2, (frames.shape[2] - 224) // 2 + shift
            centre = torch.tensor(frames[:, top : top + 224, left : left + 224])
            with torch.inference_mode():
                parts = ((centre / 255 - mean) / deviation).permute(0, 3, 1, 2).split(8)
                return torch.cat([model(part).logits.argmax(1) for part in parts])

        return torch.cat([top_classes(video[::_STRIDE]) for video in fs.FrameStore(store)])

    raw, other = work / "raw", work / "other"
    workload.build(videos, raw)
    exact = answers(raw)

    def kept(found: torch.Tensor) -> str:
        return f"{(found == exact).float().mean():.0%}"

    rows = [["raw, shifted by one pixel", "", "", kept(answers(raw, shift=1))]]
    source_bytes = sum(path.stat().st_size for path in workload.originals(videos))
    for options in "--codec jpeg", *(f"--codec h264 --crf {crf}" for crf in (14, 20, 24, 30)):
        workload.build(videos, other, *options.split())
        size = format_number(measure.size(other) / source_bytes, "×")
        rows.append(
            [f"`{options}`", size, f"{store_psnr(raw, other):.1f} dB", kept(answers(other))]
        )
    header = ["frames", "size", "PSNR", f"answers kept, of {len(exact)}"]
    return {"model": report.table(header, rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
