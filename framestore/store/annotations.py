"""What a table adds to the videos of a selection."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from framestore.common.names import digest
from framestore.common.shapes import Ints
from framestore.labels import cells


@dataclass(frozen=True)
class Annotations:
    """Each column has a row for each video of the selection."""

    meta: dict[str, pa.Array]
    classes: list[str]
    lists: pa.Array | None = None  # The classes' numbers, where labels are lists.

    def take(self, rows: Ints) -> "Annotations":
        at = pa.array(rows)
        meta = {name: column.take(at) for name, column in self.meta.items()}
        return Annotations(meta, self.classes, None if self.lists is None else self.lists.take(at))

    def row(self, position: int) -> dict[str, Any]:
        return {name: cells.value(column, position) for name, column in self.meta.items()}

    def digest(self) -> str:
        """Of the values alone, so the same whichever way the table was saved."""

        def of(column: pa.Array) -> list[str]:
            return [digest(ascii(batch).encode()) for batch in cells.batches(column)]

        meta = {name: of(column) for name, column in self.meta.items()}
        return digest([meta, self.classes, self.lists and of(self.lists)])
