"""The field that gives a sample its sound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.format import layout
from framestore.storage.storage import Pieces, Ranges
from framestore.store import sound
from framestore.store.fields.field import Extent, Field
from framestore.store.located import Located, Run


class Spacing(NamedTuple):
    """How far apart in time the slots of a sample are."""

    stride: int = 1
    fps: float | None = None
    whole: bool = False  # They are spread over the whole video.


@dataclass(frozen=True)
class Audio(Field):
    """For samples that lie within one video, and so are one run each."""

    rate: int
    channels: int
    spacing: Spacing
    timed = False

    def _extent(self, batch: Located, run: Run) -> Extent:
        selection, plan = batch.selection, batch.plan
        real = int(np.count_nonzero(plan.mask[run.row]))
        stride, fps, whole = self.spacing
        if whole:
            length = len(sound.span(selection, run.video, run.times))
            return Extent(length, length, length / real)
        stored = selection.snapshot.index.numbers("fps").item(selection.ids.item(run.video))
        per_slot = stride * self.rate / (fps or stored)
        return Extent(round(plan.length.item(run.row) * per_slot), round(real * per_slot), per_slot)

    def extents(self, batch: Located) -> list[Extent]:
        return [self._extent(batch, run) for run in batch.runs]

    def ranges(self, batch: Located, run: Run) -> Ranges | None:
        selection = batch.selection
        start, stop = (span := sound.span(selection, run.video, run.times)).start, span.stop
        if not self.spacing.whole:
            start = round(run.times.item(run.frames[0]) * self.rate)
            stop = min(start + self._extent(batch, run).real, stop)
        wanted = selection.snapshot.index.samples(selection.ids.item(run.video))[start:stop]
        return run.shard.locate_rows(layout.AUDIO, wanted) if wanted else None

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[np.float32]:
        longest = max(extent.length for extent in self.extents(batch))
        # Row by row, so that each is converted and scaled while it is in the core's cache.
        values = np.empty((len(batch.runs), self.channels, longest), np.float32)
        heard = {run.row: run.shard.rows(layout.AUDIO, pieces).T for run, pieces in fetched}
        for row, out in enumerate(values):
            samples = heard.get(row, out[:, :0])
            out[:, : samples.shape[1]], out[:, samples.shape[1] :] = samples, 0
            out *= 1 / sound.FULL_SCALE
        return values
