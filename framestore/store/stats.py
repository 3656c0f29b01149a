"""Exact statistics of an array, over the frames of a selection."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common import text
from framestore.common.shapes import Floats
from framestore.errors import OptionError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.contents import Column
from framestore.store import reader
from framestore.store.reader import Rows
from framestore.store.selection import Selection

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_HELD = 1 << 30  # Bytes. A quantile needs all of a column, so wide rows take several passes.
_READ_AT_ONCE = 64 << 20


def array_stats(selection: Selection, name: str) -> dict[str, Any]:
    name, column = _numeric_array(selection, str(name))
    count, width = int(selection.frames.sum()), math.prod(column.shape)
    found = {key: np.empty(width) for key in ("mean", "std", "min", "max", *QUANTILES)}
    at_once = max(_MOST_HELD // (8 * count), 1)
    for first in range(0, width, at_once):
        part = slice(first, min(first + at_once, width))
        values, done = np.empty((part.stop - first, count)), 0
        for rows in _rows(selection, name, column):
            values[:, done : done + len(rows)] = rows.reshape(len(rows), width)[:, part].T
            done += len(rows)
        for key, figures in _figures(values).items():
            found[key][part] = figures
    return {"count": count} | {key: each.reshape(column.shape) for key, each in found.items()}


def _figures(values: Floats) -> dict[str, Floats]:
    """Of each row of `values`, which this leaves in another order."""
    found = {"mean": values.mean(1), "std": values.std(1), "min": values.min(1)}
    found["max"] = values.max(1)
    quantiles = np.quantile(values, list(QUANTILES.values()), axis=1, overwrite_input=True)
    return found | dict(zip(QUANTILES, quantiles))


def _numeric_array(selection: Selection, name: str) -> tuple[str, Column]:
    if not len(selection.ids):
        raise OptionError("The selection is empty. Statistics need at least one video.")
    arrays = selection.arrays()
    names = sorted({each for held in arrays.values() for each in held})
    name = name if name in names else name.removeprefix("arrays.")
    if name not in names:
        if name.removeprefix("cameras.") in selection.camera_names():
            raise OptionError(f"{name!r} is a camera, and stats is for arrays of numbers.")
        have = text.some(map(repr, names), 20) or "none"
        raise UnknownNameError(f"There is no array {name!r}. These videos have {have}.")
    column = selection.array_column(name, arrays)
    if column.dtype == contents.TEXT or column.stored.kind == "c":
        raise OptionError(f"The array {name!r} holds {column.dtype}, and stats needs real numbers.")
    return name, column


def _rows(selection: Selection, name: str, column: Column) -> Iterator[NDArray[Any]]:
    """Each video's. Those of many are fetched at once."""
    batch = np.cumsum(selection.frames) * column.bytes // _READ_AT_ONCE
    bounds = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
    for start, stop in pairwise(bounds):
        spans = (each[start:stop] for each in (selection.ids, selection.first, selection.frames))
        ids, first, frames = spans
        yield from reader.read(
            selection.snapshot, Rows(f"{layout.ARRAYS}/{name}", ids, first, frames)
        )
