"""The field seam."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from framestore.storage.storage import Pieces, Ranges
from framestore.store.located import Located, Run


class Field(ABC):
    timed: bool  # Whether its second axis runs along the slots of a sample.

    def ranges(self, batch: Located, run: Run) -> Ranges | None:
        """The stored bytes that it needs for a run. They are fetched with the frames."""
        return None

    @abstractmethod
    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        """A new array with a row for each sample."""
