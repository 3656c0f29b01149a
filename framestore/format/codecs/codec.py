"""The codec seam: frames to chunks and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.storage.storage import Bytes, Pieces

Picture = Callable[[Box, Pixels], None]  # It writes a box of one decoded frame to an array.


class Option(NamedTuple):
    default: int
    least: int
    most: int


class Coded(NamedTuple):
    """Some frames of one size, as they are stored."""

    size: Size
    chunks: Pieces
    picks: Sequence[Sequence[int]]  # For each chunk: the frames that are wanted of it, in order.

    def room(self, box: Box) -> Pixels:
        return np.empty((sum(map(len, self.picks)), box.height, box.width, 3), np.uint8)


class Codec(ABC):
    name: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}  # Each is a flag of `build`, and a setting.
    group: ClassVar[int] = 1  # Frames in a new chunk. A reader takes it from the shard.
    checked: ClassVar[bool] = False  # Whether a CRC-32C follows each chunk in a shard.
    typical_ratio: ClassVar[int]  # Raw size over stored size, good enough to plan shards by.

    def __init__(self, settings: Mapping[str, int]) -> None:
        """`settings` has a value for each of `options`."""
        self.settings: dict[str, Any] = dict(settings)

    def zarr_entry(self) -> dict[str, Any]:
        return {"name": f"framestore.{self.name}", "configuration": self.settings}

    def chunk_bytes(self, size: Size) -> int | None:
        """The length of every chunk, if it is always the same."""
        return None

    def count(self, chunk: Bytes) -> int:
        """The frames in a chunk. A video's last may have fewer than the others."""
        return 1

    def as_pixels(self, chunks: Pieces) -> Pixels | None:
        """The chunks as an array with a frame in each row, if that takes no work."""
        return None

    def pictures(self, coded: Coded) -> list[Picture]:
        """The picked frames, decoded as far as is worth keeping for later."""

        def copy(frame: Pixels, box: Box, out: Pixels) -> None:
            np.copyto(out, frame[box.slices])

        return [partial(copy, frame) for frame in self.decode(coded, Box(0, 0, *coded.size))]

    @abstractmethod
    def encode(self, frames: Sequence[Pixels]) -> bytes | memoryview:
        """One chunk, from at most `group` contiguous frames of (H, W, 3)."""

    @abstractmethod
    def decode(self, coded: Coded, box: Box, out: Pixels | None = None) -> Pixels:
        """`box` of the picked frames, as (T, height, width, 3). Damage is a ValueError.

        They are written to the contiguous `out`. With none, the result may be a read-only view.
        """
