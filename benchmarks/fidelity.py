"""`python -m benchmarks.fidelity FOLDER`: how far stored pixels are from the raw store's, and
whether a pretrained image classifier notices. It downloads the model."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import framestore as fs
from benchmarks import report, workload
from framestore.common.shapes import Pixels

MODEL = "microsoft/resnet-50"
_STRIDE = 4  # Shares no factor with a codec's group length, so all kinds of frame are sampled.


class PixelError(NamedTuple):
    decibels: float  # PSNR, from the mean squared error of all frames together.
    bias: float  # The largest of the three channels' mean errors.


def psnr(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def pixel_error(raw: Path, other: Path) -> PixelError:
    squares, sums, pixels, seen = 0.0, np.zeros(3), 0, set()
    exact = fs.FrameStore(raw)
    for one, two, checksum in zip(exact, fs.FrameStore(other), exact.table["checksum"].to_pylist()):
        if checksum in seen:  # A copy of a video that was already compared.
            continue
        for first, second in zip(one, two):
            error = (second.astype(np.float32) - first).reshape(-1, 3)
            squares += float(np.square(error).sum())
            sums, pixels = sums + np.ones(len(error), np.float32) @ error, pixels + len(error)
        seen.add(checksum)
    return PixelError(psnr(squares / pixels / 3), float(abs(sums).max() / pixels))


def resize_psnr(raw: Path) -> float:
    """The PSNR of our resizing against torch's antialiased bilinear, at the worst scale."""
    store, found = fs.FrameStore(raw)[:4], []
    whole = fs.ClipDataset(store, 4, sampling="spread")[list(range(len(store)))]["frames"]
    height, width = whole.shape[2:4]
    for short in np.unique(np.geomspace(16, 2 * height, 100).astype(int)).tolist():
        size = short, (2 * width * short + height) // (2 * height)
        clips = fs.ClipDataset(store, 4, sampling="spread", crop=fs.CenterCrop(size, resize=short))
        ours = clips[list(range(len(store)))]["frames"].flatten(0, 1).permute(0, 3, 1, 2)
        frames = whole.flatten(0, 1).permute(0, 3, 1, 2)
        theirs = torch.nn.functional.interpolate(frames, size, mode="bilinear", antialias=True)
        found.append(psnr((ours.float() - theirs).square().mean().item()))
    return min(found)


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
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

    rows = [["raw, shifted by one pixel", "", kept(answers(raw, shift=1))]]
    for options in (
        "--codec jpeg",
        "--codec h264 --crf 14",
        "--codec h264",
        "--codec h264 --crf 24",
    ):
        workload.build(videos, other, *options.split())
        rows.append(
            [f"`{options}`", f"{pixel_error(raw, other).decibels:.1f} dB", kept(answers(other))]
        )
    return {"model": report.table(["frames", "PSNR", f"answers kept, of {len(exact)}"], rows)}


if __name__ == "__main__":
    report.main(__doc__, sections)
