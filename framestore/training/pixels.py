"""Copying frames out of a shard, with the crop applied on the way."""

import cv2
import numpy as np
import torch

from framestore.checks import Pixels
from framestore.format.shard import Shard
from framestore.sampling.crops import Size, Window

_SCRATCH = 1 << 20  # Frames that must be decoded or resized pass through a core's own cache.


def copy(shard: Shard, frames: range, window: Window | None, out: Pixels) -> None:
    if window is None:
        shard.read_into(frames, out)
        return
    at_once = len(frames)
    if window.resized or not shard.gives_views:
        at_once = max(1, _SCRATCH // (shard.height * shard.width * 3))
    for first in range(0, len(frames), at_once):
        part = slice(first, first + at_once)
        _crop(shard.frames(frames[part]), window, out[part])


def _crop(frames: Pixels, window: Window, out: Pixels) -> None:
    if window.source:
        frames = frames[window.source.slices]
    if window.resized:
        frames = _resize(frames, window.resized)
    frames = frames[window.box.slices]
    if not window.flip:
        np.copyto(out, frames)
        return
    # NumPy mirrors three bytes at a time, and is four times slower at it than OpenCV.
    for frame, target in zip(frames, out):
        cv2.flip(frame, 1, target)


def _resize(frames: Pixels, size: Size) -> Pixels:
    """Bilinear with antialiasing, as in torchvision. torch has a fast path for uint8 in HWC."""
    tensor = torch.from_numpy(np.array(frames)).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(tensor, size, mode="bilinear", antialias=True)
    pixels: Pixels = resized.permute(0, 2, 3, 1).contiguous().numpy()
    return pixels
