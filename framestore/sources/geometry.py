"""From the picture that a player displays to the one that is stored."""

import json
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.errors import BadVideoError
from framestore.format.index import Row
from framestore.format.manifest import Settings

MAX_SIDE = 16_384
MAX_PIXELS = 140_000_000  # 16K video has 133 million.


class Geometry(NamedTuple):
    """The displayed picture is scaled, then cropped or padded about its centre."""

    displayed: Size
    scaled: Size
    stored: Size

    @property
    def corner(self) -> tuple[int, int]:
        """(top, left) of the smaller of the scaled and the stored picture, within the larger."""
        top, left = (abs(a - b) // 2 for a, b in zip(self.scaled, self.stored))
        return top, left

    def columns(self) -> dict[str, float]:
        """The index's record of it: a stored x is a displayed x × scale_x + shift_x."""
        displayed, scaled, stored = self
        top, left = self.corner
        return {
            "source_height": displayed.height,
            "source_width": displayed.width,
            "scale_x": scaled.width / displayed.width,
            "scale_y": scaled.height / displayed.height,
            "shift_x": left if stored.width > scaled.width else -left,
            "shift_y": top if stored.height > scaled.height else -top,
        }


def camera_columns(cameras: Mapping[str, Row]) -> Row:
    """The index's record of all cameras, from the `columns` of each."""
    (_, first), *others = cameras.items()
    return first | {"camera_geometry": json.dumps(dict(others)) if others else None}


def check_size(size: Size, what: str = "its frames are") -> None:
    if max(size) > MAX_SIDE or size.height * size.width > MAX_PIXELS:
        raise BadVideoError(
            f"too large: {what} {size}, and the limit is {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} pixels"
        )


def _nearest(height: Fraction, width: Fraction) -> Size:
    return Size(*(max(int(side + Fraction(1, 2)), 1) for side in (height, width)))


@lru_cache(256)  # A million videos have few sizes, and may share them.
def fit(height: Fraction | int, width: Fraction | int, settings: Settings) -> Geometry:
    """How `--size` and `--fit` treat a picture that is displayed at this size."""
    height, width = Fraction(height), Fraction(width)
    displayed, exact, factor = _nearest(height, width), None, Fraction(1)
    if "x" in settings.size:
        across, down = map(int, settings.size.split("x"))
        exact = Size(down, across)
        if settings.fit == "stretch":
            return Geometry(displayed, exact, exact)
        factor = (max if settings.fit == "crop" else min)(across / width, down / height)
    elif settings.size != "native":
        factor = int(settings.size) / min(width, height)
    scaled = _nearest(height * factor, width * factor)
    check_size(scaled, "its frames would be scaled to")
    return Geometry(displayed, scaled, exact or scaled)


def fitted(frame: Pixels, geometry: Geometry) -> Pixels:
    """Scale, crop and pad a frame in memory, as ffmpeg does for video files.

    The result is contiguous, and is `frame` itself if nothing changes. A frame of another size than
    `geometry.displayed` is stretched.
    """
    _, scaled, stored = geometry
    if frame.shape[:2] != scaled:
        import cv2  # It is slow to import.

        # OpenCV's other methods alias when they shrink.
        shrinks = frame.shape[0] >= scaled.height and frame.shape[1] >= scaled.width
        method = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
        frame = np.asarray(cv2.resize(frame, scaled[::-1], interpolation=method), np.uint8)
    middle = Box(*geometry.corner, *Size(*map(min, scaled, stored))).slices
    if stored.height <= scaled.height and stored.width <= scaled.width:
        return np.ascontiguousarray(frame[middle])
    padded = np.zeros((*stored, 3), np.uint8)
    padded[middle] = frame
    return padded
