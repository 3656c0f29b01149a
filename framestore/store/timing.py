"""What a Dataset counts in a video: its frames or, with an `fps`, its ticks."""

from dataclasses import replace

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import ticks
from framestore.sampling.plan import Plan
from framestore.store.selection import Selection


class Timing:
    def __init__(self, selection: Selection, stride: int, fps: float | None) -> None:
        self._selection = selection
        self.fps = None if fps is None else checks.rate("fps", fps)
        if fps is not None and stride != 1:
            raise OptionError(f"stride={stride} and fps={fps} both set the spacing. Leave one out.")

    def lengths(self) -> Ints:
        if self.fps is None:
            return self._selection.frames
        return ticks.count(self._selection.durations(), self.fps).clip(1)

    def to_frames(self, plan: Plan) -> Plan:
        """With the frame on screen in place of each tick."""
        if self.fps is None:
            return plan
        selection, frames = self._selection, plan.frame.copy()
        for row, slots, video, wanted in plan.runs():
            shard, start = selection.snapshot.locate(selection.ids.item(video))
            times = shard.times()[start + selection.first[video] :][: selection.frames[video]]
            frames[row, slots] = ticks.on_screen(times, np.array(wanted), self.fps)
        rate = selection.snapshot.index.numbers("fps")[selection.ids[plan.video]].max()
        walk = plan.walk and plan.walk._replace(pace=rate / self.fps)
        return replace(plan, frame=frames, walk=walk)
