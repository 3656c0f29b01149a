"""Between RGB and what video codecs take: BT.601 in limited range, with 4:2:0 chroma.

Each 2×2 block shares one colour, with no interpolation. So a part of a frame converts to the very
pixels that the whole would.
"""

from functools import lru_cache
from typing import Any, NamedTuple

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


class _Tile(NamedTuple):
    """One call of OpenCV: the rows and columns of each of its arrays."""

    luma: tuple[slice, slice]
    chroma: tuple[slice, slice]
    out: tuple[slice, slice]


@lru_cache(maxsize=256)
def _tiles(box: Box) -> tuple[Size, list[_Tile]]:
    """The size of the 2×2 blocks that hold `box`, and tiles that cover them.

    To convert some columns twice is faster than a ragged end.
    """
    top, left = box.top & ~1, box.left & ~1
    height, width = even(Size(box.top - top + box.height, box.left - left + box.width))
    whole = width - width % _VECTOR or width
    tiles = []
    for start, stop in [(0, whole)] + [(width - _VECTOR, width)] * (whole < width):
        band = max(_SERIAL // (stop - start) & ~1, 2)
        for row in range(0, height, band):
            out = Box(row, start, min(band, height - row), stop - start)
            luma = out._replace(top=top + row, left=left + start)
            chroma = Box(*(number // 2 for number in luma))
            tiles.append(_Tile(luma.slices, chroma.slices, out.slices))
    return Size(height, width), tiles


def to_rgb(frame: av.VideoFrame, size: Size, box: Box, out: Pixels) -> None:
    """Convert just `box` of a frame that was made from one of `size`."""
    if (frame.height, frame.width) != even(size) or frame.format.name != "yuv420p":
        raise ValueError("a frame has the wrong size")
    covered, tiles = _tiles(box)
    blocks = out if out.shape[:2] == covered else np.empty((*covered, 3), np.uint8)
    planes: Any = frame.planes  # PyAV's types do not say that they are buffers.
    # With the decoder's margin: OpenCV merges one long row far faster than many short.
    luma, blue, red = [np.ndarray((p.height, p.line_size), np.uint8, p) for p in planes]
    # At an even address OpenCV would write past the cache, and read that back slowly.
    chroma = np.empty(2 * blue.size + 1, np.uint8)[1:].reshape(*blue.shape, 2)
    cv2.merge((blue, red), chroma)
    for tile in tiles:
        cv2.cvtColorTwoPlane(
            luma[tile.luma], chroma[tile.chroma], cv2.COLOR_YUV2RGB_NV12, blocks[tile.out]
        )
    if blocks is not out:
        np.copyto(out, blocks[box.top % 2 :, box.left % 2 :][: box.height, : box.width])
