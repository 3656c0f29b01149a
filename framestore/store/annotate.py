"""From the rows of an annotation table to a selection of stored frames."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common import text
from framestore.common.shapes import Bools, Floats, Ints
from framestore.errors import FrameStoreWarning
from framestore.format import layout
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot
from framestore.labels import annotation
from framestore.labels.annotation import NONE, Asked, Rows
from framestore.labels.folders import Prefixes
from framestore.labels.prefixes import matcher
from framestore.sampling import ticks
from framestore.store.annotations import Annotations
from framestore.store.selection import Selection, by_shard


def annotated(selection: Selection, table: Any, asked: Asked, classes: Any) -> Selection:
    snapshot, videos = selection.snapshot, selection.whole_videos()
    prefixes = Prefixes(snapshot.manifest.labelling.get("prefixes", ()))
    keys = snapshot.index.keys.to_pylist()
    selected = {keys[n] for n in videos.ids.tolist()}
    prefer_selected = partial(max, key=selected.__contains__)
    rows = annotation.read(table, asked, classes, matcher(keys, prefixes), prefer_selected)
    at = np.flatnonzero(np.isin(rows.video, videos.ids))
    first, frames, late = _frames(
        snapshot, rows.video[at], rows.start[at], rows.stop[at], asked.unit
    )
    _warn(rows, at[late])
    at, first, frames = at[~late], first[~late], frames[~late]

    of = videos.take(np.searchsorted(videos.ids, rows.video[at]))
    given = rows.labels
    own = Annotations(rows.meta, given.classes if given else of.classes, given and given.lists)
    own = own if len(at) == len(rows.video) else own.take(at)
    labels, lists = of.labels, of.label_lists
    if given:
        labels, lists = np.where(given.numbers == NONE, NO_LABEL, given.numbers)[at], own.lists
    meta = (of.annotations.meta if of.annotations else {}) | own.meta
    return Selection(snapshot, of.ids, first, frames, labels, Annotations(meta, own.classes, lists))


def _warn(rows: Rows, late: Ints) -> None:
    missing = np.flatnonzero(rows.video == NONE)
    causes = {"with no video in the store": missing, "with a start past the video's end": late}
    said = [
        f"{len(at):,} {cause}, such as {rows.table.show(at.item(0))}"
        for cause, at in causes.items()
        if len(at)
    ]
    if said:
        count = f"{len(missing) + len(late):,} of {text.count(len(rows.video), 'row')}"
        warnings.warn(f"Left out {count}: {'; '.join(said)}.", FrameStoreWarning, stacklevel=4)


def _frames(
    snapshot: Snapshot, ids: Ints, start: Floats, stop: Floats, unit: str
) -> tuple[Ints, Ints, Bools]:
    """Each row's first stored frame and number of frames, and whether it starts past the end."""
    index = snapshot.index
    first, frames, late = np.zeros_like(ids), index.frames[ids], np.zeros(len(ids), bool)
    cut = np.flatnonzero((start > 0) | (stop < np.inf))
    for positions in by_shard(snapshot, ids[cut]):
        at = cut[positions]
        shard, _ = snapshot.locate(ids.item(at[0]))
        low = index.start[ids[at]]
        high = low + frames[at]
        if unit == "seconds":
            clock, slack = shard.times(), ticks.TOLERANCE
            ends = index.numbers("duration")[ids[at]] - 1e-6
        else:
            clock, slack = shard.read_rows(layout.SOURCE_FRAME, range(shard.contents.frames)), 0
            # Under --fps the source's length is not stored. The last frame lasts as others do.
            last = clock.take(high - 1, mode="clip")
            ends = last + np.ceil(last / (high - low - 1).clip(1)).clip(1)
        begin, end = (_search(clock, low, high, t[at] - slack) for t in (start, stop))
        shown = _search(clock, low, high, np.nextafter(start[at] + slack, np.inf)) - 1
        first[at] = np.where(begin < end, begin, shown.clip(low)) - low
        frames[at], late[at] = (end - begin).clip(1), (begin == high) & (start[at] >= ends)
    return first, frames, late


def _search(clock: NDArray[Any], low: Ints, high: Ints, values: Floats) -> Ints:
    """For each row, the first place from `low` where `clock` reaches its value, or else `high`.

    `np.searchsorted` would take a call for each video, since each one's clock starts again.
    """
    while (searching := low < high).any():
        middle = (low + high) // 2
        before = searching & (clock.take(middle, mode="clip") < values)
        low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
    return low
