"""A batch whose frames have been found in their shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from framestore.common.shapes import Floats, Ints
from framestore.format.shard import Shard
from framestore.sampling.crops import Window
from framestore.sampling.plan import Plan
from framestore.store.selection import Selection


@dataclass(slots=True)
class Run:
    """Slots of one sample that show one video."""

    row: int
    slots: slice
    video: int  # Its position in the selection.
    shard: Shard
    frames: Sequence[int]  # In the shard.
    window: Window
    times: Floats  # Of all the shard's frames.


@dataclass(frozen=True)
class Located:
    selection: Selection
    plan: Plan
    indices: Ints  # (B,): the samples' numbers in their Dataset.
    sizes: Ints  # (B, 2): their height and width.
    runs: list[Run]

    def samples(self) -> list["Located"]:
        """Each sample as a batch of its own."""
        rows = (slice(row, row + 1) for row in range(len(self.indices)))
        alone = [
            Located(self.selection, self.plan.part(r), self.indices[r], self.sizes[r], [])
            for r in rows
        ]
        for run in self.runs:
            alone[run.row].runs.append(replace(run, row=0))
        return alone
