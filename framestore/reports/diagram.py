"""The diagram of stripes: `>` marks a video's first frame, and `~` the ragged end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from framestore.common import checks, text
from framestore.sampling.stripes import Stripes
from framestore.store.framestore import FrameStore

MOST_ROWS = 65_536


def describe(store: FrameStore, rows: int, width: int) -> dict[str, Any]:
    """Stripes of single frames, drawn in at most `width` columns."""
    stripes = Stripes(store.selection.frames, checks.integer("--stripes", rows, 1, MOST_ROWS))
    steps, digits = stripes.steps, len(str(rows - 1))
    room = max(width - len("row   ") - digits, 5)
    scale = -(-steps // (room - room // 6))  # Marks stand in groups of five.
    marks = np.full((rows, -(-steps // scale)), "x")
    for mark, positions in (
        ("~", np.arange(stripes.frames, steps * rows)),
        (">", stripes.stream(0)[1]),
    ):
        marks[positions // steps, positions % steps // scale] = mark
    grouped = (" ".join("".join(row[i : i + 5]) for i in range(0, len(row), 5)) for row in marks)
    return {
        "rows": rows,
        "steps": steps,
        "filler": steps * rows - stripes.frames,
        "steps_per_mark": scale,
        "diagram": [f"row {n:<{digits}}  {row}" for n, row in enumerate(grouped)],
    }


def lines(stripes: dict[str, Any]) -> Iterator[str]:
    rows, steps = text.count(stripes["rows"], "row"), text.count(stripes["steps"], "step")
    yield f"{rows}, {steps}, {text.count(stripes['filler'], 'filler frame')}"
    yield from stripes["diagram"]
    scale = text.count(stripes["steps_per_mark"], "step")
    yield f"A mark is {scale}; > starts a video, ~ is filler."
