"""OpenCV's part in reading: copying, flipping and resizing frames into a batch."""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Pixels
from framestore.sampling.crops import Window

Resample = Callable[[Pixels, Pixels], object]
_NO_BLUR = np.array([0, 1, 0], np.float32)  # A separable filter is slow with a kernel of one.
_SHARP = 1.1  # Shrinking by less than this needs no antialiasing to stay within 45 dB of it.
_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def concatenate(parts: list[Pixels], out: Pixels) -> None:
    """As NumPy's for two axes, but it lets go of the GIL only once."""
    cv2.vconcat(parts, out)


def resampler(window: Window) -> Resample:
    """A function that makes the pixels of `window.source` into a frame of the sample."""
    if window.is_resized:
        return _resizer(window)
    # NumPy mirrors three bytes at a time, and is four times slower at it than OpenCV.
    return lambda frame, out: cv2.flip(frame, 1, out)


def _resizer(window: Window) -> Resample:
    """The result is torch's antialiased bilinear, to 45 dB."""
    (wider, _, _), (_, taller, _) = window.affine()
    across, down = _prefilter(round(1 / abs(wider), 2)), _prefilter(round(1 / taller, 2))
    bilinear = _whole(window) if window.size == window.resized else _part(window)
    if across is down is _NO_BLUR:
        return bilinear
    blurred = np.empty((*window.source[2:], 3), np.uint8)

    def antialiased(frame: Pixels, out: Pixels) -> None:
        cv2.sepFilter2D(frame, -1, across, down, blurred, borderType=cv2.BORDER_REFLECT)
        bilinear(blurred, out)

    return antialiased


def _whole(window: Window) -> Resample:
    def resize(frame: Pixels, out: Pixels) -> None:
        cv2.resize(frame, window.size[::-1], out)
        if window.flip:
            cv2.flip(out, 1, out)

    return resize


def _part(window: Window) -> Resample:
    """Slower for each pixel, but it makes only those of the box."""
    source, size = window.source, window.size[::-1]
    # OpenCV counts from the centre of the first pixel, and a window from the frame's corner.
    (wider, _, left), (_, taller, top) = window.affine()
    matrix = np.array(
        [
            [1 / wider, 0, (0.5 - left) / wider - 0.5 - source.left],
            [0, 1 / taller, (0.5 - top) / taller - 0.5 - source.top],
        ]
    )
    return lambda frame, out: cv2.warpAffine(
        frame, matrix, size, out, _BILINEAR, cv2.BORDER_REPLICATE
    )


@lru_cache(maxsize=1024)
def _prefilter(shrink: float) -> NDArray[np.float32]:
    """The blur after which bilinear sampling comes nearest to a triangle `shrink` times as wide."""
    if shrink <= _SHARP:
        return _NO_BLUR
    reach = int(np.ceil(shrink))
    places = np.linspace(-reach - 1, reach + 1, 32 * (reach + 1) + 1)
    bilinear = np.maximum(1 - abs(places[:, None] - np.arange(-reach, reach + 1)), 0)
    taps = np.linalg.lstsq(bilinear, np.maximum(1 - abs(places) / shrink, 0), rcond=None)[0]
    return np.asarray((taps + taps[::-1]) / (2 * taps.sum()), np.float32)
