"""The field that carries points from the source's picture to the sample's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from framestore.errors import InputError
from framestore.storage.storage import Pieces
from framestore.store.fields.field import Field
from framestore.store.located import Located, Run
from framestore.store.selection import Selection

_COLUMNS = "scale_x", "scale_y", "shift_x", "shift_y"


@dataclass(frozen=True)
class Affine(Field):
    timed: bool

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[np.float32]:
        index, ids = batch.selection.snapshot.index, batch.selection.ids
        values = np.zeros((*batch.plan.frame.shape, 2, 3), np.float32)
        for run in batch.runs:
            across, down, left, top = (index.numbers(c).item(ids[run.video]) for c in _COLUMNS)
            built = np.array([[across, 0, left], [0, down, top], [0, 0, 1]])
            values[run.row, run.slots] = run.window.affine() @ built
        return values if self.timed else values[:, 0].copy()


def field(selection: Selection, crosses_videos: bool) -> Field:
    unknown = np.isnan(selection.snapshot.index.numbers("scale_x")[selection.ids])
    if unknown.any():
        raise InputError(
            f"{selection.key(int(unknown.argmax()))!r} was stored by framestore 0.1, which did not "
            'record the scaling that "affine" needs. Build the store again with --overwrite.'
        )
    return Affine(crosses_videos)
