"""The fields that every sample has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Ints
from framestore.format.index import NO_LABEL
from framestore.sampling.plan import Plan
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


def of_each_video(
    plan: Plan, timed: bool, look_up: Callable[[Ints], NDArray[Any]], padding: int = 0
) -> NDArray[Any]:
    """What `look_up` makes of videos' positions: for each sample or, if `timed`, for each slot."""
    if not timed:
        return look_up(plan.video[:, 0])
    values = look_up(plan.video)
    values[plan.frame < 0] = padding
    return values


def _video_id(timed: bool, batch: Located) -> NDArray[Any]:
    return of_each_video(batch.plan, timed, lambda at: batch.selection.ids[at], -1)


def _label(timed: bool, batch: Located) -> NDArray[Any]:
    selection = batch.selection
    if (lists := selection.label_lists) is None:
        return of_each_video(batch.plan, timed, lambda at: selection.labels[at], NO_LABEL)

    def multi_hot(videos: Ints) -> NDArray[np.float32]:
        distinct, each = np.unique(videos, return_inverse=True)
        hot = np.zeros((len(distinct), len(selection.classes)), np.float32)
        for row, video in zip(hot, distinct.tolist()):
            row[lists[video].as_py()] = 1
        return hot[each.reshape(videos.shape)]

    return of_each_video(batch.plan, timed, multi_hot)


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
        "video_id": BuiltIn(crosses_videos, partial(_video_id, crosses_videos)),
        "label": BuiltIn(crosses_videos, partial(_label, crosses_videos)),
    }
    return fields | ({"reset": BuiltIn(True, _reset)} if crosses_videos else {})
