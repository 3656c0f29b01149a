"""The fields that every sample has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.checks import Ints
from framestore.format.index import NO_LABEL
from framestore.storage.storage import Pieces
from framestore.store.fields.field import Field
from framestore.store.located import Located, Run


@dataclass(frozen=True)
class BuiltIn(Field):
    """It follows from the batch alone."""

    timed: bool
    compute: Callable[[Located], NDArray[Any]]

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        return self.compute(batch)


@dataclass(frozen=True)
class OfTheVideo(Field):
    """A column of the selection. Where a sample may cross videos, each slot has its own."""

    timed: bool
    column: str
    padding: int

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        plan, column = batch.plan, getattr(batch.selection, self.column)
        if self.timed:
            return np.where(plan.frame >= 0, column[plan.video], self.padding)
        values: Ints = column[plan.video[:, 0]]
        return values


def _mask(batch: Located) -> NDArray[Any]:
    return batch.plan.mask


def _frame(batch: Located) -> Ints:
    plan = batch.plan
    return np.where(plan.frame >= 0, plan.frame + batch.selection.first[plan.video], -1)


def _time(batch: Located) -> NDArray[np.float32]:
    times = np.zeros(batch.plan.frame.shape, np.float32)
    for run in batch.runs:
        frames = run.frames
        which = slice(frames.start, frames.stop, frames.step) if type(frames) is range else frames
        times[run.row, run.slots] = run.times[which]
    return times


def _reset(batch: Located) -> NDArray[Any]:
    return np.asarray(batch.plan.reset)


def _index(batch: Located) -> Ints:
    return batch.indices.copy()


def _size(batch: Located) -> Ints:
    return batch.sizes


def built_in(crosses_videos: bool) -> dict[str, Field]:
    fields: dict[str, Field] = {
        "mask": BuiltIn(True, _mask),
        "frame": BuiltIn(True, _frame),
        "time": BuiltIn(True, _time),
        "index": BuiltIn(False, _index),
        "size": BuiltIn(False, _size),
        "video_id": OfTheVideo(crosses_videos, "ids", -1),
        "label": OfTheVideo(crosses_videos, "labels", NO_LABEL),
    }
    return fields | ({"reset": BuiltIn(True, _reset)} if crosses_videos else {})
