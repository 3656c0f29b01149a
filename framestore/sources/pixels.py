"""Scaling, cropping and padding frames that are in memory. For video files, ffmpeg does that."""

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.sources.geometry import Geometry


def fitted(frame: Pixels, geometry: Geometry) -> Pixels:
    """Contiguous, and `frame` itself if nothing changes. A frame of any size is stretched."""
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
