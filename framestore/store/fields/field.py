"""The field seam."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from framestore.storage.storage import Pieces, Ranges
from framestore.store.located import Located, Run


class Extent(NamedTuple):
    """How far one sample reaches along an axis that runs with time, at a rate of its own."""

    length: int
    real: int  # The part that goes with real frames.
    per_slot: float


class Field(ABC):
    timed: bool  # Whether its second axis runs along the slots of a sample.

    @property
    def is_stored(self) -> bool:
        return type(self).ranges is not Field.ranges

    def ranges(self, batch: Located, run: Run) -> Ranges | None:
        """The stored bytes that it needs for a run. They are fetched with the frames."""
        return None

    @abstractmethod
    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        """A new array with a row for each sample."""

    def extents(self, batch: Located) -> list[Extent] | None:
        """For each sample, if its last axis runs with time at a rate of its own."""
        return None
