"""Between RGB and what video codecs take: BT.601 in limited range, with 4:2:0 chroma.

Each 2×2 block shares one colour, with no interpolation. So a part of a frame converts to the very
pixels that the whole would.
"""

from functools import lru_cache
from typing import Any

import av
import cv2
import numpy as np

from framestore.common.shapes import Box, Pixels, Size

_MATRIX = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
_TO_YUV = np.c_[_MATRIX / 255, [16, 128, 128]]
_SERIAL = 320 * 240 - 1  # For more pixels OpenCV wakes its own threads, which only hinder ours.
_VECTOR = 128  # It converts up to this many pixels at once, and what is left of a row one by one.


def even(size: Size) -> Size:
    return Size(size.height + size.height % 2, size.width + size.width % 2)


def from_rgb(frame: Pixels) -> Pixels:
    """The three planes in one array of (1.5 × height, width), both padded to even."""
    height, width = even(Size(*frame.shape[:2]))
    if frame.shape[:2] != (height, width):
        frame = np.pad(frame, [(0, side % 2) for side in frame.shape[:2]] + [(0, 0)], "edge")
    planes = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420), np.uint8)
    # OpenCV takes a block's colour from its corner. The mean is nearer to all four.
    means = cv2.resize(frame, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    planes[height:].reshape(2, height // 2, -1)[:] = cv2.split(cv2.transform(means, _TO_YUV))[1:]
    return planes


@lru_cache(maxsize=256)
def _tiles(size: Size) -> list[tuple[slice, slice]]:
    """Rows and columns that cover a picture. To convert some twice is faster than a ragged end."""
    whole = size.width - size.width % _VECTOR or size.width
    tiles = []
    for left, right in [(0, whole)] + [(size.width - _VECTOR, size.width)] * (whole < size.width):
        band = max(_SERIAL // (right - left) & ~1, 2)
        tiles += [
            (slice(top, top + band), slice(left, right)) for top in range(0, size.height, band)
        ]
    return tiles


def to_rgb(frame: av.VideoFrame, size: Size, box: Box, out: Pixels) -> None:
    """Convert just `box` of a frame that was made from one of `size`."""
    if (frame.height, frame.width) != even(size) or frame.format.name != "yuv420p":
        raise ValueError("a frame has the wrong size")
    top, left = box.top & ~1, box.left & ~1
    height, width = even(Size(box.top - top + box.height, box.left - left + box.width))
    blocks = out if out.shape[:2] == (height, width) else np.empty((height, width, 3), np.uint8)

    def whole_rows(plane: Any, by: int) -> Pixels:
        """With the decoder's margin: OpenCV merges one long row far faster than many short."""
        step = plane.line_size
        return np.ndarray((height // by, step), np.uint8, plane, top // by * step)

    luma, blue, red = frame.planes
    light = whole_rows(luma, 1)[:, left : left + width]
    colour = cv2.merge((whole_rows(blue, 2), whole_rows(red, 2)))[
        :, left // 2 : (left + width) // 2
    ]
    for rows, columns in _tiles(Size(height, width)):
        halves = (
            slice(rows.start // 2, rows.stop // 2),
            slice(columns.start // 2, columns.stop // 2),
        )
        tile = rows, columns
        cv2.cvtColorTwoPlane(light[tile], colour[halves], cv2.COLOR_YUV2RGB_NV12, blocks[tile])
    if blocks is not out:
        np.copyto(out, blocks[box.top - top :, box.left - left :][: box.height, : box.width])
