"""Stored sound at another rate, or mixed to other channels."""

from collections.abc import Iterable, Iterator
from itertools import chain

import av
import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.int16]  # (samples, channels)


def resampled(
    blocks: Iterable[Samples], rate: int, new_rate: int, channels: int
) -> Iterator[Samples]:
    def frame(block: Samples) -> av.AudioFrame:
        packed = np.array(block, np.int16).reshape(1, -1)
        made = av.AudioFrame.from_ndarray(packed, "s16", f"{block.shape[1]}c")
        made.sample_rate = rate
        return made

    resampler = av.AudioResampler("s16", f"{channels}c", new_rate)
    for given in chain(map(frame, blocks), [None]):
        for converted in resampler.resample(given):
            yield np.asarray(converted.to_ndarray(), np.int16).reshape(-1, channels)
