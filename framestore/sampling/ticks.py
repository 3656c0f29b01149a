"""The rule for resampling in time, which `--fps` and the Datasets' `fps` share.

Tick k falls at k / fps seconds and shows the last frame with time <= tick + 1 ms. The millisecond
forgives containers that round their timestamps to it.
"""

import numpy as np

from framestore.common.shapes import Floats, Ints

TOLERANCE = 0.001 + 1e-9


def count(seconds: Floats | float, fps: float) -> Ints:
    """How many ticks have passed before a frame due at `seconds` comes on screen."""
    return np.asarray(np.ceil((seconds - TOLERANCE) * fps).clip(0), np.int64)


def on_screen(times: Floats, ticks: Ints, fps: float) -> Ints:
    """The frame that each tick shows. Tick 0 falls on the first of `times`."""
    return shown_at(times, times[0] + ticks / fps)


def shown_at(times: Floats, seconds: Floats) -> Ints:
    """The frame that is on screen at each of `seconds`; -1 before the first."""
    return np.searchsorted(times, seconds + TOLERANCE, side="right") - 1
