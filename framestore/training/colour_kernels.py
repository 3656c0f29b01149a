"""torchvision's operations on colour and sharpness, in OpenCV. `kernels.py` has the contract.

torchvision cuts fractions off where OpenCV rounds, so each result is first lowered by _FLOOR.
"""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from framestore.common.shapes import Pixels
from framestore.training.memory import scratch

_FLOOR = 0.499
_GRAY = np.array([0.2989, 0.587, 0.114])
# torchvision blends with an image of whole numbers, and we with its unrounded values. Up to this
# factor, that makes a difference of one level at most.
_MOST_BLEND = 2


def each_frame(
    pixels: Pixels, function: Callable[[Pixels, Pixels], object], size: Sequence[int] = ()
) -> Pixels:
    """`function(frame, out)` fills a new clip. A frame stays in the core's cache meanwhile."""
    out = scratch((len(pixels), *size, 3) if size else pixels.shape)
    for frame, target in zip(pixels, out):
        function(frame, target)
    return out


def brightness(pixels: Pixels, brightness_factor: float) -> Pixels | None:
    if (factor := float(brightness_factor)) < 0:
        return None
    return each_frame(pixels, lambda frame, out: cv2.convertScaleAbs(frame, out, factor, -_FLOOR))


def contrast(pixels: Pixels, contrast_factor: float) -> Pixels | None:
    factor = float(contrast_factor)

    def blend(frame: Pixels, out: Pixels) -> None:
        mean = max(_GRAY @ cv2.mean(frame)[:3] - 0.5, 0)
        cv2.addWeighted(frame, factor, frame, 0, (1 - factor) * mean - _FLOOR, out)

    return each_frame(pixels, blend) if 0 <= factor <= _MOST_BLEND else None


def saturation(pixels: Pixels, saturation_factor: float) -> Pixels | None:
    factor = float(saturation_factor)
    if not 0 <= factor <= _MOST_BLEND:
        return None
    shift = -0.5 * (1 - factor) if factor else 0  # Their gray is already rounded down.
    matrix = np.column_stack([factor * np.eye(3) + (1 - factor) * _GRAY, [shift - _FLOOR] * 3])
    return each_frame(pixels, lambda frame, out: cv2.transform(frame, matrix, out))


def grayscale(pixels: Pixels, num_output_channels: int = 1) -> Pixels | None:
    return saturation(pixels, 0) if num_output_channels == 3 else None


def hue(pixels: Pixels, hue_factor: float) -> Pixels | None:
    """A third of a turn only swaps the channels, which leaves at most a sixth to turn by.

    That keeps a pixel's largest and smallest value. Going from red towards green, each channel
    moves towards the one before it (red towards blue) by `step`, a share of the pixel's chroma.
    Where it is the largest or the smallest, it first stays for its distance from the next.
    """
    if abs(hue_factor) > 0.5:
        return None
    thirds = round(3 * float(hue_factor))
    sixths = 6 * float(hue_factor) - 2 * thirds
    order = [0, 1, 2] if sixths >= 0 else [0, 2, 1]  # Backwards, blue is next after red.
    size = pixels.shape[1:3]
    planes, turned = list(np.empty((3, *size), np.uint8)), list(np.empty((3, *size), np.uint8))
    above, below = list(np.empty((3, *size), np.uint8)), list(np.empty((3, *size), np.uint8))
    step, move = np.empty((2, *size), np.uint8)

    def turn(frame: Pixels, out: Pixels) -> None:
        cv2.split(frame, planes)
        for own, following in zip(order, order[1:] + order[:1]):  # OpenCV's differences stop at 0.
            cv2.subtract(planes[own], planes[following], above[own])
            cv2.subtract(planes[following], planes[own], below[own])
        cv2.add(cv2.add(above[0], above[1], step), above[2], step)  # The chroma.
        cv2.convertScaleAbs(step, step, abs(sixths))
        for own, before in zip(order, order[-1:] + order[:-1]):
            cv2.min(cv2.subtract(step, above[own], move), below[before], move)
            cv2.subtract(planes[own], move, turned[own])
            cv2.min(cv2.subtract(step, below[own], move), above[before], move)
            cv2.add(turned[own], move, turned[own])
        cv2.merge([turned[(channel - thirds) % 3] for channel in range(3)], out)

    return each_frame(pixels, turn)


def solarize(pixels: Pixels, threshold: float) -> Pixels | None:
    highest_kept = float(np.ceil(np.float32(threshold))) - 1

    def invert_bright(frame: Pixels, out: Pixels) -> None:
        cv2.threshold(frame, highest_kept, 255, cv2.THRESH_BINARY, out)
        cv2.bitwise_xor(frame, out, out)

    return each_frame(pixels, invert_bright) if 0 <= threshold <= 255 else None


def autocontrast(pixels: Pixels) -> Pixels:
    # Down the rows first, since NumPy is slow along an axis of three.
    low = pixels.min(1).transpose(0, 2, 1).copy().min(2)
    spread = pixels.max(1).transpose(0, 2, 1).copy().max(2) - low
    scale = np.where(spread, 255 / spread.clip(1), 1)
    matrices = np.full((len(pixels), 3, 4), 1e-6)  # OpenCV 4 is slow with a diagonal one.
    matrices[:, range(3), range(3)] = scale
    matrices[..., 3] = np.where(spread, -scale * low, 0) - 0.4  # Its fixed point needs some slack.
    each = iter(matrices)
    return each_frame(pixels, lambda frame, out: cv2.transform(frame, next(each), out))


def equalize(pixels: Pixels) -> Pixels:
    def flatten(frame: Pixels, out: Pixels) -> None:
        planes = cv2.split(frame)
        histograms = [cv2.calcHist([plane], [0], None, [256], [0, 256]) for plane in planes]
        counts = np.array(histograms, np.int64).reshape(3, 256)
        for plane, own, up_to in zip(planes, counts, counts.cumsum(1)):
            if step := (plane.size - own.item(up_to.argmax())) // 255:  # Less the brightest.
                levels = np.minimum((up_to - own + step // 2) // step, 255)
                cv2.LUT(plane, levels.astype(np.uint8), plane)
        cv2.merge(planes, out)

    return each_frame(pixels, flatten)


def sharpness(pixels: Pixels, sharpness_factor: float) -> Pixels | None:
    factor = float(sharpness_factor)
    if not 0 <= factor <= _MOST_BLEND:
        return None
    share = 9 / 13 * (1 - factor)  # Their blur is the mean of 3×3, with four more of the centre.

    def blend(frame: Pixels, out: Pixels) -> None:
        cv2.addWeighted(frame, 1 - share, cv2.blur(frame, (3, 3), out), share, -_FLOOR, out)

    out = each_frame(pixels, blend)
    for edge in 0, -1:
        out[:, edge], out[:, :, edge] = pixels[:, edge], pixels[:, :, edge]
    return out


def gaussian_blur(
    pixels: Pixels, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None
) -> Pixels | None:
    sizes = np.broadcast_to(kernel_size, 2)
    sigmas = np.broadcast_to(0.15 * sizes + 0.35 if sigma is None else sigma, 2)
    taps = []
    for size, width, side in zip(sizes.tolist(), sigmas.tolist(), pixels.shape[2:0:-1]):
        if size % 2 == 0 or not 0 < size < 2 * side or width <= 0:
            return None
        # Beyond four deviations, the weights add up to a fiftieth of a level.
        taps.append(cv2.getGaussianKernel(min(size, 2 * math.ceil(4 * width - 0.5) + 1), width))
    across, down = taps
    return each_frame(pixels, lambda frame, out: cv2.sepFilter2D(frame, -1, across, down, out))
