"""torchvision's affine warps and its flip, in OpenCV. `kernels.py` has the contract."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode, functional

from framestore.common.shapes import Floats, Pixels
from framestore.training.colour_kernels import each_frame

Fill = float | Sequence[float] | None
Point = Sequence[float]
_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_NO_FRAMES = torch.empty((0, 3, 1, 1), device="cpu")  # On these, a warp only checks its arguments.


def horizontal_flip(pixels: Pixels) -> Pixels:
    return each_frame(pixels, lambda frame, out: cv2.flip(frame, 1, out))


def affine(
    pixels: Pixels,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Sequence[float],
    interpolation: Any = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Point | None = None,
) -> Pixels | None:
    functional.affine(_NO_FRAMES, angle, translate, scale, shear, interpolation, fill, center)
    if (colour := _colour(fill)) is None:
        return None
    shears = np.broadcast_to(shear, 2) if isinstance(shear, Sequence) else np.array([shear, 0])
    if scale == 1 and not angle and not shears.any() and all(by % 1 == 0 for by in translate):
        return _shifted(pixels, int(translate[0]), int(translate[1]), colour)
    if interpolation == InterpolationMode.NEAREST:
        options = angle, translate, scale, shear, interpolation, None, center
        return _nearest(pixels, lambda image: functional.affine(image, *options), colour)
    if interpolation != InterpolationMode.BILINEAR:
        return None
    matrix = _to_source(pixels, angle, translate, scale, shears, center)
    return _bilinear(pixels, matrix, None if fill is None else colour)


def rotate(
    pixels: Pixels,
    angle: float,
    interpolation: Any = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Fill = None,
) -> Pixels | None:
    if angle % 90 == 0 or (colour := _colour(fill)) is None:
        return None
    if interpolation == InterpolationMode.NEAREST:
        options = angle, interpolation, expand, center
        return _nearest(pixels, lambda image: functional.rotate(image, *options), colour)
    return None if expand else affine(pixels, -angle, [0, 0], 1, 0, interpolation, fill, center)


def _colour(fill: Fill) -> list[float] | None:
    """None unless it is levels of red, green and blue."""
    levels = np.ravel(0 if fill is None else fill).astype(float)
    if len(levels) not in (1, 3) or not ((levels >= 0) & (levels <= 255)).all():
        return None
    return list(np.broadcast_to(levels.round(), 3).tolist())


def _shifted(pixels: Pixels, right: int, down: int, colour: list[float]) -> Pixels | None:
    height, width = pixels.shape[1:3]
    if abs(right) >= width or abs(down) >= height:
        return None
    top, bottom, before, after = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)

    def shift(frame: Pixels, out: Pixels) -> None:
        kept = frame[bottom : height - top, after : width - before]
        cv2.copyMakeBorder(kept, top, bottom, before, after, cv2.BORDER_CONSTANT, out, colour)

    return each_frame(pixels, shift)


def _nearest(pixels: Pixels, warp: Callable[[Tensor], Tensor], colour: list[float]) -> Pixels:
    """torchvision warps one image of coordinates, so that ties between two pixels go its way."""
    height, width = pixels.shape[1:3]
    places = torch.empty((2, height, width), dtype=torch.float32, device="cpu")
    # From 1, since 0 is what comes from outside.
    places[0], places[1] = torch.arange(1, width + 1), torch.arange(1, height + 1)[:, None]
    sources = cv2.merge(list(warp(places).numpy().astype(np.int16) - np.int16(1)))

    def remap(frame: Pixels, out: Pixels) -> None:
        cv2.remap(frame, sources, None, cv2.INTER_NEAREST, out, cv2.BORDER_CONSTANT, colour)

    return each_frame(pixels, remap, sources.shape[:2])


def _to_source(
    pixels: Pixels,
    angle: float,
    translate: Point,
    scale: float,
    shear: Floats,
    center: Point | None,
) -> Floats:
    """(2, 3): from a pixel (x, y, 1) of the result to its place in the source.

    The picture is sheared across, sheared down, rotated and scaled about the centre, and moved.
    """
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    across, down = np.tan(np.radians(shear))
    rotation = np.array([[cos, sin], [-sin, cos]])
    linear = np.array([[1, across], [0, 1]]) @ np.array([[1, 0], [down, 1]]) @ rotation / scale
    # torchvision counts from the frame's corner, and OpenCV from the centre of the first pixel.
    pivot = (np.array(pixels.shape[2:0:-1]) / 2 if center is None else np.array(center)) - 0.5
    return np.column_stack([linear, pivot - linear @ (pivot + translate)])


def _bilinear(pixels: Pixels, matrix: Floats, fill: list[float] | None) -> Pixels:
    size, colour = pixels.shape[2:0:-1], fill or [0, 0, 0]

    def warp(frame: Pixels, out: Pixels) -> None:
        cv2.warpAffine(frame, matrix, size, out, _BILINEAR, cv2.BORDER_CONSTANT, colour)

    out = each_frame(pixels, warp)
    if fill:  # With one, torchvision weighs a pixel on the picture's edge twice by its share.
        inside = cv2.warpAffine(np.ones(size[::-1], np.float32), matrix, size, flags=_BILINEAR)
        rows, columns = np.nonzero((inside > 0) & (inside < 0.999))
        share = inside[rows, columns, None]
        out[:, rows, columns] = share * out[:, rows, columns] + (1 - share) ** 2 * fill + 0.5
    return out
