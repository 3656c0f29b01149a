"""The rule for resampling in time, which `--fps` and the Datasets' `fps` share.

Tick k falls at k / fps seconds and shows the last frame with time <= tick + 1 ms. The millisecond
forgives containers that round their timestamps to it.
"""

import numpy as np

from framestore.checks import Floats, Ints

_TOLERANCE = 0.001 + 1e-9


def count(seconds: Floats | float, fps: float) -> Ints:
    """How many ticks have passed before a frame due at `seconds` comes on screen."""
    return np.asarray(np.ceil((seconds - _TOLERANCE) * fps).clip(0), np.int64)


def on_screen(times: Floats, ticks: Ints, fps: float) -> Ints:
    """The frame that each tick shows. Tick 0 falls on the first of `times`."""
    due: Floats = times[0] + ticks / fps + _TOLERANCE
    return np.searchsorted(times, due, side="right") - 1
